"""Takes past counts or logs into an experiment, once."""

import math
from collections.abc import Sequence

import numpy as np

from policies.core.totals import SQUARES, likely_squares
from policies.items.quantities import likely_squared_units
from service.domain import limits
from service.domain.errors import ImportIdReused, InvalidRequest, LimitExceeded
from service.domain.imports import Import, ImportReceipt, ImportRow
from service.domain.parsing import suggestion
from service.domain.reward_sums import possible_sum
from service.management.definitions import ATTEMPTS, contended
from service.serving.engine import Engine
from service.serving.pricing import price_of_arm
from service.serving.requests import misplaced_item
from service.state.state import State
from service.store.format.indexes import import_events
from service.store.format.items import StoredItem, past_item
from service.store.format.journal import ImportedRows
from service.store.messages import Lookups, Writes


async def import_history(engine: Engine, name: str, given: Import, dry_run: bool) -> ImportReceipt:
    of_id, of_rows = events = import_events(given)
    observations = math.fsum(row.count for row in given.rows)
    for _ in range(ATTEMPTS):
        queue, state = await engine.synced(name)
        read = await engine.store.read(queue.copy.keys, state.position, Lookups(events={*events}))
        rows = _checked_rows(state, given, events)
        if of_rows in read.found.events:
            return {"status": "duplicate", "observations": 0}
        if of_id in read.found.events:
            raise ImportIdReused(
                f"import_id: {given.import_id!r} was used for other rows. "
                "Send only the rows that are new, under a new id."
            )
        if state.tallies["imported"] + observations > limits.MAGNITUDE:
            raise LimitExceeded(
                f"rows: an experiment's imports may count {limits.MAGNITUDE:g} observations in all."
            )
        kept_for_ever = Writes(events=[(event, math.inf) for event in events])
        if dry_run or not observations or await queue.append(state, rows, kept_for_ever):
            return {"status": "applied", "observations": observations}
    raise contended()


def _checked_rows(state: State, given: Import, events: Sequence[bytes]) -> ImportedRows:
    """Rows that count nothing are left out, and missing sums of squares are estimated."""
    experiment, rules = state.experiment, state.experiment.reward
    arms, items, totals, contexts, positions = [], [], [], [], []
    for index, row in enumerate(given.rows):
        try:
            arm, item = _arm_and_item(state, row)
            context = experiment.contexts.store(row.context, []) if row.context else None
        except InvalidRequest as error:
            raise InvalidRequest(f"rows[{index}].{error}") from None
        total = possible_sum(row.reward_sum, row.count, rules.min, rules.max, rules.clip)
        if total is None:
            raise InvalidRequest(
                f"rows[{index}].reward_sum: with a count of {row.count:g}, rewards from "
                f"{rules.min:g} to {rules.max:g} cannot add up to {row.reward_sum:g}."
            )
        if row.count > 1e-6:
            squares = total**2 if row.count == 1 else row.reward_squares
            arms.append(arm)
            items += [item] if item else []
            totals.append((row.count, total, math.nan if squares is None else squares, row.count))
            positions.append(row.position - 1)
            contexts.append(context)
    table = np.array(totals, dtype=np.float64).reshape(-1, 4)
    counts, sums, given_squares, _ = table.T
    state.fold()
    if state.pricing:
        likely = likely_squared_units(state.learned.totals.sum(axis=(0, 1)), counts, sums)
    else:
        likely = likely_squares(experiment.problem, state.learned.totals[0], counts, sums)
    widest = (rules.min + rules.max) * sums - counts * rules.min * rules.max
    filled = np.where(np.isnan(given_squares), likely, given_squares)
    table[:, SQUARES] = np.clip(filled, sums**2 / counts, widest)
    slots = np.array(positions, dtype=np.int64)
    return ImportedRows(experiment.ids[arms], table, slots, contexts, events, items)


def _arm_and_item(state: State, row: ImportRow) -> tuple[int, StoredItem | None]:
    """A catalogue learns from the price, so its rows' arms mean nothing."""
    experiment, price_rules = state.experiment, state.experiment.price_rules
    if bool(row.item) != bool(price_rules):
        raise misplaced_item(experiment, '{"id": ..., "price": ...} with each row')
    if row.price is not None and (row.arm or not price_rules):
        raise InvalidRequest("price: it takes the place of `arm`, and only in a catalogue.")
    if row.arm is None and not price_rules:
        raise InvalidRequest("arm: Field required")
    if row.arm is not None and row.arm not in experiment.row_of:
        hint = suggestion(row.arm, experiment.listed)
        raise InvalidRequest(f"arm: there is no arm {row.arm!r}{hint}.")
    arm = experiment.row_of[row.arm] if row.arm else 0
    if not (price_rules and row.item):
        return arm, None
    item, listed = price_rules.codec.check(row.item, []), row.item["price"]
    price = listed if row.price is None else row.price
    if row.arm:
        price = price_of_arm(state, item, arm)[0]
    elif not listed / limits.PRICE_RATIO <= price <= listed * limits.PRICE_RATIO:
        raise InvalidRequest(
            f"price: {price:g} is not within a factor of {limits.PRICE_RATIO} of item.price, "
            f"which is {listed:g}."
        )
    return arm, past_item(item, price)
