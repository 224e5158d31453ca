"""The least FastAPI that serves a bandit library: no keys, no metrics and nothing stored."""

import itertools
from collections.abc import Callable
from typing import Protocol

from fastapi import FastAPI

from loadtest.benchmark.baselines import models

Learn = Callable[[float], None]


class Bandit(Protocol):
    """A library's policy for one experiment."""

    def choose(self, context: dict[str, float]) -> tuple[str, Learn]:
        """An arm, and what to call with its reward."""


class ContextualChoice(models.Choice):
    """The body of /choose, with a context."""

    context: dict[str, float] | None = None


def serve(make: Callable[[list[str]], Bandit]) -> FastAPI:
    app = FastAPI()
    experiments: dict[str, tuple[Bandit, models.Stats]] = {}
    waiting: dict[str, tuple[Learn, models.ArmStats]] = {}
    numbers = itertools.count()

    @app.post("/choose")
    async def choose(choice: ContextualChoice) -> models.Decision:
        bandit, stats = experiments[choice.experiment]
        arm, learn = bandit.choose(choice.context or {})
        decision_id = str(next(numbers))
        waiting[decision_id] = learn, stats.arms[arm]
        stats.arms[arm].decisions += 1
        return models.Decision(decision_id=decision_id, arm=arm)

    @app.post("/feedback")
    async def feedback(outcome: models.Feedback) -> models.Receipt:
        if outcome.decision_id not in waiting:
            return models.Receipt(status="duplicate")
        learn, counts = waiting.pop(outcome.decision_id)
        learn(outcome.reward)
        counts.observations += 1
        counts.reward_sum += outcome.reward
        return models.Receipt(status="applied")

    @app.put("/experiments/{name}")
    async def create(name: str, definition: models.Definition) -> None:
        stats = models.Stats(arms={arm: models.ArmStats() for arm in definition.arms})
        experiments[name] = make(definition.arms), stats

    @app.get("/experiments/{name}/stats")
    async def read_stats(name: str) -> models.Stats:
        return experiments[name][1]

    return app
