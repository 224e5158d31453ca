from typing import TYPE_CHECKING

import click

from service.cli.arguments import Decorator, NumberList, float_option, integer_option
from service.cli.commands.simulate.catalogue import catalogue
from service.cli.commands.simulate.compare import compares
from service.cli.commands.simulate.context import context
from service.cli.commands.simulate.recorded import live, table
from service.cli.commands.simulate.studies import published, silence, suite
from service.cli.policy_specs import PolicySpec, PolicyType

if TYPE_CHECKING:
    from policies.simulation.worlds.base import World

_RATES = NumberList(0, 1)
_STOCHASTIC = ("auto", "thompson", "ucb", "epsilon_greedy", "uniform")
_CHANGING = ("auto", "thompson", "thompson:half_life=100", "tsallis_inf")


@click.group(commands=[live, table, context, catalogue, published, silence, suite])
def command() -> None:
    """Compare policies in a simulated world, on the code that serves.

    \b
    manyarms simulate bernoulli --means 0.05,0.04,0.03 -p auto -p ucb:sigma=0.5
    manyarms simulate gaussian -p etc --sweep m=5,25,100,400 --plot etc.png
    """


def _means(default: str, kind: NumberList = _RATES, text: str = "Each arm's rate.") -> Decorator:
    return click.option("--means", type=kind, default=default, show_default=True, help=text)


@command.command()
@_means("0.5,0.45,0.4,0.3")
@compares(*_STOCHASTIC, "kl_ucb")
def bernoulli(means: list[float]) -> "World":
    """Arms that pay 0 or 1 at fixed rates."""
    from policies.simulation.worlds.stochastic import Bernoulli

    return Bernoulli(means)


@command.command()
@_means("0,-0.3", NumberList(), "Each arm's mean.")
@float_option("--sigma", 1.0, least=0, most=1e6, help="The standard deviation of the noise.")
@compares(*_STOCHASTIC[1:], "etc:m=50")
def gaussian(means: list[float], sigma: float) -> "World":
    """Arms that pay their mean plus normal noise."""
    from policies.simulation.worlds.stochastic import Gaussian

    return Gaussian(means, sigma)


@command.command()
@_means("0.7,0.3")
@integer_option("--period", 1000, help="Rounds between switches.")
@compares(*_CHANGING)
def switching(means: list[float], period: int) -> "World":
    """Arms that pass their rates on to the next, all at once."""
    from policies.simulation.worlds.stochastic import Switching

    return Switching(means, period)


@command.command()
@_means("0.7,0.3", text="One for each arm; all swing between the lowest and the highest.")
@integer_option("--period", 1000, help="Rounds in a full swing.")
@compares(*_CHANGING)
def drifting(means: list[float], period: int) -> "World":
    """Rates that rise and fall smoothly, out of step."""
    from policies.simulation.worlds.stochastic import Drifting

    return Drifting(means, period)


@command.command()
@_means("0.6,0.5,0.45,0.4,0.3")
@float_option(
    "--slack", 0.05, least=0, most=1, help="How much looser than the truth the pseudo-rewards are."
)
@compares("ucb", "correlated_ucb", "thompson", "correlated_thompson")
def correlated(means: list[float], slack: float) -> "World":
    """Arms that succeed together, with known pseudo-rewards."""
    from policies.simulation.worlds.stochastic import Correlated

    return Correlated(means, slack)


@command.command()
@_means("0.8,0.7,0.7,0.6,0.6,0.5,0.5,0.5", text="How often each expert is right.")
@compares("hedge", "weighted_majority", "hedge:eta=0.05", "uniform", full_feedback=True)
def experts(means: list[float]) -> "World":
    """Prediction with experts: we see who was right each round."""
    from policies.simulation.worlds.stochastic import Bernoulli

    return Bernoulli(means)


@command.command()
@_means("1,0.6", text="What each arm pays when it is left alone.")
@click.option("--target", type=PolicyType(), default="ucb", show_default=True, help="Its victim.")
@compares("ucb", "exp3", "exp3_ix", "tsallis_inf")
def oblivious(means: list[float], target: PolicySpec) -> "World":
    """An adversary who fixes all rewards beforehand, to defeat one policy."""
    import numpy as np

    from policies.simulation.worlds.adversaries import Oblivious

    return Oblivious(np.array(means), target.build())


@command.command()
@click.option(
    "--prices", type=NumberList(1e-6), default="6,8,10,12", show_default=True, help="Rising."
)
@_means("0.9,0.8,0.7,0.5", text="The share of visitors willing to pay each price.")
@float_option(
    "--loyal", 0.3, least=0, most=1, help="The share of visitors who never go to the competitor."
)
@compares("auto", "ucb", "exp3", "exp3_ix", "tsallis_inf")
def adaptive(prices: list[float], means: list[float], loyal: float) -> "World":
    """A competitor who undercuts our last price. Regret is in money."""
    import numpy as np

    from policies.simulation.worlds.adversaries import Undercutter

    if len(prices) != len(means) or prices != sorted(set(prices)):
        raise click.UsageError("give --prices in rising order, and as many --means")
    return Undercutter(np.array(prices), np.array(means), loyal)
