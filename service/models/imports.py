"""The body of an import: past counts or logs."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from service import limits
from service.models.parsing import Amount, Model, Name, Number


class ImportRow(Model):
    arm: Name
    count: Annotated[Amount, Field(ge=0)] = 1.0
    reward_sum: Number
    reward_squares: Annotated[Number, Field(ge=0)] | None = None
    """The sum of the squared rewards, if known."""
    context: dict[str, Any] | None = None


class Import(Model):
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
    status: Literal["applied", "duplicate"]
    observations: float
