"""How a running experiment uses the layers of its tables (see `policies.core.problem`).

- Layer 0 holds what is settled: all feedback, and the unanswered decisions of closed windows.
- Each open bucket has a layer, in which its unanswered decisions count as the default reward.
- While the policy is frozen (see `stalls`), one more layer holds what it knew at the start.
- The policy's tables may end in import layers: see `LayeredLearner.import_groups`.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from policies.core.base import Policy, State
from policies.core.problem import Floats, Ints, Observations, Problem
from policies.learning.exposure import Exposure
from policies.learning.learner import Learner

_MOST_IMPORT_BYTES = 32 * 2**20
"""The room for import layers. Imports beyond it keep the exposure that they arrived with."""


def weighted(table: Floats, weights: Floats | None, per_arm: bool = True) -> Floats:
    """The sum of the layers, with (L, K) weights, as one layer. Without weights, layer 0."""
    if weights is None:
        return table[:1].copy()
    if per_arm:
        summed = np.einsum("lk,lkw->kw", weights, table.reshape(*weights.shape, -1))
    else:
        summed = weights.max(axis=1) @ table.reshape(len(table), -1)
    one_layer: Floats = summed.reshape(1, *table.shape[1:])
    return one_layer


def with_layers(table: Floats, more: int = 1) -> Floats:
    return np.concatenate([table, np.zeros((more, *table.shape[1:]))])


def settled(table: Floats, layers: list[int]) -> Floats:
    """The table without these layers, which are added to layer 0."""
    table[0] += table[layers].sum(axis=0)
    return np.delete(table, layers, axis=0)


class LayeredLearner(Learner):
    """All that a policy chooses from, with layers that come and go. `frozen` is a layer, or 0."""

    def __init__(
        self, policy: Policy, problem: Problem, exposure: Exposure, layers: int, import_groups: Ints
    ) -> None:
        super().__init__(policy, problem, layers + len(import_groups))
        self._exposure = exposure
        self.layers = layers
        """How many layers come before the import layers."""
        self.import_groups = import_groups
        """The groups of slots that have an import layer. An imported row is learned as if from the
        top slot, and is added to that layer without its reward. `flattened` can then take off
        the exposure that the row lacked, always by the latest estimate."""
        self.history: Floats | None = None
        """(L, K, 4): the totals of decisions that were made before this policy took over."""

    def ensure_history(self) -> Floats:
        if self.history is None:
            self.history = np.zeros((self.layers, self.problem.arms, 4))
        return self.history

    def add_layers(self, more: int) -> None:
        for name, table in self.sums.items():
            self.state[name] = np.insert(table, [self.layers] * more, 0.0, axis=0)
        if self.history is not None:
            self.history = with_layers(self.history, more)
        self.layers += more

    def settle(self, layers: list[int]) -> None:
        for name, table in self.sums.items():
            self.state[name] = settled(table, layers)
        if self.history is not None:
            self.history = settled(self.history, layers)
        self.layers -= len(layers)

    def flattened(self, weights: Floats | None) -> Learner:
        """A learner of one layer, which is the weighted sum of these. `history` is left out."""
        flat = copy(self)
        flat.state = self.state | {
            name: weighted(table[: self.layers], weights, self.tables[name].per_arm)
            for name, table in self.sums.items()
        }
        self._discount_imports(flat.state, [0])
        return flat

    def freeze(self, weights: Floats | None) -> None:
        """Fill the newest layer with the weighted sum of the others."""
        frozen = self.layers - 1
        for table, per_arm in self._sums_and_history():
            table[frozen] = weighted(table[:frozen], weights, per_arm)[0]

    def unfreeze(self, frozen: int, roll_back: bool) -> None:
        """Empty the frozen layer. With `roll_back`, it first replaces all the others."""
        for table, _ in self._sums_and_history():
            if roll_back:
                table[0] = table[frozen]
                table[1 : self.layers] = 0.0
            table[frozen] = 0.0

    def add_import(self, seen: Observations, frozen: int) -> None:
        """An import counts at once, even while the policy is frozen."""
        for layer in {0, frozen}:
            self.warm_start(replace(seen, layer=np.full_like(seen.layer, layer)))

    def add_import_slots(self, seen: Observations, group: Ints, frozen: int) -> None:
        """Put imported rows in the import layers of their groups, as far as there is room."""
        if not group.any():
            return
        room = self._most_import_layers - len(self.import_groups)
        new, layer = np.setdiff1d(group, [0, *self.import_groups])[:room], np.zeros_like(group)
        self.import_groups = np.concatenate([self.import_groups, new])
        for name, table in self.sums.items():
            self.state[name] = with_layers(table, len(new))
        for index, each in enumerate(self.import_groups, self.layers):
            layer[group == each] = index
        origin = np.full(len(group), self.problem.origin)
        unrewarded = replace(seen, layer=layer, reward=origin, square=origin**2)
        self.warm_start(unrewarded.take(layer > 0))
        if (no_room := (group > 0) & (layer == 0)).any():
            lacked = seen.weight * (1 - self._exposure.by_group[group])
            self.add_import(replace(unrewarded, weight=-lacked).take(no_room), frozen)

    def _discount_imports(self, state: State, layers: list[int]) -> None:
        """Take from these layers of a state the exposure that imported rows lacked."""
        if len(self.import_groups):
            lacked = 1 - self._exposure.by_group[self.import_groups]
            for name, table in self.sums.items():
                state[name][layers] -= np.tensordot(lacked, table[self.layers :], 1)

    def limit_import_layers(self, frozen: int) -> None:
        """Give up the import layers if more arms have left no room for them."""
        if len(self.import_groups) > self._most_import_layers:
            self._discount_imports(self.state, [0, frozen])
            self.import_groups = self.import_groups[:0]
            for name, table in self.sums.items():
                self.state[name] = table[: self.layers].copy()

    @property
    def _most_import_layers(self) -> int:
        return _MOST_IMPORT_BYTES // max(sum(table[0].nbytes for table in self.sums.values()), 1)

    def _sums_and_history(self) -> list[tuple[Floats, bool]]:
        """Each table, and whether it has a row for each arm."""
        own = [(table, self.tables[name].per_arm) for name, table in self.sums.items()]
        return own if self.history is None else [*own, (self.history, True)]
