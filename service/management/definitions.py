"""Creating, changing, resetting and deleting experiments."""

from collections.abc import Callable
from typing import NamedTuple

from service.domain.definition import ArmChange, ArmList, Definition
from service.domain.errors import Unavailable, UnknownArm
from service.domain.parsing import suggestion, validate
from service.management.revising import afresh, revised
from service.serving.commit_queue import CommitQueue
from service.serving.engine import Engine
from service.state.experiment import Experiment
from service.state.state import State
from service.store.format.journal import NewDefinition
from service.store.messages import Writes

ATTEMPTS = 50
_LEAST_REMEMBERED_SECONDS = 30 * 86_400

Edit = Callable[[Definition], Definition]


class Defined(NamedTuple):
    """The result of creating or changing an experiment."""

    definition: Definition
    """As stored."""
    is_new: bool
    lost: list[str]
    """Sentences that say what the experiment no longer knows."""


async def define(
    engine: Engine, name: str, change: Definition | Edit, reset: bool = False, dry_run: bool = False
) -> Defined:
    """Store a whole definition, or apply an edit to that of an existing experiment."""
    for _ in range(ATTEMPTS):
        state = await (queue := engine.queue(name)).sync()
        if isinstance(change, Definition):
            definition = change
        elif state is None:
            raise engine.unknown(name)
        else:
            definition = change(state.experiment.definition)
        # Sending the same body twice changes nothing, even if it had to reset the first time.
        if state and definition.model_dump_json() == state.experiment.definition.model_dump_json():
            return Defined(definition, is_new=False, lost=[])
        if state is None or reset:
            new, lost = afresh(state, name, definition)
            stored = dry_run or await queue.copy.begin_epoch(state, new)
        else:
            new, lost = revised(state, definition, queue.copy.now)
            stored = dry_run or await _append(queue, state, new)
        if stored:
            if state is None and not dry_run:
                await engine.queue(name).sync()  # so that this worker can fall back on it at once
            return Defined(definition, state is None, lost)
    raise contended()


async def reset(engine: Engine, name: str) -> Definition:
    for _ in range(ATTEMPTS):
        queue, state = await engine.synced(name)
        new, _lost = afresh(state, name, state.experiment.definition)
        if await queue.copy.begin_epoch(state, new):
            return new.definition
    raise contended()


async def delete(engine: Engine, name: str) -> None:
    queue, state = await engine.synced(name)
    definition = state.experiment.definition
    in_flight = definition.sticky + definition.reward.window + definition.retention
    remembered_ms = round(1000 * max(in_flight, _LEAST_REMEMBERED_SECONDS))
    await engine.store.delete(queue.copy.keys, remembered_ms)
    await engine.store.unregister(name)
    if await engine.queue(name).sync():
        # It was created again in between, and must stay listed.
        await engine.store.register(name)


def with_arms(given: ArmList, old: Definition) -> Definition:
    paused = {arm.name for arm in old.arms if arm.paused}
    arms = [
        arm
        if "paused" in arm.model_fields_set or arm.name not in paused
        else arm.model_copy(update={"paused": True})
        for arm in given.arms
    ]
    # In a catalogue, the list price stays the control even if its arm gets another name.
    at_list_price = any(arm.name == old.control and arm.multiplier == 1 for arm in old.arms)
    control = None if at_list_price else old.control
    return validate(Definition, dict(old) | {"arms": arms, "control": control})


def with_arm_changed(name: str, change: ArmChange, old: Definition) -> Definition:
    names = [arm.name for arm in old.arms]
    if name not in names:
        raise UnknownArm(f"There is no arm {name!r}{suggestion(name, names)}.")
    fields = {field: getattr(change, field) for field in change.model_fields_set}
    arms = [arm.model_copy(update=fields) if arm.name == name else arm for arm in old.arms]
    return validate(Definition, dict(old) | {"arms": arms})


async def _append(queue: CommitQueue, state: State, new: Experiment) -> bool:
    """False if another change came first, and then nothing is stored."""
    new_arms = new.stored.names_from(state.experiment.stored.next_id)
    if stored := await queue.append(state, NewDefinition(new.json), Writes(new_arms=new_arms)):
        await queue.copy.store.announce(new.name)
    return stored


def contended() -> Unavailable:
    return Unavailable("Others keep changing this experiment; try again.")
