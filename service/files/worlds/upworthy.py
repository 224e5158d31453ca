"""Reads the click rates of real headline tests from the Upworthy Research Archive."""

from collections import defaultdict

from service.files.tables.table import TableReader

HEADLINE_COLUMNS = ("test_id", "impressions", "clicks", "suspect_period")


def headline_rates(table: TableReader) -> list[list[float]]:
    """For each test whose randomisation is not in doubt, the click rate of each headline."""
    tests: dict[str, list[float]] = defaultdict(list)
    find = table.found_names().find
    for row in table:
        shown, clicks = row.integer("impressions"), row.integer("clicks")
        if not 0 <= clicks <= shown or not shown:
            raise row.error("impressions should be above 0, and clicks from 0 to impressions")
        if not row.integer("suspect_period"):
            tests[row.name("test_id", row.text("test_id"), find)].append(clicks / shown)
    # A lone row, such as a total, is no test.
    if not (rates := [each for each in tests.values() if len(each) > 1]):
        raise table.error("there is no test of two headlines outside the suspect period")
    return rates
