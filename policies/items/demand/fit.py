"""Beliefs about every item's curve, from the shared sums and the item's own row."""

import numpy as np

from policies.core.problem import Floats
from policies.items.demand import evidence
from policies.items.demand.columns import CONSTANT
from policies.items.demand.curve import BEND, ELASTICITY, ITEM_SHAPE, KINK, implied_elasticity
from policies.items.demand.evidence import WORKING_VARIANCE
from policies.items.demand.forecast import Beliefs, Forecast
from policies.items.demand.regression import Regression, posterior_mean
from policies.items.demand.shared import SharedSums, centered
from policies.items.demand.visitors import VisitorEffects
from policies.items.table import ItemTable
from policies.items.visits import Recommendations, Visits

_ITEM_VARIANCES = np.geomspace(0.15, 2.5, 24) ** 2
_LOG_PRIOR = -(np.log(_ITEM_VARIANCES / 0.2) ** 2) / (2 * 1.2**2)
"""Of the variance of items' elasticities around those of their groups."""
_INFORMATION_A_SALE = 0.005
"""On an elasticity, from an even test of two prices that are 14% apart."""
_LEAST_INFORMATION = 0.5
"""With less on the shop's elasticity, a recommendation would come mostly from the prior."""
_MOST_SALES = 10
"""Demand varies from day to day, so no decision tells more than about this many separate sales."""


class DemandFit:
    """The shop's and the groups' curves as they were when it was made. It reads rows live."""

    def __init__(self, table: ItemTable, shared: SharedSums) -> None:
        self._table = table
        equations = shared.groups.equations()
        weights = equations.pairs[0, CONSTANT].copy()
        self._informed = bool(weights[CONSTANT] > _LEAST_INFORMATION)
        self._groups = Regression(shared.item_columns, equations, whole=True)
        self._item_variance = _item_variance(self._groups, shared)
        self._elasticity = self._groups.average_effect(weights)
        along = np.eye(3)
        along[KINK, ELASTICITY] = self._groups.tilt
        self._item_precision = np.linalg.inv(self._item_variance * along @ ITEM_SHAPE @ along.T)

        kinds = shared.context_columns.kinds
        self._visitors = VisitorEffects(shared) if kinds.numbers or kinds.categories else None

        units, exposure = np.maximum(shared.level, 0)
        total, orders = shared.margins
        self._log_margin = total / orders if orders > 0.5 else None
        # An item's rate starts from the shop's, as if it had sold one unit at that rate.
        self._rate = (units + 0.5) / (exposure + 10)
        # Until decisions have counted, the shop may be one that sells many units with each.
        self._settling = min((units + _MOST_SALES) / (exposure + 1), _MOST_SALES / 2)
        """The decisions after which a guess of an item's units is as good as their noise."""

    def forecast(self, visits: Visits) -> Forecast:
        return Forecast(visits, self._beliefs_about(visits))

    def recommend(self, visits: Visits) -> Recommendations:
        """The list price, until the shop's sales make another likely to be better."""
        return self.forecast(visits).recommendations(visits.eligible & self._informed)

    def beliefs(self) -> dict[str, float | None]:
        """The shop's curve, and the standard deviations of elasticity that it has learned."""
        groups, visitors = self._groups, self._visitors
        curve = groups.shop
        curve[ELASTICITY] = self._elasticity
        if visitors:
            curve += visitors.correction
        return {
            "elasticity": float(curve[ELASTICITY]),
            "kink": float(curve[KINK]),
            "bend": float(curve[BEND]),
            "group_spread": _spread(groups),
            "item_spread": self._item_variance**0.5,
            "context_spread": _spread(visitors.regression) if visitors else None,
        }

    def _beliefs_about(self, visits: Visits) -> Beliefs:
        rows = self._table.rows.take(visits.rows)
        implied = np.where(rows["implied"] > 0, rows["implied"], implied_elasticity(visits))
        groups = self._groups.curves(visits.features, centered(implied))
        score, information = evidence.own_message(rows["evidence"])
        own = np.linalg.inv(information + self._item_precision)
        from_groups = own @ self._item_precision
        curve = np.matvec(own, score + groups.mean @ self._item_precision)
        shared = from_groups @ groups.covariance @ from_groups.mT

        context: Floats = np.zeros(len(rows))
        if self._visitors:
            curve += self._visitors.correction
            if visits.contexts:
                context, variance = self._visitors.of(visits.contexts)
                shared[:, ELASTICITY, ELASTICITY] += variance

        units, exposure = np.maximum(rows["units"], 0), np.maximum(rows["exposure"], 0)
        sales = np.minimum(units, _MOST_SALES * exposure)
        log_margin = np.log(np.abs(visits.margins).sum(axis=1) / visits.margins.shape[1] + 1e-9)
        usual = log_margin if self._log_margin is None else self._log_margin
        return Beliefs(
            curve=curve,
            context=context,
            shared=shared,
            own=own,
            learnable=self._item_variance * _INFORMATION_A_SALE * sales,
            list_units=(units + 1) / (exposure + 1 / self._rate),
            exposure=exposure,
            weight=1 / (1 + self._settling / (exposure + 0.25)),
            implied=implied,
            log_margin=log_margin,
            dearness=log_margin - usual,
        )


def _item_variance(groups: Regression, shared: SharedSums) -> float:
    """From how far items' scores are from what their groups predict, beyond their noise.

    The groups are then solved again, as their evidence was weighed for the working variance.
    """
    score, information = groups.in_parameters(groups.standardized(shared.residuals.equations()))
    squares, noise = shared.scatter
    if (sensitivity := information[0, 0]) < 1e-6:
        return float(posterior_mean(_ITEM_VARIANCES, _LOG_PRIOR))
    squares += groups.mean @ (information @ groups.mean - 2 * score)
    squares += np.vdot(groups.covariance, information)
    # The sum of squares is taken to be a scaled chi-square, with the freedom of its mean.
    expected = noise + (_ITEM_VARIANCES - WORKING_VARIANCE) * sensitivity
    freedom = noise**2 / sensitivity
    log_likelihood = -freedom / 2 * (np.log(expected) + max(squares, 0) / expected)
    variance = float(posterior_mean(_ITEM_VARIANCES, _LOG_PRIOR + log_likelihood))
    groups.solve(noise / (noise + (variance - WORKING_VARIANCE) * sensitivity))
    return variance


def _spread(regression: Regression) -> float | None:
    of_elasticity = regression.variances[: len(regression.variances) // 2]
    return float(of_elasticity.sum() ** 0.5) if len(of_elasticity) else None
