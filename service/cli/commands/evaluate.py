import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time
from typing import Any

import click

from service.cli import exits
from service.cli.arguments import (
    Moment,
    column_option,
    first_position_option,
    json_option,
    pending_option,
)
from service.cli.files import FILE, reading, table_options
from service.cli.output import plural, print_json, print_table, printable, progress_bar
from service.cli.policy_specs import PolicySpec, PolicyType
from service.cli.remote import Remote, experiment_path, remote_options, warn_of_gone
from service.files.tables.cells import AmbiguousError, Conventions
from service.files.tables.names import KnownNames
from service.files.tables.table import TableReader
from service.files.tables.text import FileError

_ARMS_BY_DEFAULT = 10
_FILE_ENDINGS = (
    *(".csv", ".tsv", ".jsonl", ".ndjson", ".gz"),
    *(".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".zip"),
)
_ESTIMATORS = {"doubly_robust": "doubly robust", "self_normalised": "self-normalised", "ips": "IPS"}
_CAUTIONS = {
    "thin": "few logged decisions match it, so take the intervals as rough",
    "partial": "the log covers only {covered:.0%} of its choices, so weighting would be biased. "
    "The rest is from a model, which assumes that arms pay there as they did elsewhere",
    "none": "the log cannot answer: it hardly ever made the same choices. "
    "Log with `explore` above 0",
}


@click.command()
@click.argument("source", metavar="EXPERIMENT|FILE")
@click.option("--arm", "arms", multiple=True, help="Always serving this arm.")
@click.option("--split", "splits", multiple=True, help="A fixed split, like red=0.9,green=0.1.")
@click.option("--uniform", is_flag=True, help="An even split.")
@click.option("--policy", "specs", type=PolicyType(), multiple=True, help="Like exp3:gamma=0.1.")
@click.option("--since", type=Moment(), help="Experiments: a time, or 24h for a day ago.")
@click.option("--until", type=Moment(), help="Experiments: a time, or 1h for an hour ago.")
@column_option("Files: read a field from a column of another name, like reward=click.")
@click.option("--category", "categories", multiple=True, help="Files: a context column of labels.")
@click.option("--number", "numbers", multiple=True, help="Files: a context column of numbers.")
@click.option("--minimize", is_flag=True, help="Files: the rewards are costs.")
@click.option("--default", type=float, help="What a missing reward counts as.")
@pending_option
@click.option(
    "--position",
    "only_position",
    type=click.IntRange(1),
    help="Use only this slot of slates, from 1.",
)
@first_position_option
@click.option("--seed", type=click.IntRange(0), default=0, help="For replayed policies.")
@table_options
@json_option
@remote_options
def command(
    source: str,
    arms: Sequence[str],
    splits: tuple[str, ...],
    uniform: bool,
    specs: tuple[PolicySpec, ...],
    since: str | None,
    until: str | None,
    seed: int,
    conventions: Conventions,
    as_json: bool,
    remote: Remote,
    **log_options: Any,
) -> None:
    """Estimate from a log what an arm, a split or a policy would have earned.

    The log is an experiment's, or a CSV or JSON Lines file ("-" is standard input) with the
    columns arm, reward and probability. With nothing to evaluate named, it takes an even split
    and the ten arms served most.
    """
    from service.files.evaluation import estimates, most_served, target_of
    from service.files.evaluation_log import FIELDS, NOT_FOR_CATALOGUES, EvaluationOptions, read_log

    options = EvaluationOptions(needs_default=True, **log_options)
    if unknown := options.renamed.keys() - set(FIELDS):
        raise click.UsageError(f"--column takes {', '.join(FIELDS)}; not {min(unknown)!r}")
    if not math.isfinite(options.default or 0):
        raise click.UsageError("--default should be a finite number")
    if _is_file(source):
        if since or until:
            raise click.UsageError("--since and --until are for experiments, not files")
        FILE.convert(source, None, None)
        opened = reading(source, options.required, conventions)
    else:
        definition = remote.call("GET", experiment_path(source))
        if "items" in definition:
            raise exits.RefusedError(f"{source!r}: {NOT_FOR_CATALOGUES}.")
        options = options.for_experiment(definition, time())
        opened = _downloaded(remote, source, options.required, since=since, until=until)
    with opened as rows:
        log, notes = read_log(rows, options)

    if not (arms or splits or uniform or specs):
        uniform, arms = True, most_served(log, _ARMS_BY_DEFAULT)
    known = KnownNames(log.problem.names, loose=conventions.names != "exact")
    wanted = {"uniform": dict.fromkeys(log.problem.names, 1.0)} if uniform else {}
    wanted |= {f"arm {arm}": {_arm(known, arm): 1.0} for arm in arms}
    wanted |= {f"split {split}": _shares(known, split) for split in splits}
    targets = {name: target_of(log, shares, seed) for name, shares in wanted.items()}
    for spec in specs:
        try:
            targets[f"policy {spec.label}"] = target_of(log, spec.build(), seed)
        except ValueError as error:
            raise exits.RefusedError(f"Cannot replay {spec.label}: {error}.") from None
    with progress_bar("Evaluating") as advance:
        result = {"decisions": len(log.arm), "notes": notes} | estimates(log, targets, advance)
    (print_json if as_json else _print)(result)


def _is_file(source: str) -> bool:
    has_ending = source.lower().endswith(_FILE_ENDINGS)
    return source == "-" or has_ending or (os.path.exists(source) and not os.path.isdir(source))


@contextmanager
def _downloaded(
    remote: Remote, name: str, required: Sequence[str], **span: str | None
) -> Iterator[TableReader]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "log")
        decisions = experiment_path(name, "decisions")
        with remote.stream("GET", decisions, **span) as log, path.open("wb") as file:
            warn_of_gone(log)
            file.writelines(log.iter_bytes())
        if not path.stat().st_size:
            raise exits.RefusedError(f"The log of {name!r} has no decisions in that time.")
        try:
            with reading(str(path), required, Conventions()) as rows:
                yield rows
        except FileError as error:
            message = str(error).replace(str(path), f"The log of {name!r}")
            raise exits.RefusedError(message) from None


