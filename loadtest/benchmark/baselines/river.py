"""River's Thompson sampling, in memory."""

from river import bandit, proba

from loadtest.benchmark.baselines.in_memory import Learn, serve


class Thompson:
    """A `Bandit` with a beta posterior for each arm."""

    def __init__(self, arms: list[str]) -> None:
        self._arms = arms
        self._policy = bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=1)

    def choose(self, context: dict[str, float]) -> tuple[str, Learn]:
        arm = str(self._policy.pull(self._arms))
        return arm, lambda reward: self._policy.update(arm, bool(reward))


app = serve(Thompson)
