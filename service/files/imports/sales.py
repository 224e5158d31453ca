"""Turns a shop's past sales, or a catalogue's exported log, into rows for the import endpoint."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from service.domain import limits
from service.files.decision_log import is_export
from service.files.imports.file import ImportFile, Json
from service.files.imports.item_totals import Sale, item_totals
from service.files.tables.header import column_key
from service.files.tables.row import Row

_TERMS = ("unit_cost", "min_price", "max_price")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")
"""How a spreadsheet saves a barcode, which makes many items look like one."""
_TOTAL_ROWS = ("total", "totals", "grand total", "subtotal", "sum")
_encode = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class SalesFile(ImportFile[tuple[str, Json]]):
    """What each item sold at which price, for a catalogue."""

    fields = (
        *("item", "list_price", *_TERMS, "features", "price"),
        *(name for name in ImportFile.fields if name != "position"),
    )

    def entries(self) -> Iterator[Json]:
        """Each item's rows come together."""
        for _, entries in groupby(item_totals(self._sales()), lambda entry: entry["item"]["id"]):
            first, differs = None, False
            for entry in entries:
                price = self._charged(entry)
                first = price if first is None else first
                differs |= price != first
                self.observations += entry["count"]
                self._units += entry["reward_sum"]
                yield entry
            self._items += 1
            self._compared += differs
        if self._features:
            self._features.remark_on_unseen(even_all=True)

    def summary(self) -> Json:
        return {
            "items": self._items,
            "items_with_several_prices": self._compared,
            "visits": self.observations,
            "units": self._units,
        }

    def _prepare(self, definition: Mapping[str, Any]) -> None:
        table, columns = self._table, self._columns
        self._accept("unit_cost", "cost")
        self._accept("price", "price_charged")
        self._accept("count", "visits")
        if not columns.keys() & {"reward", "reward_sum", "reward_mean"}:
            self._accept("reward_sum" if "count" in columns else "reward", "units")
        if not columns.keys() & {"price", "arm"} and "price" not in self._renamed:
            raise table.error(
                "no column holds the price charged. Name it like --column price=paid, or pass "
                "--column price= if every sale was at the list price. "
                f"Found {', '.join(map(repr, table.columns[:40]))}"
            )
        self._features = self._feature_reader(definition["items"], "features")
        self._terms = [(name, columns[name]) for name in _TERMS if name in columns]
        self._multipliers = {arm["name"]: arm["multiplier"] for arm in definition["arms"]}
        # Ids that differ in case stay two, as in live traffic.
        self._ids = table.found_names("exact" if is_export(table) else "printed")
        self._items = self._compared = 0
        self._units = 0.0

    def _accept(self, field: str, column: str) -> None:
        """Reads a field from the column of a shop's usual word for it, if that has no other use."""
        used = map(column_key, (*self._renamed.values(), *self._flat))
        is_free = self._table.has(column) and column_key(column) not in used
        if is_free and field not in self._renamed:
            self._columns.setdefault(field, column)

    def _served(self, row: Row) -> tuple[str, Json] | None:
        columns = self._columns
        id_, item = self._id(row), self._item(row)
        # An export has both. Its price still holds after the arms or the rounding have changed.
        price = row.optional_number(columns["price"]) if "price" in columns else None
        if price is None and "arm" in columns and row.optional_text(columns["arm"]):
            arm = self._arm_of(row)
            return None if arm is None else (id_, {"item": item, "arm": arm})
        if price is None:
            return id_, {"item": item}
        if not item["price"] / limits.PRICE_RATIO <= price <= item["price"] * limits.PRICE_RATIO:
            raise row.error(
                f"{columns['price']} {price:g} is not within a factor of {limits.PRICE_RATIO} of "
                f"the list price {item['price']:g}; it should be what one unit was offered for"
            )
        return id_, {"item": item, "price": price}

    def _id(self, row: Row) -> str:
        column = self._columns["item"]
        id_ = row.name("the item", row.text(column), self._ids.find)
        if not 0 < len(id_) <= limits.NAME_LENGTH:
            raise row.error(f"{column} should have 1 to {limits.NAME_LENGTH} characters")
        if id_.lower() in _TOTAL_ROWS and not self._ids.is_exact:
            fix = "remove the row, or pass --names exact if it is an item"
            raise row.error(f"{column} {id_!r} looks like the total of other rows; {fix}")
        if _ROUNDED_ID.fullmatch(id_) and not self._ids.is_exact:
            fix = "format the column as text and save it again"
            raise row.error(f"{column} {id_!r} is a number that a spreadsheet has rounded; {fix}")
        return id_

    def _item(self, row: Row) -> Json:
        item: Json = {"price": row.number(self._columns["list_price"])}
        for name, column in self._terms:
            if (amount := row.optional_number(column)) is not None:
                item[name] = amount
        for name, amount in item.items():
            if abs(amount) > limits.MAGNITUDE or (amount < 0 and name != "unit_cost"):
                column = self._columns["list_price" if name == "price" else name]
                raise row.error(
                    f"{column} {amount:g} is {'negative' if amount < 0 else 'too large'}"
                )
        if "max_price" in item and item.get("min_price", 0) > item["max_price"]:
            raise row.error(
                "min_price {min_price:g} is above max_price {max_price:g}".format(**item)
            )
        if self._features:
            written, corrected = self._features.read(row)
            item["features"] = written | corrected
        return item

    def _sales(self) -> Iterator[Sale]:
        may_have_price = bool(self._columns.keys() & {"price", "arm"})
        only_orders = self._outcome == "reward" and not is_export(self._table)
        for _, reward, ((id_, terms), totals, context, corrected) in self._counted():
            if may_have_price and len(terms) == 1:
                self.log.notes["without a price, counted at the list price"] += 1
            if "unit_cost" not in terms["item"]:
                self.log.notes["without a unit_cost; an item that never had one costs 0"] += 1
            text = _encode(terms | {"context": context | corrected} if self._contexts else terms)
            if totals is None:
                units = self._clipped(reward)
                only_orders &= units > 0
                yield id_, text, 1, units, units * units
            else:
                yield id_, text, totals["count"], totals["reward_sum"], totals.get("reward_squares")
        if only_orders and self.rows_used > 1:
            raise self._table.error(
                "every row has a sale, as in a list of orders, so any price would seem to sell "
                "every time. Add the visits that bought nothing, or a `visits` column that says "
                "how many each row stands for. If that has another name, pass --column count=NAME"
            )

    def _charged(self, entry: Json) -> float:
        """The row's price. An arm's is before bounds and rounding."""
        multiplier = self._multipliers[entry["arm"]] if "arm" in entry else 1
        price: float = entry.get("price", entry["item"]["price"] * multiplier)
        return price
