"""What to serve when nothing can be stored: the control, else the best arm last known."""

from typing import Any

import numpy as np

from policies.core.problem import Ints
from policies.core.totals import COUNT, SUM
from service.domain.decisions import ChooseRequest
from service.serving.requests import Order, decision_reply, slot_reply
from service.state.state import View
from service.store.messages import Position

_DOUBT = 10.0
"""Observations at the worst reward that each arm is given, so that a lucky few do not win."""


class Fallback:
    def __init__(self) -> None:
        self._position = Position()
        self._ranking: Ints = np.zeros(0, dtype=np.int64)

    def decide(self, view: View, request: ChooseRequest) -> dict[str, Any]:
        experiment = view.experiment
        order = Order(experiment, request, ignored=[])
        if view.position != self._position:
            self._position, self._ranking = view.position, _ranking(view)
        rows = [order.forced]
        if order.forced is None:
            rows = self._ranking[order.eligible(experiment)[self._ranking]][
                : request.get("count") or 1
            ].tolist()
        slots = [slot_reply(experiment, row or 0, None, 1.0, "fallback") for row in rows]
        return decision_reply(order, slots)


def _ranking(view: View) -> Ints:
    view.fold()
    learned, problem = view.learned, view.experiment.problem
    totals = learned.weighted_totals(learned.time)
    count, total = totals[:, COUNT], totals[:, SUM]
    if learned.prior is not None:
        count, total = count + learned.prior[0], total + np.multiply(*learned.prior)
    worth = problem.value(problem.rescale((total + _DOUBT * problem.worst) / (count + _DOUBT)))
    if (control := view.experiment.mixing.control) is not None:
        worth[control] = np.inf
    return np.argsort(-worth, kind="stable")
