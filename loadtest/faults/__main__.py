"""The fault suite's command line."""

import gc
from random import Random
from statistics import median

import click

from loadtest.faults import audit
from loadtest.faults.deployment import REDIS_KINDS, deployed
from loadtest.faults.run import Effect, Outcome, run, schedule
from loadtest.faults.scenarios import FAULTS
from loadtest.printing import machine, print_table, progress
from loadtest.programs import MissingProgram, find_program

_COUNT = click.IntRange(min=1)
_CASES_SHOWN = 3
_COUNTS = {
    "decisions": "decisions found in the log as they were served",
    "rewards": "acknowledged rewards of those",
    "voided": "decisions voided, their callers having got a fallback",
    "stray": "decisions stored by a worker that ended before it answered",
    "repeated": "sticky decisions not voided, though their first two callers got a fallback",
    "dropped": "decisions lost in a failover before any reward was acknowledged",
    "erased": "decisions erased by a reset or a flush",
}


@click.command(context_settings={"show_default": True})
@click.argument("kinds", nargs=-1, type=click.Choice(REDIS_KINDS))
@click.option("--faults", type=_COUNT, help="For each kind of Redis; by default each fault once.")
@click.option("--only", multiple=True, type=click.Choice(list(FAULTS)), help="May be repeated.")
@click.option("--rate", type=_COUNT, default=2_000, help="Choices a second, at most.")
@click.option("--workers", type=_COUNT, default=1, help="Of each of the two replicas.")
@click.option(
    "--wait-replicas",
    type=click.IntRange(min=0),
    help="For the service; with 0, failovers lose rewards.",
)
@click.option("--server", default="redis-server", help="Such as redis-8 or valkey-server.")
@click.option("--seed", default=1, help="Fixes the faults and their order, but not their timing.")
def main(
    kinds: tuple[str, ...],
    faults: int | None,
    only: tuple[str, ...],
    rate: int,
    workers: int,
    wait_replicas: int | None,
    server: str,
    seed: int,
) -> None:
    """Break a service of its own under load, and check that it counted each reward once."""
    outcome, settings = Outcome(), {"workers": workers}
    if wait_replicas is not None:
        settings["wait_replicas"] = wait_replicas
    try:
        for kind in kinds or REDIS_KINDS:
            rng = Random(f"{seed} {kind}")
            if names := schedule(kind, faults, rng, only):
                progress(f"{kind}:")
                with deployed(kind, find_program(server), **settings) as system:
                    run(system, names, rng, rate, outcome)
    except (MissingProgram, TimeoutError) as error:
        raise click.ClickException(str(error)) from None
    if not outcome.effects:
        raise click.UsageError("none of these faults can be done to that kind of Redis")
    click.echo(machine(find_program(server)))
    _report(outcome)
    raise SystemExit(bool(outcome.violations))


def _report(outcome: Outcome) -> None:
    headings = ["fault", "times", "fallbacks", "503s", "hang-ups"]
    headings += ["median fallback, ms", "slowest fallback, ms", "slowest recovery, s"]
    effects = [_row(name, outcome.effects[name]) for name in FAULTS if name in outcome.effects]
    cases = {kind: [c for k, c in outcome.violations if k == kind] for kind in audit.KINDS}
    totals = {"faults": sum(effect.times for effect in outcome.effects.values())}
    totals |= {text: outcome.counts[name] for name, text in _COUNTS.items()}
    totals |= {kind: len(found) for kind, found in cases.items()}
    print_table(headings, effects)
    print_table(["", "count"], [[text, f"{count:,}"] for text, count in totals.items()])
    for kind, found in cases.items():
        for case in found[:_CASES_SHOWN]:
            click.echo(f"{kind}: {case}")


def _row(name: str, effect: Effect) -> list[str]:
    waits = effect.fallback_seconds
    return [
        *(name, str(effect.times)),
        *(f"{effect.seen[what]:,}" for what in ("fallbacks", "refusals", "hang-ups")),
        *(f"{1000 * pick(waits):.0f}" if waits else "" for pick in (median, max)),
        f"{effect.slowest_recovery:.1f}",
    ]


if __name__ == "__main__":
    # Collecting with so many records would pause the callers, and be timed as the service's delay.
    gc.disable()
    main()
