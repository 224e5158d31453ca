"""`manyarms simulate silence`"""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import product

import click

from service.cli.arguments import integer_option, seed_option
from service.cli.commands.simulate.compare import bandit_policy_for, policies_option
from service.cli.output import json_option, print_json, print_table, progress_bar
from service.cli.policy_specs import PolicySpec

_WINDOW = 0.3
_DELAYS = (0.003, 0.06)
"""The window and the mean delays, as shares of a run."""
_LEARN_EVERY = 250


@click.command()
@policies_option("thompson")
@integer_option("--rounds", 100_000, least=1000, most=10**6)
@integer_option("--runs", 16, least=2, most=1000)
@seed_option
@json_option
def silence(specs: Sequence[PolicySpec], rounds: int, runs: int, seed: int, as_json: bool) -> None:
    """Late feedback: weighing silence by its age, against waiting for the window to close."""
    from policies.simulation.comparison import Setup
    from policies.simulation.delayed import FeedbackTiming
    from policies.simulation.suite.scores import play
    from policies.simulation.suite.trials import MAIN

    trial, setup = MAIN["clicks"], Setup(rounds, runs, seed, _LEARN_EVERY)
    policies = [
        (spec.label, bandit_policy_for(spec, [trial.world], "the suite gives none"))
        for spec in specs
    ]
    cases = list(product(policies, (True, False), _DELAYS))
    results = []
    with progress_bar("Simulating") as show_share:
        for (label, policy), clicks_only, delay in cases:
            reporting = FeedbackTiming(delay * rounds, round(_WINDOW * rounds), clicks_only)
            waiting = play(trial, reporting.waiting_for_the_window(policy), setup)
            weighing = play(trial, reporting.weighing_unanswered(policy), setup)
            results.append((label, reporting, waiting, weighing))
            show_share(len(results) / len(cases))
    if as_json:
        print_json(
            [
                {"policy": label, **asdict(how), "waiting": asdict(old), "weighing": asdict(new)}
                for label, how, old, new in results
            ]
        )
        return
    rows = (
        (
            label,
            "clicks only" if how.clicks_only else "always",
            f"{how.mean_delay:,.0f}",
            *(f"{regret.mean:,.0f} ± {regret.error:,.0f}" for regret in regrets),
        )
        for label, how, *regrets in results
    )
    headings = ["policy", "reports", "mean delay", "waiting for the window", "weighing silence"]
    print_table(headings, rows, names=2)
