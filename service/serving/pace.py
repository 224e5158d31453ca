"""When a policy must look at its state again, and when its last strategy will do.

Learning costs about as much for one new event as for hundreds. A lone caller gets the textbook
algorithm all the same; a busy worker lets a policy run a little behind.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_BUSY_CALLS = 8
_LEARNING_SHARE = 0.08
"""Of a busy worker's time. Within it, policies relearn for every commit."""
_SAVED_SECONDS = 0.02
_UNBROKEN_SECONDS = 0.01
"""Of learning in one turn of the loop. Any longer, and Redis's replies would look overdue."""
_BUSY_EVENTS, _BUSY_SECONDS = 512, 5.0
"""Beyond that share, a strategy may be this far behind, or two events for each arm."""
_SLIGHT_EVENTS, _SLIGHT_SECONDS, _SLIGHT_SHARE = 32, 1.0, 0.01
"""How far a policy that tolerates lag may be behind at any time; the share is of its decisions."""


@dataclass
class Pace:
    """One for each worker."""

    rng: np.random.Generator
    monotonic: Callable[[], float]
    calls: int = 0
    """HTTP requests in flight."""
    _saved: float = 0.0
    _checked: float = 0.0
    _unbroken: float = 0.0

    @property
    def busy(self) -> bool:
        return self.calls > _BUSY_CALLS

    @property
    def needs_a_break(self) -> bool:
        """As when one batch has hundreds of experiments, each of which must learn."""
        return self._unbroken > _UNBROKEN_SECONDS

    def allows_lag(self, events: int, seconds: float, arms: int, decisions: int) -> bool:
        """`decisions` is what the policy has learned from, or 0 if it does not tolerate lag."""
        slight = min(_SLIGHT_SHARE * decisions, max(_SLIGHT_EVENTS, arms / 2))
        if events <= slight and seconds < _SLIGHT_SECONDS:
            return True
        now = self.monotonic()
        self._saved = min(self._saved + (now - self._checked) * _LEARNING_SHARE, _SAVED_SECONDS)
        self._checked = now
        strained = self.busy and self._saved < 0
        return strained and events <= max(_BUSY_EVENTS, 2 * arms) and seconds < _BUSY_SECONDS

    def spend(self, seconds: float) -> None:
        self._saved = max(self._saved - seconds, -_SAVED_SECONDS)
        if not self._unbroken:
            asyncio.get_running_loop().call_soon(setattr, self, "_unbroken", 0.0)
        self._unbroken += seconds
