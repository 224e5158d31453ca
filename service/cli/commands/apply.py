import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import click

from service.cli import exits
from service.cli.arguments import json_option
from service.cli.files import FILE, remark
from service.cli.output import print_json, printable, progress_bar
from service.cli.remote import Remote, experiment_path, remote_options
from service.files.definition_changes import FieldChange, changes_between
from service.files.definitions import NamedDefinition, read_definitions

_CHANGES_SHOWN = 40
_PLANNED = {"created": "would create", "updated": "would update", "reset": "would reset"}


@dataclass(frozen=True)
class ApplyPlan:
    """What `apply` does to one experiment. `lost` says what learning that discards."""

    name: str
    action: str
    changes: list[FieldChange]
    lost: list[str]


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
    definitions = read_definitions(files, name, remark)
    plans = []
    with progress_bar("Checking") as show:
        for each in definitions.values():
            plans.append(_plan(remote, each, reset))
            show(len(plans) / len(definitions))
    for index, plan in enumerate(plans):
        if plan.action != "unchanged" and not dry_run:
            path, definition = experiment_path(plan.name), definitions[plan.name].definition
            stored = remote.call("PUT", path, definition, reset=plan.action == "reset")
            # If the call had to be retried, the change was already made and no loss is listed.
            plans[index] = replace(plan, lost=stored.get("lost", plan.lost))
        if not as_json:
            _print(plans[index], dry_run)
    if as_json:
        print_json({"dry_run": dry_run, "experiments": [asdict(plan) for plan in plans]})


def _plan(remote: Remote, named: NamedDefinition, may_reset: bool) -> ApplyPlan:
    path, action = experiment_path(named.name), "updated"
    try:
        try:
            wanted = remote.call("PUT", path, named.definition, dry_run=True)
        except exits.ConflictError as conflict:
            if not may_reset:
                cause = conflict.message.replace("?reset=true", "--reset")
                raise exits.ConflictError(str(named.error(cause))) from None
            wanted = remote.call("PUT", path, named.definition, dry_run=True, reset=True)
            action = "reset"
    except exits.RefusedError as refusal:
        raise named.error(refusal.message) from None
    lost = wanted.pop("lost", [])
    try:
        current = remote.call("GET", path)
    except exits.NotFoundError:
        return ApplyPlan(named.name, "created", changes_between(None, wanted), [])
    if changes := changes_between(current, wanted):
        return ApplyPlan(named.name, action, changes, lost)
    return ApplyPlan(named.name, "unchanged", [], [])


def _print(plan: ApplyPlan, dry_run: bool) -> None:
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
