"""Limits the memory that a worker's unanswered requests take."""

import time
from typing import Protocol

from service.domain import limits

_SPARE_BYTES = limits.WAITING_BYTES // 8  # freed beyond the need, so that not every read sorts


class Sender(Protocol):
    """A client's connection."""

    def awaited_since(self) -> float | None:
        """Since when the service has waited for the client; None if the client is waiting."""

    def drop_requests(self) -> None:
        """Refuses its unanswered requests, and releases their bytes."""


class RequestBudget:
    """Counts the bytes of each connection's requests, from their arrival until their answer."""

    def __init__(self) -> None:
        self.free = limits.WAITING_BYTES
        self._held: dict[Sender, int] = {}

    def hold(self, sender: Sender, size: int) -> None:
        self._held[sender] = self._held.get(sender, 0) + size
        self.free -= size

    def release(self, sender: Sender) -> int:
        size = self._held.pop(sender, 0)
        self.free += size
        return size

    def make_room(self, size: int) -> bool:
        """Drops the requests of the clients that have held the most bytes for the longest.

        Refusing the new request instead would let a few slow senders lock everyone out.
        """
        now, held = time.monotonic(), self._held
        # Senders below half the mean hold less than half of all bytes, so they are spared.
        small = (limits.WAITING_BYTES - self.free) / len(held) / 2
        costs = {
            sender: held[sender] * (now - since)
            for sender in held
            if held[sender] >= small and (since := sender.awaited_since()) is not None
        }
        for sender in sorted(costs, key=costs.__getitem__, reverse=True):
            if self.free >= size + _SPARE_BYTES:
                break
            sender.drop_requests()
        return self.free >= size
