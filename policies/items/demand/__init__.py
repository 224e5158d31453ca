"""How the demand for each item of a catalogue responds to its price.

| module | job |
|---|---|
| `curve` | Demand over the demand at list price, as three numbers |
| `evidence`, `history` | What a sale or an import says about those numbers, summed for each item |
| `columns`, `sums`, `regression` | What items say about the shop and its groups |
| `visitors` | What the context adds |
| `model`, `shared`, `fit` | The state, and the beliefs that follow from it |
| `forecast` | The probabilities of the arms, and the prices to recommend |

docs/reference/catalogue-model.md explains the method.
"""

from policies.items.demand.evidence import NOTE, ROW
from policies.items.demand.fit import DemandFit
from policies.items.demand.forecast import Forecast
from policies.items.demand.model import DemandModel

__all__ = ["NOTE", "ROW", "DemandFit", "DemandModel", "Forecast"]
