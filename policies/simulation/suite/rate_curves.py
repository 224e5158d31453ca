"""Families of rates over time. Each run draws its own member, so a policy cannot fit one instance.

Time is the share of the run that has passed, so that every family can be played at any length.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from policies.core.problem import Floats

RateCurve = Callable[[float], Floats]
"""The (R, K) means at each time."""
Family = Callable[[Generator, tuple[int, int]], RateCurve]

CLICK_RATES = (0.01, 0.05)


def steady(low: float, high: float) -> Family:
    def family(rng: Generator, shape: tuple[int, int]) -> RateCurve:
        rates = rng.uniform(low, high, shape)
        return lambda time: rates

    return family


def switching(low: float, high: float, changes: int) -> Family:
    """At random times the leader trades rates with another arm."""

    def family(rng: Generator, shape: tuple[int, int]) -> RateCurve:
        runs, arms = shape
        run = np.arange(runs)
        phases = [rng.uniform(low, high, shape)]
        for _ in range(changes):
            rates = phases[-1].copy()
            leader = rates.argmax(axis=1)
            other = (leader + rng.integers(1, arms, runs)) % arms
            rates[run, leader], rates[run, other] = rates[run, other], rates[run, leader]
            phases.append(rates)
        times, stacked = rng.uniform(0.2, 0.8, (changes, runs)), np.array(phases)
        return lambda time: stacked[(times < time).sum(axis=0), run]

    return family


def drifting(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Each rate swings slowly about a centre of its own."""
    centre, swing = rng.uniform(0.02, 0.04, shape), rng.uniform(0.005, 0.015, shape)
    period, phase = rng.uniform(0.7, 2.0, shape), rng.random(shape)
    return lambda time: centre + swing * np.sin(2 * np.pi * (time / period + phase))


def tiring(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Every arm's rate decays, each with its own half-life."""
    fresh, half_life = rng.uniform(0.02, 0.08, shape), 0.15 * 20 ** rng.random(shape)
    return lambda time: fresh * 0.5 ** (time / half_life)


def with_trend(base: Family) -> Family:
    """A daily cycle multiplies all rates alike, 3 to 10 times in a run."""

    def family(rng: Generator, shape: tuple[int, int]) -> RateCurve:
        curve, each = base(rng, shape), (shape[0], 1)
        days, height = rng.uniform(3, 10, each), rng.uniform(0.3, 0.7, each)
        phase = rng.random(each)
        return lambda time: curve(time) * (1 + height * np.sin(2 * np.pi * (days * time + phase)))

    return family


def adversarial(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """One arm is always best, but all jump between low and high in ever longer phases.

    So an arm's past mean says more about when it was played than about the arm.
    """
    runs, arms = shape
    edge = rng.uniform(0.05, 0.15, (runs, 1)) * rng.permuted(np.eye(arms)[[0] * runs], axis=1)
    offset = rng.uniform(0, 2, (runs, 1))
    return lambda time: edge + np.where((np.log(time) / np.log(1.6) + offset) % 2 < 1, 0.1, 0.75)


def long_tailed(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Most items are poor, and a few are many times better."""
    rates = np.minimum(0.01 * rng.lognormal(0, 0.8, shape), 0.5)
    return lambda time: rates


def one_good_arm(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """All arms are alike but one, which is the worst case for pooling them."""
    luck = rng.random(shape)
    rates = np.where(luck == luck.max(axis=1, keepdims=True), 0.03, 0.02)
    return lambda time: rates


def sleeper(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """The worst arm becomes the best, while the leader's rate shows no change."""
    rates, wakes = rng.uniform(*CLICK_RATES, shape), rng.uniform(0.2, 0.5, (shape[0], 1))
    worst = rates == rates.min(axis=1, keepdims=True)
    return lambda time: np.where(worst & (time > wakes), 0.07, rates)


def smooth_demand(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Logistic, exponential or straight, along evenly spaced prices."""
    each, place = (shape[0], 1), np.linspace(0, 1, shape[1])
    curves = [
        1 / (1 + np.exp((place - rng.uniform(0.2, 0.8, each)) / rng.uniform(0.08, 0.25, each))),
        np.exp(-place * rng.uniform(1.2, 4, each)),
        np.maximum(1 - place * rng.uniform(0.7, 1.3, each), 0.0),
    ]
    rates = rng.uniform(0.05, 0.2, each) * np.choose(rng.integers(3, size=each), curves)
    return lambda time: rates


def stepped_demand(rng: Generator, shape: tuple[int, int]) -> RateCurve:
    """Three kinds of customer, each of whom buys up to a price and never above it."""
    limits, shares = rng.random((3, shape[0], 1)), rng.uniform(0.01, 0.06, (3, shape[0], 1))
    rates = (shares * (np.linspace(0, 1, shape[1]) <= limits)).sum(axis=0)
    return lambda time: rates
