"""Inverse propensity, self-normalised and doubly robust estimates, and how well they hold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np

from policies.core.problem import Floats
from policies.estimators.intervals import TINY, Z, mean_interval, ratio
from policies.estimators.offpolicy.log import Log
from policies.estimators.offpolicy.model import RewardModel
from policies.estimators.offpolicy.targets import Target

Support = Literal["good", "thin", "partial", "none"]

_FEWEST, _FEW = 10, 100
"""Effective sample sizes below which there is no answer, and only a rough one."""
_MISSING_Z = 3.0
_NEGLIGIBLE = 0.02
_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Estimate:
    """A value per decision, in the caller's units or money, with a 95% interval."""

    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Evaluation:
    """What a target would have earned. An estimate that the log cannot support is None."""

    support: Support
    effective_sample_size: float
    mean_weight: float
    """Near 1 if the log covers the target's choices; otherwise about the share that it covers."""
    ips: Estimate | None = None
    self_normalised: Estimate | None = None
    doubly_robust: Estimate | None = None


def logged_value(log: Log) -> Estimate:
    mean = float(log.earned.mean())
    low, high = _interval(log, len(log.arm), mean, float(np.mean(log.earned**2))).tolist()
    return Estimate(mean, (low, high))


def evaluate(
    log: Log, targets: Sequence[Target], on_progress: Callable[[float], None] = lambda share: None
) -> list[Evaluation]:
    decisions, model = len(log.arm), RewardModel(log)
    predicted = np.zeros(decisions)
    chances, expected = np.zeros((2, len(targets), decisions))
    wanted = np.zeros((len(targets), log.problem.arms))
    for rows in _blocks(decisions, log.problem.arms):
        guess = model.predict(rows)
        predicted[rows] = log.at_logged_arm(rows, guess)
        for index, target in enumerate(targets):
            shares = target(rows)
            chances[index, rows] = log.at_logged_arm(rows, shares)
            expected[index, rows] = (shares * guess).sum(axis=1)
            wanted[index] += shares.mean(axis=0) * (rows.stop - rows.start) / decisions
        on_progress(rows.stop / decisions)
    return [
        _judge(log, chance / log.probability, predicted, value, shares)
        for chance, value, shares in zip(chances, expected, wanted, strict=True)
    ]


def _blocks(decisions: int, arms: int) -> Iterator[slice]:
    """Single decisions at first, then 1% more at a time. A replayed policy learns after each."""
    start = 0
    while start < decisions:
        stop = min(start + 1 + min(start // 100, _BLOCK_CELLS // arms), decisions)
        yield slice(start, stop)
        start = stop


def _judge(
    log: Log, weight: Floats, predicted: Floats, expected: Floats, wanted: Floats
) -> Evaluation:
    """`predicted` is the model's value of the logged arm, `expected` that of the target's choice.

    `wanted` is the (K,) share of the traffic that the target would have given each arm.
    """
    earned, root, covered = log.earned, sqrt(len(weight)), float(weight.mean())
    effective = float(ratio(weight.sum() ** 2, weight @ weight))
    if effective < _FEWEST or wanted[log.by_arm.count == 0].sum() > 0.5:
        return Evaluation("none", effective, covered)
    partial = covered < 1 - max(_NEGLIGIBLE, _MISSING_Z * float(weight.std()) / root)
    unreached = wanted * (log.by_arm.count == 0)
    if partial or log.has_zeros:
        unreached = np.maximum(wanted - np.bincount(log.arm, weight / root**2, len(wanted)), 0)
        unreached *= min(1.0, max(1 - covered, 0.0) / (unreached.sum() + TINY))
    doubt = unreached @ _errors_by_arm(log)
    normalised = float(weight @ earned / weight.sum())
    squared = float(weight @ earned**2 / weight.sum())
    low, high = log.bounds

    def estimate(terms: Floats, variance_left: float = 1.0) -> Estimate:
        # Rare rewards make the usual standard error too small, down to zero if none was seen.
        score = _interval(log, effective / variance_left, normalised, squared)
        error = np.maximum(Z * terms.std(ddof=1) / root, np.abs(score - normalised))
        bounds = terms.mean() + np.append(0.0, (error + doubt) * [-1, 1])
        value, floor, ceiling = bounds.clip(low, high).tolist()
        return Estimate(value, (floor, ceiling))

    spread, residual = weight @ (earned - normalised) ** 2, weight @ (earned - predicted) ** 2
    left = float(np.clip(residual / spread, 0.01, 1.0)) if spread > TINY * squared else 1.0
    robust = estimate(expected + weight * (earned - predicted), left)
    if partial:
        return Evaluation("partial", effective, covered, doubly_robust=robust)
    ips = estimate(weight * earned)
    self_normalised = estimate(normalised + weight * (earned - normalised) / covered)
    support: Support = "good" if effective >= _FEW else "thin"
    return Evaluation(support, effective, covered, ips, self_normalised, robust)


def _errors_by_arm(log: Log) -> Floats:
    """(K, 2): how far below and above the model may be for choices that the log lacks."""
    arms = log.by_arm
    means = np.where(arms.count > 0, ratio(arms.total, arms.count), log.earned.mean())
    return np.abs(mean_interval(arms.count, arms.total, arms.square, *log.bounds) - means[:, None])


def _interval(log: Log, count: float, mean: float, mean_square: float) -> Floats:
    counts, total, square = count * np.array([[1.0], [mean], [mean_square]])
    interval: Floats = mean_interval(counts, total, square, *log.bounds)[0]
    return interval
