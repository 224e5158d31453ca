"""Draws prices for a catalogue's requests, and notes what the model expected of each."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b

import numpy as np

from policies.core.problem import Floats, Ints
from policies.estimators.items import lift
from policies.items.demand import DemandFit
from policies.items.offers import draw_prices
from policies.items.prices import is_allowed
from service.serving.requests import CheckedRequest, Slot, slots_of
from service.state.state import State, pricing_of
from service.store.format.items import NOTES, CheckedItem, StoredItem, list_price_in, with_notes
from service.store.format.records import Details, pack_records

_HASH_BYTES = 8


PricedSlot = tuple[Slot, tuple[float, float], StoredItem]
"""With the price and the unit cost, and the item."""


def price_of_arm(state: State, item: CheckedItem, row: int) -> tuple[float, float]:
    """The price and the unit cost, for an arm that is served without a draw."""
    rules, pricing = pricing_of(state)
    _, cost, _, _ = terms = pricing.terms_of(item)
    return rules.price_of(terms, state.experiment.arms[row]), cost


def still_fits(state: State, stored: Details, item: CheckedItem) -> bool:
    """Whether a sticky unit can keep its price, now that the item is described like this."""
    (_, pricing), (price, _) = pricing_of(state), stored.price_and_cost or (0.0, 0.0)
    same_list_price = list_price_in(stored.item or ()) == list_price_in(item)
    return same_list_price and is_allowed(price, *pricing.terms_of(item))


def price_each(
    state: State, fit: DemandFit, requests: Sequence[CheckedRequest], rng: np.random.Generator
) -> list[PricedSlot]:
    experiment, (rules, pricing) = state.experiment, pricing_of(state)
    checked = [each.item for each in requests if each.item]
    eligible = experiment.available[None]
    if any(each.mask is not None for each in requests):
        eligible = np.array([each.eligible(experiment) for each in requests])
    contexts = experiment.context_arrays([each.context for each in requests])
    items, catalogue = rules.codec.arrays(checked), pricing.catalogue
    visits, prices = catalogue.visits(items, contexts, rules.steps, eligible[:, rules.rows])
    point, bucket = _hash_units(experiment.name, requests, rng)
    forecast, mixing, control = fit.forecast(visits), rules.mixing, rules.control
    drawn, shares = draw_prices(forecast, visits, point < mixing.holdout, rng, mixing)
    each, arm = np.arange(len(requests)), drawn.arm[:, 0]
    notes = np.empty(len(requests), NOTES)
    notes["demand"], notes["regret"] = forecast.notes(shares, arm), forecast.regret(arm)
    notes["lift"] = lift.notes(
        bucket=bucket,
        served_control=arm == control,
        control_probability=shares[:, control],
        control_margin=visits.margins[:, control],
        control_units=forecast.list_units * forecast.relative[:, control],
        relative=forecast.relative[each, arm] / forecast.relative[:, control],
    )
    drawn = replace(drawn, arm=rules.rows[drawn.arm])
    records = pack_records(experiment.ids, drawn, without_control=~visits.eligible[:, [control]])
    costs = map(catalogue.unit_cost, items.ids, items.terms.unit_cost.tolist())
    charged = zip(prices[each, arm].tolist(), costs, strict=True)
    return list(zip(slots_of(drawn, records), charged, with_notes(checked, notes), strict=True))


def _hash_units(
    name: str, requests: Sequence[CheckedRequest], rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Each unit's point in [0, 1), which decides if it is held out, and its bucket."""
    units = [each.request.get("unit") for each in requests]
    digests = [
        blake2b(f"{len(name)}:{name}{unit}".encode(), digest_size=_HASH_BYTES).digest()
        if unit
        else rng.bytes(_HASH_BYTES)
        for unit in units
    ]
    halves = np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2)
    return halves[:, 0] / 2**32, halves[:, 1].astype(np.int64) % lift.UNIT_BUCKETS
