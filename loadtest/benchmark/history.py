"""Fills experiments with decisions and their rewards, for the jobs that read them."""

import random

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.shapes import Shape
from loadtest.benchmark.system import MeasuredSystem

_BATCH = 1000


def fill(system: MeasuredSystem, shape: Shape, decisions: int) -> None:
    """Spreads this many decisions evenly over the shape's experiments."""
    rng, rates, names = random.Random(1), shape.rates, shape.experiment_names
    for start in range(0, decisions, _BATCH):
        choices = [
            {"experiment": names[number * len(names) // decisions]}
            for number in range(start, min(start + _BATCH, decisions))
        ]
        made = system.call("POST", "/choose/batch", {"requests": choices}).json()["results"]
        if failed := [result for result in made if not result.get("decision_id")]:
            raise BenchmarkError(f"filling {shape.name}: {failed[0]}")
        rewards = [
            {"decision_id": each["decision_id"], "reward": int(rng.random() < rates[each["arm"]])}
            for each in made
        ]
        taken = system.call("POST", "/feedback/batch", {"requests": rewards}).json()["results"]
        if failed := [result for result in taken if result.get("status") != "applied"]:
            raise BenchmarkError(f"filling {shape.name}: {failed[0]}")
