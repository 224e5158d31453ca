"""What a forked child must do about the connections that it inherits."""

import gc
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

_OBJECTS_SEARCHED = 20_000

inherited: list[object] = []
"""Never freed: closing an async connection would take it out of the parent's event loop too."""


def empty_pools(http_options: dict[str, Any]) -> None:
    """Makes the caller's transports open new connections, and leaves the parent's untouched.

    httpx has no call for this: closing takes a lock that a thread of the parent may have held.
    """
    for pool in _pools_in([http_options.get("transport"), http_options.get("mounts")]):
        inherited.append((pool._connections, pool._requests))
        pool._connections, pool._requests = [], []
        pool._optional_thread_lock = type(pool._optional_thread_lock)()


def _pools_in(transports: list[object]) -> Iterator[Any]:
    """Searches all references, since a transport may wrap others, for retries or tracing."""
    from httpcore import AsyncConnectionPool, ConnectionPool

    queue, seen = deque(transports), set[int]()
    while queue and len(seen) < _OBJECTS_SEARCHED:
        found = queue.popleft()
        kind = type(found)
        if id(found) in seen or issubclass(kind, type | ModuleType | str | bytes | int | float):
            continue
        seen.add(id(found))
        if issubclass(kind, ConnectionPool | AsyncConnectionPool):
            yield found
        elif isinstance(found, FunctionType):
            queue += [found.__closure__, found.__defaults__]
            queue += map(found.__globals__.get, found.__code__.co_names)
        else:
            queue += gc.get_referents(found)
