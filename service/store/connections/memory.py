"""How full one Redis primary is."""

import math
import time

from service.store.connections.conditions import Condition, Conditions
from service.store.connections.info import Info

_EASED, _CROWDED, _FULL = 0.75, 0.8, 0.9
"""Shares of the limit. Closed log goes above the second, and new decisions stop above the third.
Dropping the log holds memory at the second, so only the first says that the shortage is over."""
_MEMORY_SECONDS = 60.0
"""How long an eviction, or a limit that was found by running into it, is remembered."""


class Memory:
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
        return self.share > _CROWDED

    def ran_out(self) -> None:
        """Just after `read`, Redis refused a write for lack of memory. So that was its limit."""
        if not self._stated:
            self._found_limit, self._found_at = self._used, time.monotonic()

    def read(self, info: Info) -> None:
        now, used = time.monotonic(), info.used_memory
        stated = self._stated = info.number("maxmemory") or self._given_limit
        if stated:
            self._found_at = -math.inf
        limit = stated or (self._found_limit if now - self._found_at < _MEMORY_SECONDS else 0)
        self._used = used or 0
        self.share = self._used / limit if limit else 0.0
        evicted = info.number("evicted_keys")
        if evicted and self._evicted is not None and evicted > self._evicted:
            self._evicted_at = now
        self._evicted = evicted

        was_crowded = Condition.MEMORY_CROWDED in self.conditions
        usage = f"{self._used:,} of {limit:,} bytes are in use"
        holding = {
            Condition.MEMORY_CROWDED: self.share > (_EASED if was_crowded else _CROWDED) and usage,
            # A limit that was found may have been raised since, so it stops no decision.
            Condition.MEMORY_FULL: stated and self.share > _FULL and usage,
            Condition.MEMORY_UNMEASURED: used is None and "INFO has no used_memory",
            Condition.MEMORY_UNKNOWN: used
            and not (stated or "maxmemory" in info)
            and "INFO has no maxmemory",
            Condition.EVICTING: now - self._evicted_at < _MEMORY_SECONDS and f"{evicted} so far",
        }
        self.conditions = {each: str(cause) for each, cause in holding.items() if cause}
