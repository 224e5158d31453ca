"""The rows of the throughput table: who serves, and what traffic."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from policies.core.base import Policy
from policies.core.registry import POLICIES

_HORIZON = 1_000_000


@dataclass(frozen=True)
class Shape:
    """A server, its experiments, and the kind of requests that it is sent."""

    name: str
    description: str
    baseline: str | None = None
    """The module of `baselines` that serves it, if not manyarms."""
    policy: dict[str, Any] | None = None
    arms: int = 10
    experiments: int = 1
    priced: bool = False
    items: int = 0
    features: int = 0
    slate: int = 0
    batch: int = 0
    full_feedback: bool = False
    connections: int = 64

    @property
    def experiment_names(self) -> list[str]:
        return [f"{self.name}-{number}" for number in range(1, self.experiments + 1)]

    @property
    def rates(self) -> dict[str, float]:
        """Each arm's chance of a reward: from 12% down to 2%, evenly."""
        return {f"a{arm + 1}": 0.12 - 0.1 * arm / (self.arms - 1) for arm in range(self.arms)}

    @property
    def definition(self) -> dict[str, Any]:
        definition: dict[str, Any] = {"arms": list(self.rates)}
        if self.priced:
            definition["arms"] = [
                {"name": arm, "price": 10 + 2 * index} for index, arm in enumerate(self.rates)
            ]
        if self.items:
            definition["items"] = {"category": "category", "brand": "category"}
            definition["arms"] = [
                {"name": arm, "multiplier": (8 + index) / 10}
                for index, arm in enumerate(self.rates)
            ]
        if self.policy:
            definition["policy"] = self.policy
        if self.features:
            definition["context"] = {f"x{n}": "number" for n in range(1, self.features + 1)}
        return definition


def _policy_shape(policy: type[Policy]) -> Shape:
    """With its default parameters, or only a horizon if it cannot do without."""
    parameters = {}
    try:
        policy()
    except ValidationError:
        parameters["horizon"] = _HORIZON
    features = 16 if policy.uses_context and policy is not POLICIES["auto"] else 0
    return Shape(
        policy.name,
        f"`{policy.name}`"
        + (", 16 features" if features else "")
        + (", full feedback" if policy.needs_full_feedback else ""),
        policy={"name": policy.name, **parameters},
        features=features,
        full_feedback=policy.needs_full_feedback,
    )


PLAIN = Shape("plain", "plain FastAPI + Redis", baseline="plain")
DEFAULT = Shape("default", "the default policy")
CATALOGUE = Shape("catalogue", "a catalogue of 100,000 items", arms=6, priced=True, items=100_000)

SHAPES = {
    shape.name: shape
    for shape in (
        PLAIN,
        Shape("empty", "an empty ASGI app", baseline="empty"),
        Shape("asgi", "`auto`, with its routes as bare ASGI", "asgi"),
        Shape("river", "River's Thompson, in memory", baseline="river"),
        Shape("vw", "Vowpal Wabbit, 16 features, in memory", baseline="vowpal", features=16),
        *map(_policy_shape, POLICIES.values()),
        Shape("arms", "1,000 arms", arms=1000),
        Shape("experiments", "200 experiments", experiments=200),
        Shape("sticky", "sticky prices, a new unit each time", priced=True),
        CATALOGUE,
        Shape("context", "16 context features", features=16),
        Shape("slates", "slates of 5 from 2,000 arms", arms=2000, slate=5),
        Shape("batches", "batches of 100, counted in items", batch=100),
        Shape("plain-one", "plain, one connection", baseline="plain", connections=1),
        Shape("one", "one connection", connections=1),
    )
}
