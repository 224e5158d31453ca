"""How full one Redis primary is."""

import math
import time

from service.store.connections.conditions import Condition, Conditions
from service.store.connections.info import Info

_FULL = 0.9  # above this share of the limit, new decisions stop
_NEARLY_FULL = 0.8  # above this, closed decisions are dropped from the log
_RECOVERED = 0.75  # dropping the log holds memory at 0.8, so only a lower share ends the warning
_REMEMBERED_SECONDS = 60.0  # for an eviction, and for a limit that was found by reaching it


class Memory:
    """A primary's use of its memory limit, and the conditions that follow from it."""

    def __init__(self, given_limit: int | None) -> None:
        """`given_limit` is for a server that states none."""
        self.share = 0.0
        self.conditions: Conditions = {}
        self._given_limit = given_limit
        self._used = self._found_limit = 0
        self._stated: int | None = None
        self._evicted: int | None = None
        self._found_at = self._evicted_at = -math.inf

    @property
    def nearly_full(self) -> bool:
        return self.share > _NEARLY_FULL

    def ran_out(self) -> None:
        """Redis refused a write just after `read`, so the memory then in use is its limit."""
        if not self._stated:
            self._found_limit, self._found_at = self._used, time.monotonic()

    def read(self, info: Info) -> None:
        now, used = time.monotonic(), info.used_memory
        stated = self._stated = info.number("maxmemory") or self._given_limit
        if stated:
            self._found_at = -math.inf
        limit = stated or (self._found_limit if now - self._found_at < _REMEMBERED_SECONDS else 0)
        self._used = used or 0
        self.share = self._used / limit if limit else 0.0
        evicted = info.number("evicted_keys")
        if evicted and self._evicted is not None and evicted > self._evicted:
            self._evicted_at = now
        self._evicted = evicted

        warn_above = _RECOVERED if Condition.MEMORY_CROWDED in self.conditions else _NEARLY_FULL
        usage = f"{self._used:,} of {limit:,} bytes are in use"
        self.conditions = {}
        if self.share > warn_above:
            self.conditions[Condition.MEMORY_CROWDED] = usage
        # A limit that was only found may have been raised since, so it stops no decision.
        if stated and self.share > _FULL:
            self.conditions[Condition.MEMORY_FULL] = usage
        if used is None:
            self.conditions[Condition.MEMORY_UNMEASURED] = "INFO has no used_memory"
        if used and not (stated or "maxmemory" in info):
            self.conditions[Condition.MEMORY_UNKNOWN] = "INFO has no maxmemory"
        if now - self._evicted_at < _REMEMBERED_SECONDS:
            self.conditions[Condition.EVICTING] = f"{evicted} so far"
