"""Takes past counts or logs into an experiment, once."""

import math
from typing import Any

import numpy as np

from policies.core.totals import likely_squares
from service.domain import limits
from service.domain.errors import ImportIdReused, InvalidRequest, LimitExceeded
from service.domain.imports import Import, ImportReceipt
from service.domain.parsing import suggestion
from service.domain.reward_sums import possible_sum
from service.management.definitions import ATTEMPTS, append, contended
from service.serving.engine import Engine
from service.state.state import View
from service.store.format.digests import import_events
from service.store.format.journal import Kind, pack_body
from service.store.messages import Lookups


async def import_history(engine: Engine, name: str, given: Import, dry_run: bool) -> ImportReceipt:
    of_id, of_rows = events = import_events(given)
    observations = math.fsum(row.count for row in given.rows)
    for _ in range(ATTEMPTS):
        lane, view = await engine.synced(name)
        reading = await engine.store.read(lane.keys, view.position, Lookups(events={*events}))
        content = _imported(view, given)
        if of_rows in reading.facts.events:
            return {"status": "duplicate", "observations": 0}
        if of_id in reading.facts.events:
            raise ImportIdReused(
                f"import_id: {given.import_id!r} was used for other rows. "
                "Send only the rows that are new, under a new id."
            )
        if view.tallies["imported"] + observations > limits.MAGNITUDE:
            raise LimitExceeded(
                f"rows: an experiment's imports may count {limits.MAGNITUDE:g} observations in all."
            )
        body = pack_body(Kind.IMPORT, [*content, *events])
        if (
            dry_run
            or not observations
            or await append(lane, view, body, events=[(event, math.inf) for event in events])
        ):
            return {"status": "applied", "observations": observations}
    raise contended()


def _imported(view: View, given: Import) -> list[Any]:
    """The arms' ids, their totals with their slots, and their contexts. See `imported`.

    Rows that count nothing are left out.
    """
    experiment, rules = view.experiment, view.experiment.reward
    arms, totals, contexts, positions = [], [], [], []
    for index, row in enumerate(given.rows):
        if row.arm not in experiment.row_of:
            hint = suggestion(row.arm, experiment.listed)
            raise InvalidRequest(f"rows[{index}].arm: there is no arm {row.arm!r}{hint}.")
        total = possible_sum(row.reward_sum, row.count, rules.min, rules.max, rules.clip)
        if total is None:
            raise InvalidRequest(
                f"rows[{index}].reward_sum: with a count of {row.count:g}, rewards from "
                f"{rules.min:g} to {rules.max:g} cannot add up to {row.reward_sum:g}."
            )
        try:
            context = experiment.contexts.store(row.context, []) if row.context else None
        except InvalidRequest as error:
            raise InvalidRequest(f"rows[{index}].{error}") from None
        if row.count > 1e-6:
            squares = total**2 if row.count == 1 else row.reward_squares
            arms.append(experiment.row_of[row.arm])
            totals.append((row.count, total, math.nan if squares is None else squares, row.count))
            positions.append(row.position - 1)
            contexts.append(context)
    table = np.array(totals, dtype="<f8").reshape(-1, 4)
    count, total, squares, _ = table.T
    view.fold()
    likely = likely_squares(experiment.problem, view.learned.totals[0], count, total)
    widest = (rules.min + rules.max) * total - count * rules.min * rules.max
    squares[:] = np.clip(np.where(np.isnan(squares), likely, squares), total**2 / count, widest)
    ids = experiment.ids[arms].astype("<i8").tobytes()
    return [ids, [table.tobytes(), bytes(positions)], contexts]
