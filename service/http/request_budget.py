"""The bytes of a worker's requests, counted from their arrival until their answer."""

import time
from typing import Protocol

from service.domain import limits

_SPARE_BYTES = limits.WAITING_BYTES // 8
"""Freed beyond the need, so that the connections are not sorted for every read."""


class Sender(Protocol):
    def awaited_since(self) -> float | None:
        """None if it is the service that the request waits for, and not the client."""

    def shed(self) -> None:
        """Gives up its requests, and releases their bytes."""


class RequestBudget:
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
        """Sheds the clients that have held the most for the longest.

        Refusing the newcomer instead would let a few slow senders lock everyone out.
        """
        now, held = time.monotonic(), self._held
        # Those under half the mean hold under half of all, so they are never the cause.
        small = (limits.WAITING_BYTES - self.free) / len(held) / 2
        costs = {
            sender: held[sender] * (now - since)
            for sender in held
            if held[sender] >= small and (since := sender.awaited_since()) is not None
        }
        for sender in sorted(costs, key=costs.__getitem__, reverse=True):
            if self.free >= size + _SPARE_BYTES:
                break
            sender.shed()
        return self.free >= size
