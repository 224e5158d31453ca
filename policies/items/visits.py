"""What a model of demand is asked, and what it is taught. K counts the arms, and n the rows."""

from typing import NamedTuple

from policies.core.problem import Bools, Contexts, Floats, Ints
from policies.items.table import Rows


class Visits(NamedTuple):
    """Items to price."""

    rows: Ints
    """(n,), in the `ItemTable`. UNKNOWN for a new item."""
    features: Contexts
    contexts: Contexts | None
    """None if none is declared, or to price for the average visitor."""
    log_ratios: Floats
    """(n, K): the log of each arm's price over the list price."""
    margins: Floats
    """(n, K): each arm's price less the unit cost. It may be negative."""
    list_margin: Floats
    """(n,)"""
    eligible: Bools
    """(n, K). Each row has at least one, and they have different prices."""
    moved: Floats
    """(n,): the log of the list price over the item's first list price."""


class Sales(NamedTuple):
    """Changes to what decisions count as having sold. Each array is (n,), and rows may repeat."""

    rows: Ints
    notes: Rows
    """What `Forecast.notes` gave for each decision."""
    contexts: Contexts | None
    before: Floats
    after: Floats
    """The units, or NaN where the decision does not count. A new one goes from NaN to its default,
    an order from that to the quantity, and a refund back."""


class PastSales(NamedTuple):
    """Imported totals, each of one item at one price. Each array is (n,), and rows may repeat."""

    rows: Ints
    contexts: Contexts | None
    log_ratio: Floats
    visits: Floats
    units: Floats
    squares: Floats
    """The sum over the visits of the squared units."""
    moved: Floats
    """As in `Visits`, of the list price that `log_ratio` is measured from."""


class Recommendations(NamedTuple):
    """For each item, the arm to ship, and its gain in money over the list price for each visit."""

    arm: Ints
    """-1 to keep the list price."""
    gain: Floats
    interval: Floats
    """(n, 2)"""
