"""Plays a table of outcomes through a running service, with full feedback."""

import secrets
from collections.abc import Callable
from typing import Any

from loadtest.traffic.jobs.base import Call
from policies.core.base import Policy
from policies.simulation.comparison import bound_of
from policies.simulation.simulator import expected_regret
from policies.simulation.worlds.tables import Recorded


def play_recorded(
    world: Recorded, policy: Policy, call: Call, keep: bool, progress: Callable[[float], None]
) -> dict[str, Any]:
    """The regret in a new experiment, which is deleted afterwards unless `keep` is set."""
    problem, name = world.problem, f"simulate-{secrets.token_hex(4)}"
    goal = "minimize" if problem.minimize else "maximize"
    reward = {"min": problem.low, "max": problem.high, "goal": goal}
    path = f"/experiments/{name}"
    call("PUT", path, {"arms": problem.names, "policy": policy_json(policy), "reward": reward})
    try:
        for played, outcomes in enumerate(world.outcomes, 1):
            decision = call("POST", "/choose", {"experiment": name})
            rewards = dict(zip(problem.names, outcomes.tolist(), strict=True))
            call("POST", "/feedback", {"decision_id": decision["decision_id"], "rewards": rewards})
            progress(played / len(world.outcomes))
        stats = call("GET", f"{path}/stats")
    finally:
        if not keep:
            call("DELETE", path)
    exact = policy.needs_full_feedback
    return {
        "experiment": name if keep else None,
        "rounds": stats["observations"],
        "best_arm": problem.names[world.rewards.sum(axis=0).argmax()],
        "regret": stats["regret"]["value"],
        "expected_regret": expected_regret(policy, world.rewards) * world.unit if exact else None,
        "bound": bound_of(policy, world, len(world.outcomes)),
    }


def policy_json(policy: Policy) -> dict[str, Any]:
    """The policy as a definition gives it."""
    return {"name": policy.name} | policy.model_dump(mode="json", exclude_defaults=True)
