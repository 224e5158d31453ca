"""Reads the features of a row to import, and spells them as the experiment's definition does."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from service.files.decision_log import is_export, json_in
from service.files.tables.header import column_key
from service.files.tables.names import FoundNames, KnownNames
from service.files.tables.row import Row
from service.files.tables.table import TableReader


class FeatureReader:
    """Takes features from their own `columns`, and from the JSON objects in the `nested` column."""

    def __init__(
        self,
        table: TableReader,
        features: Mapping[str, Any],
        columns: Mapping[str, str],
        nested: str | None,
    ) -> None:
        self._table, self._features, self._columns, self._nested = table, features, columns, nested
        usual = "exact" if is_export(table) else None
        # If a category has no list of values, Paris and PARIS stay two, as in live traffic.
        self._names: dict[str, KnownNames | FoundNames] = {
            name: table.found_names(usual or "printed")
            if kind == "category"
            else table.known_names(kind, usual)
            for name, kind in features.items()
            if kind != "number"
        }
        by_key = {column_key(name): name for name in features}
        self._feature = lru_cache(4096)(
            lambda key: key if key in features else by_key.get(column_key(key))
        )
        self._unseen = set(features)

    def read(self, row: Row) -> tuple[dict[str, Any], dict[str, Any]]:
        """The features as written, and the values whose spelling has to be corrected."""
        written: dict[str, Any] = {}
        corrected: dict[str, Any] = {}
        for key, value in (json_in(row, self._nested, dict) or {}).items():
            if (name := self._feature(key)) is None:
                continue
            if name == key:
                written[name] = value
                if type(value) is float and name not in self._names and math.isfinite(value):
                    continue
            if (meant := self._nested_value(row, name, value)) != value or name != key:
                corrected[name] = meant
        for name, column in self._columns.items():
            if name not in self._names:
                if (number := row.optional_number(column)) is not None:
                    written[name] = number
                    corrected.pop(name, None)
            elif (text := row.optional_text(column)) is not None:
                if (meant := row.name(name, text, self._names[name].find)) is None:
                    listed = ", ".join(self._features[name][:20])
                    raise row.error(f"{name} {text!r} is not one of {listed}")
                written[name] = text if self._features[name] == "category" else meant
                corrected.pop(name, None)
                if meant != written[name]:
                    corrected[name] = meant or None
        if self._unseen:
            self._unseen -= {name for name, v in (written | corrected).items() if v is not None}
        return written, corrected

    def remark_on_unseen(self, even_all: bool = False) -> None:
        if self._unseen and (even_all or len(self._unseen) < len(self._features)):
            names = ", ".join(map(repr, sorted(self._unseen)[:10]))
            self._table.remark(f"no row has a value for {names}; see --column")

    def _nested_value(self, row: Row, name: str, value: Any) -> Any:
        if type(value) is str and name in self._names:
            if (meant := row.name(name, value, self._names[name].find)) is not None:
                return meant if meant or meant == value else None
            self._table.remark(f"{name} {value[:60]!r} is not listed, so it counts as missing")
        elif not (value is None or isinstance(value, int)):
            cell = self._table.cell(row.line, name, value)
            if name not in self._names:
                return cell.optional_number(name)
            cell.optional_text(name)  # refuses a list or an object
        return value
