"""How the context of a visit changes the response to price.

Items and contexts each learn what the other, as it was believed at the time, left unexplained.
"""

import numpy as np

from policies.core.problem import Contexts, Floats
from policies.items.demand import evidence
from policies.items.demand.curve import ELASTICITY, USUAL_SPREAD
from policies.items.demand.regression import Regression
from policies.items.demand.shared import SharedSums


class VisitorEffects:
    """What a context adds to the elasticity, beside that of the average buyer."""

    def __init__(self, shared: SharedSums) -> None:
        trust, equations = evidence.trust(*shared.dispersion), shared.contexts.equations()
        for table in equations:
            table *= trust
        self.regression = fitted = Regression(shared.context_columns, equations, whole=False)
        self._average = fitted.average_effect(shared.buyers)

        # Until the contexts' effects were known, items were blamed for them. The prices that each
        # kind of visitor saw differ, so that does not average out.
        information = fitted.in_parameters(fitted.equations)[1][fitted.shop_parameters]
        effects = fitted.mean[: shared.context_columns.width].copy()
        effects[0] -= self._average
        blamed = information[:, : len(effects)] @ effects - trust * shared.credited
        precision = information[:, fitted.shop_parameters] + np.eye(3) / USUAL_SPREAD**2
        self.correction = -np.linalg.solve(precision, blamed)
        """(3,): to be added to every item's curve."""

    def of(self, contexts: Contexts) -> tuple[Floats, Floats]:
        """The (n,) means and variances."""
        mean, covariance = self.regression.curves(contexts)
        return mean[:, ELASTICITY] - self._average, covariance[:, ELASTICITY, ELASTICITY]
