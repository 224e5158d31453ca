"""Hand-made traffic for the estimators."""

from dataclasses import replace

import numpy as np

from policies.estimators.period_sums import PeriodSums
from policies.estimators.settings import ReportSettings
from policies.learning.events import Changes


def decisions(arm, reward=np.nan, start=0, **given):
    """Decisions that start to count, with their rewards unless those are NaN."""
    count = len(arm)
    fields = {
        "number": start + np.arange(count),
        "time": start + np.arange(float(count)),
        "arm": arm,
        "probability": 0.5,
        "least": 0.01,
        "restricted": False,
        "held_out": False,
        "position": 0,
        "margin": 1.0,
        "default": 0.0,
        "counted": 1.0,
        "before": np.nan,
        "after": np.asarray(reward, dtype=float),
    }
    return Changes(**{k: np.broadcast_to(v, count) for k, v in (fields | given).items()})


def take(changes, rows):
    return Changes(**{name: values[rows] for name, values in vars(changes).items()})


def answers(changes, reward, before=np.nan):
    zeros = np.zeros(len(changes.arm))
    return replace(changes, counted=zeros, before=zeros + before, after=zeros + reward)


def clicks(rng, shares, rates, count, **given):
    """Traffic from (K,) or (count, K) shares and rates."""
    shape = (count, np.shape(shares)[-1])
    shares, rates = np.broadcast_to(shares, shape), np.broadcast_to(rates, shape)
    arm = (shares.cumsum(axis=1)[:, :-1] <= rng.random((count, 1))).sum(axis=1)
    played = np.arange(count), arm
    drawn = {"probability": shares[played], "least": shares.min(axis=1)}
    return decisions(arm, rng.random(count) < rates[played], **drawn | given)


def sums_of(arms, *batches):
    sums = PeriodSums(arms)
    for changes in batches:
        sums.add(changes)
    return sums


def report_of(sums, matured=1.0, **given):
    return sums.report(*as_of_now(sums, matured, **given))


def as_of_now(sums, matured=1.0, **given):
    """The settings and the maturity that a report takes."""
    arms = len(sums.arrays()["recent"])
    usual = {
        "low": 0.0,
        "high": 1.0,
        "minimize": False,
        "available": np.ones(arms, dtype=bool),
        "margins": None,
        "control": None,
        "holdout": 0.0,
    }
    usual["listed"] = (usual | given)["available"]
    return ReportSettings(**usual | given), lambda first, last: np.full((len(first), arms), matured)


def covers(interval, truth):
    return interval[0] - 1e-9 <= truth <= interval[1] + 1e-9
