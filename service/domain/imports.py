"""The body of an import: past counts or logs."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field
from typing_extensions import TypedDict

from service.domain import limits
from service.domain.items import Item, Price
from service.domain.parsing import Amount, Model, Name, Number


def _slot(given: object) -> object:
    """Tables often hold a whole number as 2.0, and a missing one as null."""
    if isinstance(given, bool | str):
        raise ValueError("should be a whole number, such as 2, without quotes")
    return 1 if given is None else given


class ImportRow(Model):
    """The totals of some past decisions of one arm, or a single decision."""

    arm: Name | None = None
    """Required, except in a catalogue."""
    item: Item | None = None
    """Required in a catalogue. Its `price` is the list price of that time."""
    price: Price | None = None
    """In a catalogue, in place of `arm`: the price charged. With neither, it is the list price."""
    count: Annotated[Amount, Field(ge=0)] = 1.0
    reward_sum: Number
    reward_squares: Annotated[Number, Field(ge=0)] | None = None
    """The sum of the squared rewards, if known."""
    context: dict[str, Any] | None = None
    position: Annotated[int, Field(ge=1, le=limits.SLATE), BeforeValidator(_slot)] = 1
    """The slot of a slate, from 1."""


class Import(Model):
    """Past results for an experiment to learn from."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"import_id": "june", "rows": [{"arm": "red", "count": 200, "reward_sum": 9}]}
            ]
        }
    )

    import_id: Name
    """An import counts once, however often it is sent. The same id with other rows is a 409."""
    rows: Annotated[list[ImportRow], Field(max_length=limits.IMPORT_ROWS)]


class ImportReceipt(TypedDict):
    """Whether the import was new, and how many observations it added."""

    status: Literal["applied", "duplicate"]
    observations: float
