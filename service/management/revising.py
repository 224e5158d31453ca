"""From a new definition to the experiment's next version, and what the change would lose."""

from collections.abc import Iterator
from contextlib import suppress

from policies.core.problem import Resolution
from policies.core.totals import COUNT
from policies.features.layout import Layout, coarser
from service.domain import limits
from service.domain.definition import Definition
from service.domain.errors import LimitExceeded
from service.state.experiment import Experiment
from service.state.state import View

_MOST_BYTES_WITH_BUCKETS = 8 * limits.STATE_BYTES
"""Open buckets are copies of the state, and were sized for the state as it was."""
_ARMS_NAMED = 3


def revised(view: View, definition: Definition, now: int) -> tuple[Experiment, list[str]]:
    view.fold()
    experiment = _next_version(view, definition, now)
    rows = view.experiment.rows_of(experiment.ids)
    passed = view.learned.plan_migration(experiment.policy, experiment.problem, rows)
    return experiment, [*passed.lost, *_lost_arms(view, experiment)]


def lost_by_reset(view: View) -> list[str]:
    if not _has_data(view):
        return []
    counts = {"decision": view.made, "imported observation": view.tallies["imported"]}
    sources = " and ".join(f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n)
    return [f"All that was learned from {sources} is lost, with the stats and the log."]


def _has_data(view: View) -> bool:
    return bool(view.made or view.tallies["imported"])


def _next_version(view: View, definition: Definition, now: int) -> Experiment:
    """The model stays as it was, if that fits. Otherwise old arms go first, and then columns."""
    old = view.experiment
    keeps_model = _has_data(view) and definition.policy.uses_context
    described = keeps_model and old.problem.features is not None
    resolutions = list(_resolutions(old)) if keeps_model and old.problem.has_context else [None]

    def version(resolution: Resolution | None, crowded: bool) -> Experiment:
        design = old.design.revised(definition, now, crowded)
        model = {"resolution": resolution, "described": described}
        return Experiment(design.model_copy(update=model))

    def within_limits(resolution: Resolution | None) -> Experiment:
        try:
            return version(resolution, crowded=False)
        except LimitExceeded:
            return version(resolution, crowded=True)

    for resolution in resolutions[:-1]:
        with suppress(LimitExceeded):
            experiment = within_limits(resolution)
            copies = len(view.learned.totals)
            if copies * experiment.state_bytes <= _MOST_BYTES_WITH_BUCKETS:
                return experiment
            if Layout.of(experiment.problem).width <= Layout.usual(experiment.problem).width:
                return experiment
    return within_limits(resolutions[-1])


def _resolutions(old: Experiment) -> Iterator[Resolution | None]:
    yield (resolution := Layout.of(old.problem).resolution)
    yield from coarser(resolution, old.problem)


def _lost_arms(view: View, new: Experiment) -> list[str]:
    seen = view.learned.totals[:, :, COUNT].sum(axis=0)
    names = [
        repr(arm.name)
        for arm, count in zip(view.experiment.arms, seen, strict=True)
        if count and arm.name not in new.row_of
    ]
    if not names:
        return []
    more = f" and {len(names) - _ARMS_NAMED:,} more" if len(names) > _ARMS_NAMED else ""
    named = ", ".join(names[:_ARMS_NAMED]) + more
    return [f"What was learned of the oldest removed arms is lost, to make room: {named}."]
