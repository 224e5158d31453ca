"""A demand curve is three numbers: an elasticity, a kink at list price, and a bend.

The log of demand, over the demand at list price, is `basis(log ratio) @ curve`. Just above list
price the elasticity is `elasticity + kink`, and just below it is `elasticity - kink`. A positive
bend makes it rise with the price.

The kink moves with the list price, which is what shoppers compare a price with. The bend is tied
to the item's first list price. So a rise that has been made the new list price is not expected to
pay a second time, and what was learned during a sale stays at the prices of the sale.
"""

import numpy as np

from policies.core.problem import Floats
from policies.items.visits import Visits

ELASTICITY, KINK, BEND = range(3)

USUAL: Floats = np.array([2.0, 0.3, 1.0])
USUAL_SPREAD: Floats = np.array([1.0, 0.5, 1.5])
"""The prior of a shop's curve: its mean and standard deviations."""
ITEM_SHAPE = np.diag([1.0, 0.04, 0.25])
"""The covariance of items' curves around their groups', if that of the elasticity is 1."""

_MOST_IMPLIED = 5.0
_MOST_MOVED = 0.7
"""A list price that has more than doubled or halved is too far for the bend to be followed."""
_FARTHEST, _MOST_CHANGE = 3.0, 8.0
"""Limits on the logs of a price ratio and of a demand ratio, which keep every sum finite."""


def basis(log_ratios: Floats, moved: Floats | float = 0.0) -> Floats:
    """(..., 3), at a list price that has `moved` so far, in logs, from the first.

    >>> relative_demand(basis(np.log([0.5, 1, 2])) @ [2, 1, 0]).round(3).tolist()
    [2.0, 1.0, 0.125]
    """
    falls = -np.minimum(np.maximum(log_ratios, -_FARTHEST), _FARTHEST)
    terms = np.empty((*falls.shape, 3))
    terms[..., ELASTICITY], terms[..., KINK] = falls, -np.abs(falls)
    level = np.exp(np.minimum(np.maximum(moved, -_MOST_MOVED), _MOST_MOVED))
    terms[..., BEND] = -2 * (level * np.expm1(-falls) + falls)
    return terms


def relative_demand(log_demand: Floats) -> Floats:
    relative: Floats = np.exp(np.minimum(np.maximum(log_demand, -_MOST_CHANGE), _MOST_CHANGE))
    return relative


def implied_elasticity(visits: Visits) -> Floats:
    """(n,): the elasticity at which the list price would be the best, which is price / margin."""
    # The arms' margins differ as their prices do, which gives the list price away.
    steps = np.abs(np.expm1(visits.log_ratios)).sum(axis=1)
    money = np.abs(visits.margins - visits.list_margin[:, None]).sum(axis=1)
    margin_share = visits.list_margin * steps / (money + 1e-300)
    implied: Floats = 1 / np.minimum(np.maximum(margin_share, 1 / _MOST_IMPLIED), 1)
    return implied
