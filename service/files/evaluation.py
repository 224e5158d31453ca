"""Estimates from a log what some splits and policies would have earned."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from policies.core.base import Policy
from policies.estimators.offpolicy.evaluation import evaluate, logged_value
from policies.estimators.offpolicy.log import Log
from policies.estimators.offpolicy.targets import Replay, Target, fixed_split


def most_served(log: Log, count: int) -> list[str]:
    return [log.problem.names[arm] for arm, _ in Counter(log.arm.tolist()).most_common(count)]


def target_of(log: Log, wanted: Mapping[str, float] | Policy, seed: int) -> Target:
    """From shares by arm, or from a policy. Raises ValueError if it cannot be replayed."""
    if isinstance(wanted, Policy):
        return Replay(log, wanted, np.random.default_rng(seed))
    return fixed_split(log, np.array([wanted.get(name, 0.0) for name in log.problem.names]))


def estimates(
    log: Log, targets: Mapping[str, Target], progress: Callable[[float], None]
) -> dict[str, Any]:
    """What the log earned, and what each named target would have."""
    found = evaluate(log, list(targets.values()), progress)
    return {
        "logged": asdict(logged_value(log)),
        "targets": [
            {"target": name, **asdict(evaluation)}
            | ({"replayed_decisions": target.decisions} if isinstance(target, Replay) else {})
            for (name, target), evaluation in zip(targets.items(), found, strict=True)
        ],
    }
