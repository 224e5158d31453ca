"""How to turn off each step of `auto`, which has no switches of its own.

A step is turned off by giving a constant a neutral value, or by editing a function's source.
"""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from loadtest.tuning.search import Values, using
from policies.auto import demand, discounting, shrinkage
from policies.auto.allocation import Allocation
from policies.auto.model import FittedModel
from policies.auto.trend import Trend
from policies.simulation.worlds.base import World

_NEVER = 1e30


@dataclass(frozen=True)
class Edit:
    """A replacement in the source of a function."""

    function: Callable[..., Any]
    old: str
    new: str


@dataclass(frozen=True)
class Step:
    """What turns one step off, and the worlds in which that can matter."""

    values: Values = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    affects: Callable[[World], bool] = lambda world: True


def _priced(world: World) -> bool:
    return world.problem.prices is not None


def _unpriced(world: World) -> bool:
    return not _priced(world)


def _amounts(world: World) -> bool:
    return not world.binary


def _edit(
    function: Callable[..., Any],
    old: str,
    new: str,
    affects: Callable[[World], bool] = Step.affects,
) -> Step:
    return Step(edits=(Edit(function, old, new),), affects=affects)


STEPS = {
    "own-noise": Step({"noise_prior_events": _NEVER}, affects=_amounts),
    "trend": Step(
        edits=(
            Edit(Trend.__init__, "(1 + np.tanh(log_ratio / 2)) / 2", "0 * log_ratio"),
            Edit(Trend.level, "level + self._origin", "0.0"),
        )
    ),
    "ipw": Step({"volatile_variance": _NEVER}),
    "sensitivity": _edit(Trend.__init__, "noise.smoothed_means", "noise.mean + 0 * count"),
    "level-baseline": _edit(Trend.level, "(1 - self.probability)", "0"),
    "amounts": Step({"max_nonzero_share": 0}, affects=_amounts),
    "change": Step({"change_share": 0}),
    "drift": Step({"drift": 0}),
    "age-discount": Step({"age_discount": 0}),
    "shared-move": _edit(discounting._gaps_at_edges, "trend.probability", "0"),
    "outliers": _edit(discounting._gaps_at_edges, "(variance * ", "(noise.variance * "),
    "shrinkage": _edit(shrinkage.shrink, "(spread * ", "(8 * ", _unpriced),
    "upper-spread": Step({"spread_tilt": 0}, affects=_unpriced),
    "demand": _edit(FittedModel.__init__, "problem.prices is None", "True", _priced),
    "prior-curve": _edit(demand.fit_demand, "basis.prior_curve", "0", _priced),
    "never-rising": _edit(demand.fit_demand, "log_demand = _never", "_never", _priced),
    "arms-scaling": Step({"width_arms_power": 0, "horizon_arms_power": 0}),
    "events-scaling": Step({"width_events_power": 0, "horizon_events_power": 0}),
    "optimism": Step({"optimism": 0}),
    "count-preference": Step({"count_power": 0}),
    "target-noise": _edit(Allocation._weights, "arms.mean + gap", "arms.mean"),
    "confounding": Step({"confounding_share": 0}),
    "price-softening": Step({"price_softening": 0}, affects=_priced),
    "trend-softening": Step({"trend_softening": 0}),
    "volatility-width": _edit(Allocation.__init__, "(1 - trend.volatility)", "1"),
    "maturity": Step({"mature_count": 1 / _NEVER}),
    "restart": Step({"restart": 0}),
    "streak": Step({"streak_power": 0}),
}


@contextmanager
def turned_off(names: Iterable[str]) -> Iterator[None]:
    """While this is entered, `auto` lacks these steps."""
    sources: dict[Callable[..., Any], str] = {}
    with ExitStack() as stack:
        for step in (STEPS[name] for name in names):
            if step.values:
                stack.enter_context(using(step.values))
            for edit in step.edits:
                source = sources.get(edit.function) or inspect.getsource(edit.function)
                if source.count(edit.old) != 1:
                    raise ValueError(f"{edit.function.__qualname__} should have one {edit.old!r}")
                sources[edit.function] = source.replace(edit.old, edit.new)
        for function, source in sources.items():
            edited: dict[str, Any] = {}
            exec(textwrap.dedent(source), function.__globals__, edited)
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = edited[function.__name__].__code__
        yield
