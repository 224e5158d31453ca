"""The reward model of the doubly robust estimator."""

from math import isqrt

import numpy as np

from policies.core.problem import Floats, Ints
from policies.estimators.offpolicy.log import Log

_PENALTIES = np.array([10.0, 1.0, 100.0, 1000.0])
_MOST_FEATURES = 64
_MOST_CELLS = 4_000_000
_REFIT_GROWTH = 1.2


class RewardModel:
    """Ridge regression on the context: one fit for all arms, and each arm's departure from it.

    A decision is predicted from earlier ones only, so the estimator stays unbiased even when the
    log's policy was learning. The penalty is the one that has predicted best so far.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        room = min(_MOST_FEATURES, isqrt(_MOST_CELLS // log.problem.arms)) - 1
        self._numbers, self._column, self._value = _features_of(log, room)
        arms, width = log.problem.arms, 1 + self._numbers.shape[1] + len(self._column)
        self._grams, self._moments = np.zeros((arms, width, width)), np.zeros((arms, width, 1))
        self._weights = np.zeros((len(_PENALTIES), arms, width))
        self._losses = np.zeros(len(_PENALTIES))
        self._fitted = 0

    def predict(self, rows: slice) -> Floats:
        """(rows, K), or (1, K) without context. Ask for the rows in order."""
        if rows.start > self._fitted * _REFIT_GROWTH:
            self._fit(rows.start)
        guess: Floats = self._weights[self._losses.argmin()].T
        if self._log.contexts:
            guess = self._features(np.arange(rows.start, rows.stop)) @ guess
        return guess.clip(*self._log.bounds)

    def _features(self, rows: Ints) -> Floats:
        parts = [np.ones((len(rows), 1)), self._numbers[rows]]
        if self._log.contexts:
            parts.append(self._log.contexts.categories[rows][:, self._column] == self._value)
        return np.hstack(parts)

    def _fit(self, until: int) -> None:
        log = self._log
        rows = self._fitted + np.argsort(log.arm[self._fitted : until], kind="stable")
        arms, firsts = np.unique(log.arm[rows], return_index=True)
        for arm, own in zip(arms, np.split(rows, firsts[1:]), strict=True):
            features, earned = self._features(own), log.earned[own, None]
            self._losses += np.square(features @ self._weights[:, arm].T - earned).sum(axis=0)
            self._grams[arm] += features.T @ features
            self._moments[arm] += features.T @ earned
        self._fitted = until
        identity = np.eye(self._grams.shape[1])
        for weights, penalty in zip(self._weights, _PENALTIES, strict=True):
            ridge = penalty * identity
            ridge[0, 0] = 0.0
            shared = np.linalg.solve(self._grams.sum(axis=0) + ridge, self._moments.sum(axis=0))
            left = self._moments - self._grams @ shared
            weights[:] = (shared + np.linalg.solve(self._grams + penalty * identity, left))[..., 0]


def _features_of(log: Log, room: int) -> tuple[Floats, Ints, Ints]:
    """Numbers as centred ranks, and the (column, value) of the commonest categories."""
    from scipy.stats import rankdata

    none = np.zeros(0, dtype=np.int64)
    if log.contexts is None:
        return np.zeros((len(log.arm), 0)), none, none
    numbers = log.contexts.numbers[:, :room]
    if numbers.size:
        ranks = rankdata(numbers, axis=0, nan_policy="omit") - 0.5
        numbers = np.nan_to_num(2 * ranks / np.isfinite(numbers).sum(axis=0).clip(1) - 1)
    found = sorted(
        (-count, column, value)
        for column, codes in enumerate(log.contexts.categories.T)
        for value, count in zip(*np.unique(codes, return_counts=True), strict=True)
    )[: room - numbers.shape[1]]
    _, column, value = np.array(found, dtype=np.int64).reshape(-1, 3).T
    return numbers, column, value
