"""The stored form of the item that a decision priced, or that an imported row is about."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from policies.core.problem import Floats
from policies.estimators.items import lift
from policies.items import demand
from policies.items.catalogue import Items
from policies.items.prices import ItemTerms
from policies.items.table import Rows
from service.domain.definition import Feature
from service.domain.errors import InvalidRequest
from service.domain.items import Item
from service.store.format.contexts import ContextCodec, StoredContext, approximate_bytes

StoredItem = Sequence[Any]
"""The fields of a `CheckedItem`."""

Terms = tuple[float, float, float, float]
"""One item's `ItemTerms`."""

NOTES = np.dtype([("demand", demand.NOTE), ("lift", lift.NOTE), ("regret", "<f4", (3,))])
"""What the model expected when it made a decision."""
_TERMS, _PRICE = struct.Struct("<4d"), struct.Struct("<d")


class CheckedItem(NamedTuple):
    """An item whose fields have been checked against its experiment."""

    id: str
    terms: bytes
    """The fields of `ItemTerms`, as doubles."""
    features: StoredContext | None
    notes: bytes = b""
    """A decision's `NOTES`, unless it was forced. For an imported row, see `past_item`."""


class ItemCodec:
    """Checks and converts the items of one experiment."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.features = ContextCodec(features, "item.features")

    def check(self, item: Item, ignored: list[str]) -> CheckedItem:
        """Adds the features and values that the definition lacks to `ignored`."""
        lowest, highest, features = item.get("min_price"), item.get("max_price"), None
        if lowest is not None and highest is not None and lowest > highest:
            raise InvalidRequest(
                f"item.min_price: {lowest:g} is above item.max_price, which is {highest:g}."
            )
        if given := item.get("features"):
            unknown: list[str] = []
            features = self.features.store(given, unknown)
            if unknown:
                ignored += [f"item.features.{each}" for each in unknown]
        cost = item.get("unit_cost")
        terms = _TERMS.pack(
            item["price"],
            math.nan if cost is None else cost,
            math.nan if lowest is None else lowest,
            math.nan if highest is None else highest,
        )
        return CheckedItem(item["id"], terms, features)

    def values(self, stored: StoredItem) -> tuple[str, float, dict[str, Any] | None]:
        """Its id, its list price and the features that were sent."""
        id_, _, features, _ = stored
        return id_, list_price_in(stored), features and self.features.values(features)

    def arrays(self, stored: Sequence[StoredItem]) -> Items:
        ids, terms, features, _ = zip(*stored, strict=True)
        columns = np.frombuffer(b"".join(terms)).reshape(-1, len(ItemTerms._fields)).T
        return Items(ids, ItemTerms(*columns), self.features.arrays(features))


def approximate_item_bytes(item: StoredItem) -> int:
    id_, terms, features, notes = item
    return len(id_) + len(terms) + len(notes) + (approximate_bytes(features) if features else 0)


def id_in(item: StoredItem | None) -> str | None:
    return item[0] if item else None


def terms_in(item: StoredItem) -> Terms:
    return _TERMS.unpack(item[1])


def list_price_in(item: StoredItem) -> float:
    listed, *_ = terms_in(item)
    return listed


def ids_and_notes(items: Sequence[StoredItem]) -> tuple[Sequence[str], Rows]:
    ids, _, _, notes = zip(*items, strict=True)
    return ids, np.frombuffer(b"".join(notes), NOTES)


def with_notes(items: Sequence[CheckedItem], notes: Rows) -> list[StoredItem]:
    packed: list[bytes] = notes.view(f"V{NOTES.itemsize}").tolist()
    return [(*item[:-1], each) for item, each in zip(items, packed, strict=True)]


def past_item(item: CheckedItem, price: float) -> StoredItem:
    """An imported row's item, with the price that was charged."""
    return item._replace(notes=_PRICE.pack(price))


def past_prices(items: Sequence[StoredItem]) -> Floats:
    return np.frombuffer(b"".join([notes for *_, notes in items]))
