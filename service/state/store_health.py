"""Reports problems with Redis."""

import logging
import time

from prometheus_client import Gauge

from service.store.connections.conditions import OUTAGES, REFUSALS, Condition, Conditions
from service.store.connections.topology import Topology

log = logging.getLogger(__name__)

_SETTLED_SECONDS = 2.0
"""A condition that returns within this time has not ended, and is not logged again."""

# These two show the worst that any live worker sees, since each has connections of its own.
_STORE_UP = Gauge(
    "manyarms_store_up",
    "Whether every Redis primary answers, and is not refusing writes for a cause other than memory",
    multiprocess_mode="livemin",
)
_STORE_UP.set(1)  # A worker that is still starting has seen nothing wrong.
_STORE_CONDITION = Gauge(
    "manyarms_store_condition",
    "Whether this condition of Redis holds",
    ["condition"],
    multiprocess_mode="livemax",
)
# The latest value from any worker, so that a dead worker's value is soon replaced.
_STORE_MEMORY = Gauge(
    "manyarms_store_memory_ratio",
    "The fullest Redis primary's share of its memory limit; 0 if none is known",
    multiprocess_mode="mostrecent",
)


class StoreHealth:
    """Gathers the conditions of all primaries, and logs when each begins and when it ends."""

    def __init__(self, topology: Topology) -> None:
        self._own: Conditions = {}
        self._topology = topology
        self._logged: dict[tuple[Condition, str], float | None] = {}
        """For each logged condition and its server: when it seemed to end, or None if it holds."""
        self._primaries: set[str] = set()
        self._replaced_at = 0.0

    @property
    def conditions(self) -> list[Condition]:
        holding = {condition for condition, _ in self._causes()}
        return [condition for condition in Condition if condition in holding]

    @property
    def store_is_up(self) -> bool:
        return OUTAGES.isdisjoint(self.conditions)

    def note(self, condition: Condition, cause: str | None) -> None:
        """Sets a condition of this worker rather than of a server. A cause of None clears it."""
        self._own.pop(condition, None)
        if cause:
            self._own[condition] = cause
        self.log_changes()

    def update_metrics(self) -> None:
        _STORE_UP.set(self.store_is_up)
        _STORE_MEMORY.set(max(node.memory.share for node in self._topology.nodes))
        holding = self.conditions
        for condition in Condition:
            _STORE_CONDITION.labels(condition.code).set(condition in holding)

    def log_changes(self) -> None:
        primaries = {node.name for node in self._topology.nodes}
        if self._primaries and primaries != self._primaries:
            new, old = primaries - self._primaries, self._primaries - primaries
            fields = {"redis": ", ".join(sorted(new)), "former": ", ".join(sorted(old))}
            log.warning("Redis's primary has changed.", extra=fields)
        for node in self._topology.nodes:
            # During a switch, connections lead to both servers for a moment. It is logged once.
            if node.replaced_at > self._replaced_at + _SETTLED_SECONDS:
                self._replaced_at = node.replaced_at
                log.warning("Redis's address leads to a new primary.", extra={"redis": node.name})
        self._primaries, causes, now = primaries, self._causes(), time.monotonic()
        for (condition, server), cause in causes.items():
            if (condition, server) not in self._logged:
                fields = _fields(condition, server) | {"cause": cause}
                log.log(condition.level, condition.beginning, extra=fields)
            self._logged[condition, server] = None
        for (condition, server), ended in list(self._logged.items()):
            if server and server not in primaries:
                del self._logged[condition, server]
            elif any((each, server) in causes for each in _may_hide(condition)):
                self._logged[condition, server] = None
            elif ended is None:
                self._logged[condition, server] = now
            elif now - ended > _SETTLED_SECONDS:
                del self._logged[condition, server]
                log.info(condition.end, extra=_fields(condition, server))

    def _causes(self) -> dict[tuple[Condition, str], str]:
        by_server = {node.name: node.conditions for node in self._topology.nodes}
        by_server[""] = self._topology.conditions | self._own
        return {
            (condition, server): cause
            for server, conditions in by_server.items()
            for condition, cause in conditions.items()
        }


def _may_hide(condition: Condition) -> set[Condition]:
    """While any of the returned conditions holds, `condition` is not known to have ended."""
    return {condition, Condition.UNREACHABLE, *(REFUSALS if condition in REFUSALS else ())}


def _fields(condition: Condition, server: str) -> dict[str, str]:
    return {"condition": condition.code} | ({"redis": server} if server else {})
