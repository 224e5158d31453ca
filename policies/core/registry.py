"""Every policy by name. Adding one is its module and a line here."""

from policies import auto
from policies.adversarial import exp3, hedge, tsallis_inf
from policies.contextual import ridge
from policies.core.base import Policy
from policies.stochastic import (
    correlated,
    epsilon_greedy,
    explore_then_commit,
    kl_ucb,
    thompson,
    ucb,
    uniform,
)

POLICIES: dict[str, type[Policy]] = {
    policy.name: policy
    for policy in (
        auto.Auto,
        uniform.Uniform,
        epsilon_greedy.EpsilonGreedy,
        explore_then_commit.Etc,
        explore_then_commit.EtcDoubling,
        ucb.Ucb,
        kl_ucb.KlUcb,
        thompson.Thompson,
        hedge.WeightedMajority,
        hedge.Hedge,
        exp3.Exp3,
        exp3.Exp3Ix,
        tsallis_inf.TsallisInf,
        correlated.CorrelatedUcb,
        correlated.CorrelatedThompson,
        ridge.LinUCB,
        ridge.LinTS,
    )
}


def policy_named(name: str) -> type[Policy]:
    """Names ignore letter case, `-` and `_`."""
    for known, policy in POLICIES.items():
        if _plain(known) == _plain(name):
            return policy
    raise ValueError(f"there is no policy {name!r}; choose from {', '.join(POLICIES)}")


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").strip()
