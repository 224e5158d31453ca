"""Reads a table of weekly sales, and fits a simulated shop to it."""

from collections import defaultdict

import numpy as np

from policies.simulation.catalogue.shop import Shop
from policies.simulation.catalogue.weekly_sales import FEWEST_WEEKS, WeeklySales, fitted_shop
from service.files.tables.table import TableReader

SALES_COLUMNS = ("product", "price", "units", "margin_pct")
_FEATURES, _PROMOTIONS = ("product", "store", "brand"), ("deal", "feature")


def read_shop(table: TableReader, most: int | None = None) -> tuple[Shop, list[str]]:
    """A product for each store and product in the table, and the names of their features."""
    features = [name for name in _FEATURES if table.has(name)]
    finders = {name: table.found_names().find for name in features}
    weeks: dict[tuple[str, ...], list[list[float]]] = defaultdict(list)
    for row in table:
        # A total has no price, and a week without sales has no logarithm.
        price, units = row.optional_number("price"), row.number("units")
        if price is None or units <= 0:
            continue
        margin = row.number("margin_pct")
        if price <= 0 or margin > 100:
            raise row.error("price should be above 0, and margin_pct at most 100")
        names = [row.name(name, row.optional_text(name) or "", finders[name]) for name in features]
        promotions = [row.optional_number(name) or 0.0 for name in _PROMOTIONS]
        weeks[tuple(names)].append([price, units, price * (1 - margin / 100), *promotions])
    codes = [np.unique(column, return_inverse=True)[1] for column in zip(*weeks, strict=True)]
    histories = [
        WeeklySales(own, rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:])
        for own, rows in zip(np.transpose(codes), map(np.array, weeks.values()), strict=True)
    ]
    if (shop := fitted_shop(histories, most)) is None:
        raise table.error(f"no product has {FEWEST_WEEKS} weeks of sales at more than one price")
    return shop, features
