"""Creating, changing, resetting and deleting experiments."""

from collections.abc import Callable
from typing import Any, NamedTuple

from service.domain.definition import ArmChange, ArmList, Definition
from service.domain.errors import Unavailable, UnknownArm
from service.domain.parsing import suggestion, validate
from service.domain.stored_definition import Design
from service.management.revising import lost_by_reset, revised
from service.serving.commit_queue import Lane
from service.serving.engine import Engine
from service.serving.epochs import begin
from service.state.experiment import Experiment
from service.state.state import View
from service.store.format.journal import Kind, pack_body
from service.store.messages import Commit
from service.store.store import confirm

ATTEMPTS = 50
_COMMIT_MS = 5_000
_LEAST_REMEMBERED_SECONDS = 30 * 86_400

Edit = Callable[[Definition], Definition]


class Defined(NamedTuple):
    definition: Definition
    """As stored."""
    is_new: bool
    lost: list[str]
    """Sentences that say what the experiment no longer knows."""


async def define(
    engine: Engine, name: str, change: Definition | Edit, reset: bool = False, dry_run: bool = False
) -> Defined:
    """An edit needs the experiment to exist."""
    for _ in range(ATTEMPTS):
        view = await (lane := engine.lane(name)).sync()
        if isinstance(change, Definition):
            definition = change
        elif view is None:
            raise engine.unknown(name)
        else:
            definition = change(view.experiment.definition)
        unchanged = (
            view and definition.model_dump_json() == view.experiment.definition.model_dump_json()
        )
        # Sending the same body twice changes nothing, even if it had to reset the first time.
        lost = [] if unchanged else await _store(lane, view, name, definition, reset, dry_run)
        if lost is not None:
            if view is None and not dry_run:
                await engine.lane(name).sync()  # so that this worker can fall back on it at once
            return Defined(definition, view is None, lost)
    raise contended()


async def reset(engine: Engine, name: str) -> Definition:
    for _ in range(ATTEMPTS):
        lane, view = await engine.synced(name)
        if await _store(lane, view, name, view.experiment.definition, reset=True) is not None:
            return view.experiment.definition
    raise contended()


async def delete(engine: Engine, name: str) -> None:
    lane, view = await engine.synced(name)
    definition = view.experiment.definition
    in_flight = definition.sticky + definition.reward.window + definition.retention
    await engine.store.delete(lane.keys, round(1000 * max(in_flight, _LEAST_REMEMBERED_SECONDS)))
    await engine.store.unregister(name)
    if await engine.lane(name).sync():
        # It was created again in between, and must stay listed.
        await engine.store.register(name)


def with_arms(given: ArmList) -> Edit:
    def edit(old: Definition) -> Definition:
        paused = {arm.name for arm in old.arms if arm.paused}
        arms = [
            arm
            if "paused" in arm.model_fields_set or arm.name not in paused
            else arm.model_copy(update={"paused": True})
            for arm in given.arms
        ]
        return validate(Definition, dict(old) | {"arms": arms})

    return edit


def with_arm_changed(name: str, change: ArmChange) -> Edit:
    def edit(old: Definition) -> Definition:
        names = [arm.name for arm in old.arms]
        if name not in names:
            raise UnknownArm(f"There is no arm {name!r}{suggestion(name, names)}.")
        fields = {field: getattr(change, field) for field in change.model_fields_set}
        arms = [arm.model_copy(update=fields) if arm.name == name else arm for arm in old.arms]
        return validate(Definition, dict(old) | {"arms": arms})

    return edit


async def _store(
    lane: Lane, view: View | None, name: str, new: Definition, reset: bool, dry_run: bool = False
) -> list[str] | None:
    """What the change loses. None if another change came first, and then nothing is stored."""
    if view is None or reset:
        version = view.experiment.design.version + 1 if view else 1
        experiment = Experiment(Design.first(name, new, version))
        lost = lost_by_reset(view) if view else []
        return lost if dry_run or await begin(lane, view, experiment) else None
    old = view.experiment.design
    experiment, lost = revised(view, new, lane.now)
    if dry_run:
        return lost
    body = pack_body(Kind.DEFINITION, [experiment.stored])
    if not await append(lane, view, body, arms=experiment.design.issued_since(old.next_id)):
        return None
    await lane.store.announce(name)
    return lost


async def append(lane: Lane, view: View, body: bytes, **more: Any) -> bool:
    commit = Commit(*lane.head_of(view, _COMMIT_MS), body, **more)
    committed, replicated = await lane.store.commit(lane.keys, commit, durable=True)
    if committed is None:
        return False
    await confirm(replicated)
    await lane.sync()
    if committed.snapshot_due:
        await lane.save_snapshot()
    return True


def contended() -> Unavailable:
    return Unavailable("Others keep changing this experiment; try again.")
