"""Beliefs about every item's curve, from the shared sums and the item's own row."""

import numpy as np

from policies.core.problem import Floats
from policies.items.demand import evidence
from policies.items.demand.curve import BEND, ELASTICITY, ITEM_SHAPE, KINK, implied_elasticity
from policies.items.demand.evidence import WORKING_VARIANCE
from policies.items.demand.forecast import Beliefs, Forecast
from policies.items.demand.regression import Regression, posterior_mean
from policies.items.demand.shared import SharedSums, centered
from policies.items.table import ItemTable
from policies.items.visits import Recommendations, Visits

_ITEM_VARIANCES = np.geomspace(0.15, 2.5, 24) ** 2
_LOG_PRIOR = -(np.log(_ITEM_VARIANCES / 0.2) ** 2) / (2 * 1.2**2)
"""Of the variance of items' elasticities around those of their groups."""


class DemandFit:
    """The shop's and the groups' curves as they were when it was made. It reads rows live."""

    def __init__(self, table: ItemTable, shared: SharedSums) -> None:
        self._table = table
        self._groups = Regression(shared.item_columns, shared.groups.equations(), whole=True)
        self._item_variance = _item_variance(self._groups, shared)
        along = np.eye(3)
        along[KINK, ELASTICITY] = self._groups.tilt
        self._item_precision = np.linalg.inv(self._item_variance * along @ ITEM_SHAPE @ along.T)

        self._contexts = None
        if shared.context_columns.kinds.numbers or shared.context_columns.kinds.categories:
            equations = shared.contexts.equations()
            for table_of_sums in equations:
                table_of_sums *= evidence.trust(*shared.dispersion)
            self._contexts = Regression(shared.context_columns, equations, whole=False)
            self._average_context = self._contexts.average_effect()

        units, exposure = np.maximum(shared.level, 0)
        self._rate = (units + 0.5) / (exposure + 10)
        self._possible_rate = (units + 10) / (exposure + 1)
        """Until a shop has sold anything, it may be one that sells many units a decision."""

    def forecast(self, visits: Visits) -> Forecast:
        return Forecast(visits, self._beliefs_about(visits))

    def recommend(self, visits: Visits) -> Recommendations:
        return self.forecast(visits).recommendations()

    def beliefs(self) -> dict[str, float | None]:
        """The shop's curve, and the standard deviations of elasticity that it has learned."""
        groups = self._groups
        return {
            "elasticity": groups.average_effect(),
            "kink": float(groups.shop[KINK]),
            "bend": float(groups.shop[BEND]),
            "group_spread": _spread(groups),
            "item_spread": self._item_variance**0.5,
            "context_spread": self._contexts and _spread(self._contexts),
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
        if self._contexts and visits.contexts:
            effects = self._contexts.curves(visits.contexts)
            context = effects.mean[:, ELASTICITY] - self._average_context
            shared[:, ELASTICITY, ELASTICITY] += effects.covariance[:, ELASTICITY, ELASTICITY]

        units, exposure = np.maximum(rows["units"], 0), np.maximum(rows["exposure"], 0)
        return Beliefs(
            curve=curve,
            context=context,
            shared=shared,
            own=own,
            learned=1 - from_groups[:, ELASTICITY, ELASTICITY],
            list_units=(units + 1) / (exposure + 1 / self._rate),
            exposure=exposure,
            weight=1 / (1 + self._possible_rate / (exposure + 0.25)),
            implied=implied,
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
