"""Fitting a simulated shop to a table of weekly sales."""

import pytest

from service.files.tables.table import open_table
from service.files.tables.text import FileError
from service.files.weekly_sales import SALES_COLUMNS, read_shop

HEADER = "store,product,price,units,margin_pct,deal\n"


def weeks(store, product, elasticity, level=1000, prices=(2, 2, 2, 4) * 3):
    """Every third week has a deal, which triples sales. The unit cost is 1."""
    return "".join(
        f"{store},{product},{price},{level * price**-elasticity * (1 + 2 * deal):.6f},"
        f"{100 - 100 / price},{deal}\n"
        for week, price in enumerate(prices)
        for deal in [int(week % 3 == 0 and price == 2)]
    )


@pytest.fixture
def read(tmp_path):
    def shop_of(text, most=None):
        (path := tmp_path / "sales.csv").write_text(text)
        with open_table(path, SALES_COLUMNS) as table:
            return read_shop(table, most)

    return shop_of


def test_each_store_and_product_gets_its_own_elasticity_apart_from_deals(read):
    text = HEADER + weeks("north", "tea", 3) + weeks("south", "tea", 1.5) + weeks("south", "jam", 2)
    shop, features = read(text)
    assert features == ["product", "store"]
    assert shop.elasticity == pytest.approx([1.5, 2, 3])
    assert shop.features.categories.tolist() == [[1, 1], [0, 1], [1, 0]]
    assert (shop.list_price.tolist(), shop.unit_cost.tolist()) == ([2, 2, 2], [1, 1, 1])
    assert shop.popularity[0] > shop.popularity[2]
    assert read(text, most=1)[0].elasticity == pytest.approx([1.5])


def test_rows_that_say_nothing_of_price_are_left_out(read):
    idle = weeks("a", "salt", 2, prices=[2] * 12) + weeks("a", "new", 2, prices=[2, 4])
    shop, _ = read(HEADER + weeks("a", "tea", 2) + "a,tea,9,0,,\n" + idle + "Total,,,5000,,\n")
    assert shop.elasticity == pytest.approx([2])


def test_demand_never_rises_with_price(read):
    assert read(HEADER + weeks("a", "tea", -1))[0].elasticity.tolist() == [0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no product has 10 weeks"),
        ("a,tea,2,5,30,0\n", "no product has 10 weeks"),
        ("a,tea,-2,5,30,0\n", "line 2: price should be above 0"),
        ("a,tea,2,5,130,0\n", "margin_pct at most 100"),
        ("a,tea,2,many,30,0\n", "line 2: units"),
    ],
)
def test_a_table_that_cannot_be_fitted_is_refused(read, rows, message):
    with pytest.raises(FileError, match=message):
        read(HEADER + rows)
