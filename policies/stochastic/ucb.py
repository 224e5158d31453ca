import math

import numpy as np
from pydantic import Field

from policies.core.problem import Floats, Problem
from policies.stochastic.index import Index, IndexPolicy


class Ucb(IndexPolicy):
    """Play the highest mean + sigma sqrt(2 ln t / n).

    It assumes fixed arms with sigma-subgaussian rewards. The default bonus suits a variance of 1,
    so it explores far too long at low click rates: choose `kl_ucb` or `thompson` there. It is
    deterministic, so an adversary can exploit it (choose `exp3_ix`), and its logs support inverse
    weighting only with `explore`.

    From Auer, Cesa-Bianchi and Fischer (2002); `delta` from Lattimore and Szepesvari (2020).

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(Ucb(), {"a": [1, 0] * 50, "b": [0, 1, 0, 0]})
    {'a': 0.0, 'b': 1.0}
    """

    name = "ucb"
    choosing_parameters = frozenset({"delta", "sigma"})

    delta: float | None = Field(
        None, gt=0, lt=1, description="Use ln(1/delta) in place of ln t", examples=[1e-6]
    )
    sigma: float = Field(
        1.0, ge=0, le=1e6, description="Scales the bonus; the range counts as 1", examples=[0.5]
    )

    def index(self, problem: Problem, means: Floats, rounds: Floats) -> Index:
        confidence = np.log(rounds) if self.delta is None else -math.log(self.delta)
        width = 2 * confidence * (self.sigma * problem.slopes) ** 2
        values = problem.value(means)

        def pulls_at(level: Floats) -> Floats:
            return np.where(level > values, width / np.maximum(level - values, 1e-100) ** 2, np.inf)

        return Index(lambda pulls: values + np.sqrt(width / pulls), pulls_at)
