"""A definition as it is stored: with its version, and what must be remembered of earlier ones."""

from typing import NamedTuple

from pydantic import BaseModel, Field

from policies.core.problem import Resolution
from service.domain import limits
from service.domain.definition import Arm, Definition, Features
from service.domain.errors import ResetRequired

_FEWEST_REMEMBERED = 1_000
_MOST_TOGGLES = 32
REMEMBERED_RANGES = 7
"""A stored outcome has three bits to name its range, or none."""


class Removal(NamedTuple):
    """An arm as it was, and when it was removed."""

    arm: Arm
    time: int


class StoredArm(BaseModel):
    """An arm that is listed now, or was removed and is still remembered."""

    id: int
    """Never issued again within an epoch."""
    toggles: list[int] = Field(default_factory=list)
    """The versions at which the arm became available, then unavailable, and so on."""
    removed: Removal | None = None
    open_until: int = 0
    """`StoredDefinition.open_until` of the version that removed it."""

    def available_at(self, version: int) -> bool:
        return sum(toggle <= version for toggle in self.toggles) % 2 == 1


class StoredDefinition(BaseModel):
    """One version of an experiment. Its field names are part of the stored format."""

    name: str
    version: int
    definition: Definition
    members: dict[str, StoredArm]
    """By arm name, in order of id. Each has a row in the state."""
    next_id: int
    ranges: dict[int, tuple[float, float]] = Field(default_factory=dict)
    """The last few reward ranges, the current one last. When a clipped reward is revised, the value
    to subtract is the one that was counted, so the range of that time is needed."""
    resolution: Resolution | None = None
    """How finely context is encoded. It is fixed once there is data, even if the arms change."""
    described: bool = False
    """Whether arms have had features. If so, the model that uses them stays when they go."""
    open_until: int = 0
    """When the last window of an earlier version closes. Those may be longer than today's."""

    @classmethod
    def first(cls, name: str, definition: Definition, version: int = 1) -> "StoredDefinition":
        empty = cls(name=name, version=version - 1, definition=definition, members={}, next_id=0)
        return empty.revised(definition, now=0)

    def revised(
        self, definition: Definition, now: int, short_of_room: bool = False
    ) -> "StoredDefinition":
        """The next version. Raises ResetRequired if what was learned would lose its meaning.

        If `short_of_room`, it remembers only the removed arms that may still get feedback.
        """
        was = self.arms()
        _check_keeps_meaning(self.definition, was, definition)
        version, next_id = self.version + 1, self.next_id
        listed = {arm.name: arm for arm in definition.arms}
        wait = round(1000 * (self.definition.sticky + self.definition.reward.window))
        open_until, members = max(self.open_until, now + wait), {}
        for name in self.members | listed:
            if (member := self.members.get(name)) is None:
                member, next_id = StoredArm(id=next_id), next_id + 1
            toggles = member.toggles
            if (name in listed and not listed[name].paused) != (len(toggles) % 2 == 1):
                toggles = [*toggles[2 if len(toggles) >= _MOST_TOGGLES else 0 :], version]
            removed = None if name in listed else member.removed or Removal(was[name], now)
            until = open_until if removed else 0
            if member.removed and removed:
                # Format 1 has only the time of the removal.
                until = member.open_until or removed.time + wait
            members[name] = StoredArm(
                id=member.id, toggles=toggles, removed=removed, open_until=until
            )
        for name in _arms_to_forget(members, now, short_of_room):
            del members[name]
        ranges, bounds = dict(self.ranges), (definition.reward.min, definition.reward.max)
        if ranges.get(last := next(reversed(ranges), 0)) != bounds:
            ranges.pop(last % REMEMBERED_RANGES + 1, None)
            ranges[last % REMEMBERED_RANGES + 1] = bounds
        changed = {"version": version, "definition": definition, "members": members}
        changed |= {"next_id": next_id, "ranges": ranges, "open_until": open_until}
        return self.model_copy(update=changed)

    def arms(self) -> dict[str, Arm]:
        """Every member's arm, listed or removed, in the order of their rows."""
        listed = {arm.name: arm for arm in self.definition.arms}
        return {
            name: member.removed.arm if member.removed else listed[name]
            for name, member in self.members.items()
        }

    def names_from(self, first_id: int) -> dict[int, str]:
        """Of the arms with this id or a later one. The log needs names after arms are forgotten."""
        return {arm.id: name for name, arm in self.members.items() if arm.id >= first_id}


def _arms_to_forget(members: dict[str, StoredArm], now: int, short_of_room: bool) -> list[str]:
    """Removed arms cost time and memory, so beyond a limit the oldest are forgotten."""
    removed = sorted((each.removed.time, name) for name, each in members.items() if each.removed)
    remembered = 0 if short_of_room else max(_FEWEST_REMEMBERED, 2 * (len(members) - len(removed)))
    spare = len(removed) - remembered
    return [
        name
        for index, (_, name) in enumerate(removed[: max(spare, 0)])
        if members[name].open_until < now or len(removed) - index > 2 * limits.ARMS
    ]


def _check_keeps_meaning(old: Definition, arms: dict[str, Arm], new: Definition) -> None:
    changes = []
    if old.reward.goal != new.reward.goal:
        changes.append("reward.goal")
    if _kinds(old.context) != _kinds(new.context):
        changes.append("context")
    if _kinds(old.items) != _kinds(new.items):
        changes.append("items")
    elif old.priced != new.priced:
        changes.append("whether arms have prices")
    else:
        field = "price" if new.items is None else "multiplier"
        kept = (arm for arm in new.arms if arm.name in arms)
        repriced = (a.name for a in kept if getattr(arms[a.name], field) != getattr(a, field))
        if (name := next(repriced, None)) is not None:
            changes.append(f"the {field} of arm {name!r} (a new {field} can be a new arm)")
    if changes:
        raise ResetRequired(
            f"What was learned cannot be kept when this changes: {', '.join(changes)}. "
            "Add ?reset=true to start afresh."
        )


def _kinds(features: Features | None) -> dict[str, object] | None:
    if features is None:
        return None
    return {name: set(kind) if isinstance(kind, list) else kind for name, kind in features.items()}
