"""`manyarms apply`: make the service's experiments match a file."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import click

from service.cli import exits
from service.cli.files import FILE
from service.cli.output import json_option, print_json, printable, progress_bar
from service.cli.remote import Remote, experiment_path, remote_options
from service.files.definitions import Declared, read_definitions

_CHANGES_SHOWN = 40
_PLANNED = {"created": "would create", "updated": "would update", "reset": "would reset"}


@dataclass(frozen=True)
class Change:
    path: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Plan:
    name: str
    action: str
    changes: list[Change]
    lost: list[str] = field(default_factory=list)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--reset", is_flag=True, help="Allow changes that must start afresh.")
@click.option("--name", help="For a file with one unnamed definition. [default: the file's name]")
@json_option
@remote_options
def command(
    files: tuple[str, ...],
    dry_run: bool,
    reset: bool,
    name: str | None,
    as_json: bool,
    remote: Remote,
) -> None:
    """Create or update experiments from YAML or JSON files ("-" is standard input).

    Every definition is checked before any is changed. Experiments that the files do not name are
    left alone.

    \b
    banner:
      arms: [red, green]
    """
    declared: dict[str, Declared] = {}
    for each in (each for file in files for each in read_definitions(file, name)):
        if declared.setdefault(each.name, each) is not each:
            raise each.error(f"it is already defined in {declared[each.name].source}")

    plans = []
    with progress_bar("Checking") as show:
        for each in declared.values():
            plans.append(_plan(remote, each, reset))
            show(len(plans) / len(declared))
    for index, plan in enumerate(plans):
        if plan.action != "unchanged" and not dry_run:
            path, definition = experiment_path(plan.name), declared[plan.name].definition
            stored = remote.call("PUT", path, definition, reset=plan.action == "reset")
            # A call that had to be sent again finds the change made, and names no loss.
            plans[index] = replace(plan, lost=stored.get("lost", plan.lost))
        if not as_json:
            _print(plans[index], dry_run)
    if as_json:
        print_json({"dry_run": dry_run, "experiments": [asdict(plan) for plan in plans]})


def _plan(remote: Remote, declared: Declared, may_reset: bool) -> Plan:
    path, action = experiment_path(declared.name), "updated"
    try:
        try:
            wanted = remote.call("PUT", path, declared.definition, dry_run=True)
        except exits.ConflictError as conflict:
            if not may_reset:
                cause = conflict.message.replace("?reset=true", "--reset")
                raise exits.ConflictError(str(declared.error(cause))) from None
            wanted = remote.call("PUT", path, declared.definition, dry_run=True, reset=True)
            action = "reset"
    except exits.RefusedError as refusal:
        raise declared.error(refusal.message) from None
    lost = wanted.pop("lost", [])
    try:
        current = remote.call("GET", path)
    except exits.NotFoundError:
        return Plan(declared.name, "created", list(_differences({}, _arms(wanted))))
    if current == wanted:
        return Plan(declared.name, "unchanged", [])
    changes = list(_differences(_arms(current), _arms(wanted)))
    changes += _differences(current | {"arms": None}, wanted | {"arms": None})
    order = [[arm["name"] for arm in definition["arms"]] for definition in (current, wanted)]
    return Plan(declared.name, action, changes or [Change("order of arms", *order)], lost)


def _arms(definition: dict[str, Any]) -> dict[str, Any]:
    """Arms are compared by name, not by their place in the list."""
    return {
        f"arms.{arm['name']}": {key: value for key, value in arm.items() if key != "name"}
        for arm in definition["arms"]
    }


def _differences(old: dict[str, Any], new: dict[str, Any], path: str = "") -> Iterator[Change]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(before, after, f"{path}{key}.")
        elif before != after:
            yield Change(path + key, before, after)


def _print(plan: Plan, dry_run: bool) -> None:
    action = _PLANNED.get(plan.action, plan.action) if dry_run else plan.action
    click.echo(printable(f"{plan.name}: {action}"))
    for change in plan.changes[:_CHANGES_SHOWN]:
        if change.old is None:
            line, colour = f"+ {change.path} {_brief(change.new)}", "green"
        elif change.new is None:
            line, colour = f"- {change.path} {_brief(change.old)}", "red"
        else:
            line, colour = f"~ {change.path} {_brief(change.old)} -> {_brief(change.new)}", "yellow"
        click.secho(f"  {printable(line).rstrip()}", fg=colour)
    if len(plan.changes) > _CHANGES_SHOWN:
        click.echo(f"  and {len(plan.changes) - _CHANGES_SHOWN} more, which --json lists")
    for sentence in plan.lost:
        click.secho(f"  ! {printable(sentence)}", fg="red", bold=True)


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if item is not None and item is not False}
    text = "" if value == {} else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 100 else f"{text[:97]}..."
