"""Adds up sales and sorts them by item, for more rows than fit in memory."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

Sale = tuple[str, str, int, float, float | None]
"""The item's id, the rest of what the row says as JSON, and its visits, units and squared units."""

# An item's last row stays last, because the service takes its list price as the current one.
_TOTALS = """
    SELECT item, terms, sum(visits), sum(units), sum(squares) FROM sales
    GROUP BY item, terms, squares IS NULL ORDER BY item, max(rowid)
"""


def item_totals(sales: Iterable[Sale]) -> Iterator[dict[str, Any]]:
    """Rows for the import endpoint: one for all the sales that say the same of an item."""
    # A database without a name is a temporary file, in which SQLite sorts with little memory.
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE sales (item TEXT, terms TEXT, visits REAL, units, squares)")
        database.executemany("INSERT INTO sales VALUES (?, ?, ?, ?, ?)", sales)
        for item, terms, visits, units, squares in database.execute(_TOTALS):
            entry = json.loads(terms) | {"count": round(visits), "reward_sum": units}
            entry["item"]["id"] = item
            if squares is not None:
                entry["reward_squares"] = squares
            yield entry
