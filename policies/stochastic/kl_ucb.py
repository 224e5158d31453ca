import numpy as np

from policies.core.problem import Floats, Problem
from policies.stochastic.index import Index, IndexPolicy

_EDGE = 1e-12
_NEWTON_STEPS = 5


class KlUcb(IndexPolicy):
    """Play the highest q with n KL(mean, q) <= ln t.

    It assumes fixed arms with rewards inside the range. Its regret is asymptotically optimal for
    0/1 rewards, and far below that of `ucb` at low click rates. For amounts that use little of
    their range, choose `thompson`. Like `ucb` it is deterministic.

    From Garivier and Cappe (2011).

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(KlUcb(), {"a": [1, 0] * 50, "b": [0, 1, 0, 0]})
    {'a': 0.0, 'b': 1.0}
    """

    name = "kl_ucb"

    def index(self, problem: Problem, means: Floats, rounds: Floats) -> Index:
        # On an arm that sells at a loss, the hopeful case is that it does not sell.
        slope = problem.slopes
        floor = problem.value(np.where(slope < 0, 1.0, 0.0))
        reach = np.maximum(np.abs(slope), _EDGE)
        rates = np.where(slope < 0, 1 - means, means).clip(_EDGE, 1 - _EDGE)
        confidence = np.log(rounds)
        entropy = _cross_entropy(rates, rates)

        def pulls_at(level: Floats) -> Floats:
            bound = (level - floor) / reach
            divergence = _cross_entropy(rates, bound.clip(_EDGE, 1 - _EDGE)) - entropy
            pulls = np.where(bound > rates, confidence / np.maximum(divergence, 1e-100), np.inf)
            return np.where(bound < 1, pulls, 0.0)

        return Index(
            lambda pulls: floor + reach * _upper_bound(rates, entropy, confidence / pulls), pulls_at
        )


def _cross_entropy(rate: Floats, bound: Floats) -> Floats:
    return -rate * np.log(bound) - (1 - rate) * np.log1p(-bound)


def _upper_bound(rate: Floats, entropy: Floats, divergence: Floats) -> Floats:
    """Newton's method from above on y = -ln(1 - q), in which KL is convex and soon linear."""
    target = divergence + entropy
    # KL(p, q) is at least (q - p)^2 / 2v, if v is q or else the most of x (1 - x) above p.
    spread = np.sqrt(divergence * (divergence + 2 * rate)) + divergence
    variance = 0.25 - np.maximum(rate - 0.5, 0.0) ** 2
    start = rate + np.minimum(spread, np.sqrt(2 * divergence * variance))
    y: Floats = np.minimum(target / (1 - rate), -np.log1p(-np.minimum(start, 1 - 1e-16)))
    for _ in range(_NEWTON_STEPS):
        bound = -np.expm1(-y)
        excess = (1 - rate) * y - rate * np.log(bound) - target
        y -= np.maximum(excess, 0.0) * bound / np.maximum(bound - rate, _EDGE)
    return -np.expm1(-y)
