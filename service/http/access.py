"""Who may call what."""

from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from ipaddress import ip_address
from os import urandom
from urllib.parse import urlsplit

from service.domain.errors import Forbidden, Unauthorized
from service.settings import Settings


class Right(Enum):
    """What a route requires of its caller. Each value names the settings whose keys grant it."""

    DECIDE = "MANYARMS_API_KEYS or MANYARMS_ADMIN_KEYS"
    READ = "MANYARMS_READ_KEYS or MANYARMS_ADMIN_KEYS"
    ADMINISTER = "MANYARMS_ADMIN_KEYS"


class Access:
    """Checks a request's key. With no keys set, it refuses web pages from other sites instead."""

    def __init__(self, settings: Settings) -> None:
        self.open = not settings.has_keys
        self._salted = blake2b(key=urandom(16), digest_size=16)
        self._rights: dict[bytes, list[Right]] = {}
        for keys, rights in (
            (settings.api_keys, [Right.DECIDE]),
            (settings.read_keys, [Right.READ]),
            (settings.admin_keys, list(Right)),
        ):
            for key in keys:
                self._rights.setdefault(self._digest(key.encode()), []).extend(rights)

    def check(self, headers: Mapping[bytes, bytes], right: Right | None) -> None:
        """`right` is None for pages that hold no data."""
        if self.open:
            if not _is_local(headers.get(b"host", b"localhost"), headers.get(b"origin")):
                raise Forbidden(
                    "With no keys set, requests with another site's Host or Origin are refused. "
                    "Call it as localhost, or set MANYARMS_API_KEYS and MANYARMS_ADMIN_KEYS."
                )
        elif right is not None:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            rights = self._rights.get(self._digest(key.strip()))
            if rights is None or scheme.lower() != b"bearer":
                problem = "The key is not valid" if key else "A key is needed"
                raise Unauthorized(
                    f"{problem}: send `Authorization: Bearer KEY`, with one from {right.value}."
                )
            if right not in rights:
                raise Forbidden(f"This key may not do that; use one from {right.value}.")

    def _digest(self, key: bytes) -> bytes:
        """Keys are matched by salted hash, so the time taken tells nothing of their content."""
        digest = self._salted.copy()
        digest.update(key)
        return digest.digest()


@lru_cache(maxsize=64)
def _is_local(host: bytes, origin: bytes | None) -> bool:
    if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
        return False
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return name == "localhost" or name.endswith(".localhost") or ip_address(name).is_loopback
    except ValueError:
        return False
