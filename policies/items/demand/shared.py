"""The sums that all items share. Their size depends on the features, and never on the items."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policies.core.problem import Contexts, Floats
from policies.items.demand import evidence
from policies.items.demand.columns import Columns, Design
from policies.items.demand.curve import ELASTICITY, USUAL
from policies.items.demand.evidence import NOISE, PRECISION, Message
from policies.items.demand.sums import Sums
from policies.items.table import FeatureKinds

_WELL_KNOWN = 0.1
"""Items with less information on their elasticity say next to nothing of how items differ."""

Arrays = Mapping[str, NDArray[Any]]


class SharedSums:
    """What items say about their groups and about their spread, and visits about contexts."""

    def __init__(self, items: FeatureKinds, context: FeatureKinds, stored: Arrays | None) -> None:
        self.item_columns = _columns("item", items, stored)
        self.context_columns = _columns("context", context, stored)
        self.groups = Sums("groups", stored, self.item_columns.width)
        self.residuals = Sums("residuals", stored, self.item_columns.width)
        """Give the sum of the items' squared scores, at whatever curves their groups have."""
        self.contexts = Sums("contexts", stored, self.context_columns.width)
        self.buyers = np.zeros(self.context_columns.width)
        """The totals of the context's columns, over the units sold."""
        self._totals = np.zeros(11)
        if stored is not None:
            self.buyers[:], self._totals[:] = stored["buyers"], stored["totals"]
        self.level: Floats = self._totals[0:2]
        """The shop's units and exposure."""
        self.margins: Floats = self._totals[2:4]
        """The sum of the log margins of orders, and their number."""
        self.scatter: Floats = self._totals[4:6]
        """The sum of the items' squared scores at zero, and that of their information."""
        self.dispersion: Floats = self._totals[6:8]
        """The information and the noise of the visits in `contexts`."""
        self.credited: Floats = self._totals[8:11]
        """The part of their score that was put down to the context, and kept from the items."""

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays: dict[str, NDArray[Any]] = {
            "totals": self._totals.copy(),
            "buyers": self.buyers.copy(),
        }
        for name, columns in (("item", self.item_columns), ("context", self.context_columns)):
            arrays |= {f"{name}_keys": columns.keys, f"{name}_origins": columns.origins}
        return arrays | self.groups.arrays() | self.residuals.arrays() | self.contexts.arrays()

    def see_items(self, features: Contexts) -> None:
        self.item_columns = self.item_columns.with_seen(features)
        self.groups.widen(self.item_columns.width)
        self.residuals.widen(self.item_columns.width)

    def replace_items(self, features: Contexts, implied: Floats, old: Floats, new: Floats) -> None:
        """Change the evidence of n items from `old` to `new`."""
        design = self.item_columns.design(features, implied)
        score, information = evidence.group_message(np.concatenate([old, new]))
        self.groups.add(design, Message(_change(score), _change(information)))

        known = information[:, ELASTICITY, ELASTICITY] > _WELL_KNOWN
        if len(rows := np.flatnonzero(known.reshape(2, -1).any(axis=0))):
            own, slopes = score[:, ELASTICITY] * known, information[:, ELASTICITY] * known[:, None]
            crossed, squared = own[:, None] * slopes, slopes[:, :, None] * slopes[:, None, :]
            self.residuals.add(
                Design(design.columns[rows], design.values[rows]),
                Message(_change(crossed)[rows], _change(squared)[rows]),
            )
            self.scatter += _change(own**2).sum(), _change(slopes[:, ELASTICITY]).sum()

    def add_visits(self, contexts: Contexts, found: Floats, believed: Floats, sold: Floats) -> None:
        """Evidence whose scores were taken where each context had its `believed` effect."""
        self.context_columns = columns = self.context_columns.with_seen(contexts)
        self.contexts.widen(columns.width)
        design, (score, information) = columns.design(contexts), evidence.unpacked(found)
        credited = information[:, ELASTICITY] * believed[:, None]
        self.contexts.add(design, Message(score + credited, information))
        self.credited += credited.sum(axis=0)
        self.dispersion += found[:, [PRECISION, NOISE]].sum(axis=0)
        self.buyers = np.append(self.buyers, np.zeros(columns.width - len(self.buyers)))
        np.add.at(self.buyers, design.columns, design.values * sold[:, None])


def centered(implied: Floats) -> Floats:
    """The value of the column of implied elasticities. One that is not known counts as usual."""
    return np.where(implied > 0, implied - USUAL[ELASTICITY], 0.0)


def _change(old_then_new: Floats) -> Floats:
    half = len(old_then_new) // 2
    return old_then_new[half:] - old_then_new[:half]


def _columns(name: str, kinds: FeatureKinds, stored: Arrays | None) -> Columns:
    if stored is None:
        return Columns.none_seen(kinds)
    return Columns(kinds, np.array(stored[f"{name}_keys"]), np.array(stored[f"{name}_origins"]))
