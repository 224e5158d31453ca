"""What to serve when nothing can be stored: the control, else the best arm last known."""

from typing import Any

import numpy as np

from policies.core.problem import Ints
from policies.core.totals import COUNT, SUM
from service.domain.decisions import ChooseRequest
from service.serving.pricing import price_of_arm
from service.serving.requests import CheckedRequest, decision_reply, slot_reply
from service.state.state import State
from service.store.messages import Position

_PRIOR_COUNT = 10.0
"""Observations at the worst reward that each arm is given, so that a lucky few do not win."""


class Fallback:
    """Ranks one experiment's arms from its last known state, and keeps the ranking."""

    def __init__(self) -> None:
        self._position: Position | None = None
        self._ranking: Ints = np.zeros(0, dtype=np.int64)

    def decide(self, state: State, request: ChooseRequest) -> dict[str, Any]:
        experiment = state.experiment
        checked = CheckedRequest(experiment, request, ignored=[])
        if state.position != self._position:
            self._position, self._ranking = state.position, _ranking(state)
        rows = [checked.forced]
        if checked.forced is None:
            eligible = checked.eligible(experiment)[self._ranking]
            rows = self._ranking[eligible][: checked.count].tolist()
        slots = [slot_reply(experiment, row or 0, None, 1.0, "fallback") for row in rows]
        if checked.item:
            slots[0]["price"], _ = price_of_arm(state, checked.item, rows[0] or 0)
        return decision_reply(checked, slots)


def _ranking(state: State) -> Ints:
    if rules := state.experiment.price_rules:
        return rules.rows[rules.steps.preference]
    state.fold()
    learned, problem = state.learned, state.experiment.problem
    totals = learned.weighted_totals(learned.time)
    count, total = totals[:, COUNT], totals[:, SUM]
    if learned.prior is not None:
        prior_count, prior_mean = learned.prior
        count, total = count + prior_count, total + prior_count * prior_mean
    worth = problem.value(
        problem.rescale((total + _PRIOR_COUNT * problem.worst) / (count + _PRIOR_COUNT))
    )
    if (control := state.experiment.mixing.control) is not None:
        worth[control] = np.inf
    return np.argsort(-worth, kind="stable")
