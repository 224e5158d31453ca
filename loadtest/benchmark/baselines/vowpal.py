"""Vowpal Wabbit's contextual bandit, in memory."""

import random

from vowpalwabbit import Workspace

from loadtest.benchmark.baselines.in_memory import Learn, serve


class ContextualBandit:
    """A `Bandit` on `--cb_explore`, its fastest form: fixed arms, and one line an example."""

    def __init__(self, arms: list[str]) -> None:
        self._arms = arms
        self._workspace = Workspace(f"--cb_explore {len(arms)} --quiet")

    def choose(self, context: dict[str, float]) -> tuple[str, Learn]:
        features = "| " + " ".join(f"{name}:{value}" for name, value in context.items())
        shares = self._workspace.predict(features)
        [index] = random.choices(range(len(shares)), shares)

        def learn(reward: float) -> None:
            self._workspace.learn(f"{index + 1}:{-reward}:{shares[index]} {features}")

        return self._arms[index], learn


app = serve(ContextualBandit)
