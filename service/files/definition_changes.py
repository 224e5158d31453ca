"""The differences between two definitions, which `manyarms apply` shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FieldChange:
    """One value that differs. It is None on the side that lacks it."""

    path: str
    old: Any
    new: Any


def changes_between(old: dict[str, Any] | None, new: dict[str, Any]) -> list[FieldChange]:
    """For a new experiment, `old` is None and only the arms are listed."""
    if old is None:
        return list(_differences({}, _arms(new)))
    changes = list(_differences(_arms(old), _arms(new)))
    changes += _differences(old | {"arms": None}, new | {"arms": None})
    if changes or old == new:
        return changes
    orders = [[arm["name"] for arm in definition["arms"]] for definition in (old, new)]
    return [FieldChange("order of arms", *orders)]


def _arms(definition: dict[str, Any]) -> dict[str, Any]:
    """Arms are compared by name, not by their place in the list."""
    return {
        f"arms.{arm['name']}": {key: value for key, value in arm.items() if key != "name"}
        for arm in definition["arms"]
    }


def _differences(old: dict[str, Any], new: dict[str, Any], path: str = "") -> Iterator[FieldChange]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(before, after, f"{path}{key}.")
        elif before != after:
            yield FieldChange(path + key, before, after)
