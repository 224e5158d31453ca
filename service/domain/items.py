"""An item as a request describes it, and the parts of a definition that only catalogues have."""

from typing import Annotated, Any, Required, Self

from pydantic import Field, model_validator, with_config
from typing_extensions import TypedDict

from service.domain import limits
from service.domain.parsing import Amount, Model, Name, Number

Price = Annotated[Amount, Field(ge=0)]
Multiplier = Annotated[Number, Field(ge=1 / limits.PRICE_RATIO, le=limits.PRICE_RATIO)]


@with_config(Model.model_config)
class Item(TypedDict, total=False):
    """The product to price. It needs no declaration."""

    id: Required[Name]
    price: Required[Price]
    """Its list price."""
    unit_cost: Amount | None
    """If it is left out, the one last sent, or else 0."""
    min_price: Price | None
    """`unit_cost` if it is left out."""
    max_price: Price | None
    features: dict[str, Any] | None
    """Values of the features in the definition's `items`. Those left out are as last sent."""


class Rounding(Model):
    """Prices are a multiple of `step`, plus `ending`. The list price is never rounded."""

    step: Annotated[Amount, Field(ge=1e-6)] = 0.01
    ending: Price = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ending >= self.step:
            raise ValueError(
                f"ending ({self.ending:g}) must be less than step ({self.step:g}); "
                'for prices such as 43.99, use {"step": 1, "ending": 0.99}'
            )
        return self
