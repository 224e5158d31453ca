"""Tries a policy on a few rewards that are written out by hand, as the policies' examples do."""

from collections.abc import Mapping, Sequence

import numpy as np

from policies.core.base import Policy
from policies.core.problem import Contexts, Observations, Problem, Progress, Query
from policies.learning.learner import Learner


def probabilities_after(
    policy: Policy,
    rewards: Mapping[str, Sequence[float]],
    contexts: Sequence[float] = (),
    context: float = np.nan,
) -> dict[str, float]:
    """Each arm's probability in the next decision, to two decimals, after it earned `rewards`.

    With `contexts`, each arm earned its i-th reward when one numeric feature was `contexts[i]`,
    and that feature is now `context`.
    """
    problem = Problem(len(rewards), names=tuple(rewards), numbers=int(bool(contexts)))
    learner, earned = Learner(policy, problem), list(rewards.values())
    if policy.needs_full_feedback:
        rounds = np.array(earned, dtype=np.float64).T
        learner.learn(Observations.of(np.zeros(len(rounds), np.int64), rounds[:, 0]), rounds)
    else:
        arm = np.arange(problem.arms).repeat([len(each) for each in earned])
        past = _contexts(list(contexts) * problem.arms) if contexts else None
        if past:
            learner.observe_contexts(past)
        learner.warm_start(Observations.of(arm, np.concatenate(earned, dtype=float), contexts=past))
    progress = Progress(0, np.zeros((1, problem.arms)))
    strategy = policy.strategy(problem, learner.state, progress, np.random.default_rng(0))
    now = _contexts([context]) if contexts else None
    shares = strategy.probabilities(Query(np.ones((1, problem.arms), np.bool_), contexts=now))
    return dict(zip(rewards, shares[0].round(2).tolist(), strict=True))


def _contexts(values: list[float]) -> Contexts:
    return Contexts(np.array(values, np.float64)[:, None], np.zeros((len(values), 0), np.int64))