def _arm(known: KnownNames, text: str) -> str:
    try:
        if (arm := known.find(text)) is not None:
            return arm
    except AmbiguousError as error:
        raise exits.RefusedError(f"The arm {text!r} {error}.") from None
    near = known.suggestion(text)
    raise exits.RefusedError(f"The log has no arm {text!r}{near}, so it says nothing of it.")


def _shares(known: KnownNames, split: str) -> dict[str, float]:
    try:
        parts = [part.rpartition("=") for part in split.split(",")]
        shares = {name.strip(): float(share) for name, _, share in parts}
    except ValueError:
        shares = {}
    total = sum(shares.values())
    if len(shares) != len(parts) or min(shares.values()) < 0 or not 0 < total < 1e300:
        raise click.BadParameter(f"{split!r} should be like red=9,green=1", param_hint="--split")
    named = {_arm(known, name): share for name, share in shares.items()}
    if len(named) < len(shares):
        raise click.BadParameter(f"{split!r} names an arm twice", param_hint="--split")
    return named


def _print(result: dict[str, Any]) -> None:
    def cell(estimate: dict[str, Any] | None) -> str:
        if estimate is None:
            return "-"
        return "{:.4g} [{:.3g}, {:.3g}]".format(estimate["value"], *estimate["interval"])

    click.echo(f"{plural(result['decisions'], 'decision')} earned {cell(result['logged'])} each.")
    for note, count in result["notes"].items():
        click.echo(f"{plural(count, 'row')} {note}")
    rows = [
        (
            found["target"],
            found["support"],
            *(cell(found[name]) for name in _ESTIMATORS),
            f"{found['effective_sample_size']:,.0f}",
        )
        for found in result["targets"]
    ]
    print_table(["target", "support", *_ESTIMATORS.values(), "effective size"], rows, names=2)
    for found in result["targets"]:
        name = printable(found["target"])
        if caution := _CAUTIONS.get(found["support"]):
            click.echo(f"{name}: {caution.format(covered=found['mean_weight'])}.")
        if "replayed_decisions" in found:
            replayed = plural(found["replayed_decisions"], "decision")
            click.echo(f"{name}: this is over its first {replayed}.")
