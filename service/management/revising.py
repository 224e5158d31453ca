"""From a new definition to the experiment's next version, and what the change would lose."""

from contextlib import suppress

from policies.core.problem import Resolution
from policies.core.totals import COUNT
from policies.features.layout import ColumnLayout, coarser
from service.domain import limits
from service.domain.definition import Definition
from service.domain.errors import LimitExceeded
from service.domain.stored_definition import StoredDefinition
from service.state.experiment import Experiment
from service.state.state import State

_MOST_BYTES_WITH_BUCKETS = 8 * limits.STATE_BYTES
"""Open buckets are copies of the state, and were sized for the state as it was."""
_ARMS_NAMED = 3


def revised(state: State, definition: Definition, now: int) -> tuple[Experiment, list[str]]:
    state.fold()
    experiment = _next_version(state, definition, now)
    rows = state.experiment.rows_of(experiment.ids)
    passed = state.learned.plan_migration(experiment.policy, experiment.problem, rows)
    return experiment, [*passed.lost, *_lost_arms(state, experiment)]


def afresh(state: State | None, name: str, definition: Definition) -> tuple[Experiment, list[str]]:
    version = state.experiment.version + 1 if state else 1
    experiment = Experiment(StoredDefinition.first(name, definition, version))
    if state is None or not state.has_data:
        return experiment, []
    counts = {"decision": state.made, "imported observation": state.tallies["imported"]}
    sources = " and ".join(f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n)
    return experiment, [f"All that was learned from {sources} is lost, with the stats and the log."]


def _next_version(state: State, definition: Definition, now: int) -> Experiment:
    """Keeps the context model as it is if that fits. If not, drops old arms, and then columns."""
    old = state.experiment
    keeps_model = state.has_data and definition.policy.uses_context
    described = keeps_model and old.problem.features is not None
    resolutions: list[Resolution | None] = [None]
    if keeps_model and old.problem.has_context:
        resolutions = [finest := ColumnLayout.of(old.problem).resolution]
        resolutions += coarser(finest, old.problem)

    def version(resolution: Resolution | None, short_of_room: bool) -> Experiment:
        stored = old.stored.revised(definition, now, short_of_room)
        model = {"resolution": resolution, "described": described}
        return Experiment(stored.model_copy(update=model))

    def within_limits(resolution: Resolution | None) -> Experiment:
        try:
            return version(resolution, short_of_room=False)
        except LimitExceeded:
            return version(resolution, short_of_room=True)

    for resolution in resolutions[:-1]:
        with suppress(LimitExceeded):
            experiment = within_limits(resolution)
            copies = len(state.learned.totals)
            if copies * experiment.state_bytes <= _MOST_BYTES_WITH_BUCKETS:
                return experiment
            problem = experiment.problem
            if ColumnLayout.of(problem).width <= ColumnLayout.usual(problem).width:
                return experiment
    return within_limits(resolutions[-1])


def _lost_arms(state: State, new: Experiment) -> list[str]:
    seen = state.learned.totals[:, :, COUNT].sum(axis=0)
    names = [
        repr(arm.name)
        for arm, count in zip(state.experiment.arms, seen, strict=True)
        if count and arm.name not in new.row_of
    ]
    if not names:
        return []
    more = f" and {len(names) - _ARMS_NAMED:,} more" if len(names) > _ARMS_NAMED else ""
    named = ", ".join(names[:_ARMS_NAMED]) + more
    return [f"What was learned of the oldest removed arms is lost, to make room: {named}."]
