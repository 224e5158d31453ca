"""Parses Redis URLs, and makes connections with their options."""

import ssl
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redis.asyncio import Connection, SSLConnection
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from service.domain.errors import UnsupportedStore

_REDIS_PORT, _SENTINEL_PORT = 6379, 26379
_CONNECT_SECONDS = 1.0
_WRONG_NAME = (62, 64)
"""OpenSSL's codes for a trusted certificate that is for another host name or IP address."""
PRIVATE = "#private"  # ends the URL of a Redis that the service runs itself


class Address(NamedTuple):
    """Where a Redis server or a Sentinel listens."""

    host: str
    port: int


class _TlsConnection(SSLConnection):
    """Accepts a certificate for any of `names`.

    Sentinels and clusters name servers by IP address, which their certificates seldom hold.
    """

    def __init__(self, names: Callable[[], list[str]], **options: Any) -> None:
        super().__init__(**options)
        self._names, self._name = names, self.host

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._name}

    async def _connect(self) -> None:
        names = list(dict.fromkeys([self._name, *self._names()]))
        for self._name in names:
            try:
                await super()._connect()  # type: ignore[no-untyped-call]
                return
            except ssl.SSLCertVerificationError as error:
                if error.verify_code not in _WRONG_NAME or self._name == names[-1]:
                    raise


class RedisUrl:
    """A redis-py URL that may also list several hosts, or name Sentinels (`redis+sentinel://`)."""

    def __init__(self, url: str) -> None:
        self.service: str | None = None  # the Sentinels' name for the primary
        self.is_private = url.endswith(PRIVATE)
        self.hostnames: dict[Address, str] = {}  # learned from cluster nodes that are trusted
        try:
            self.addresses, self._options = self._parse(url)
            self._sentinel_options = {"db": 0} | {
                name: self._options.pop(f"sentinel_{name}", None)
                for name in ("username", "password")
            }
            self.connection(self.addresses[0])
        except (ValueError, TypeError, RedisError) as error:
            raise UnsupportedStore(f"The Redis URL is not valid: {error}") from None

    def connection(self, address: Address, to_sentinel: bool = False) -> AbstractConnection:
        options: dict[str, Any] = {"socket_connect_timeout": _CONNECT_SECONDS} | self._options
        if to_sentinel:
            options |= self._sentinel_options
        if "path" not in options:
            options["host"], options["port"] = address
        # `Channel` has its own timeout, and redis-py's retries could run a script twice.
        options |= {"socket_timeout": None, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        kind = options.pop("connection_class", Connection)
        if kind is SSLConnection:
            return _TlsConnection(lambda: self._names_of(address), **options)
        connection: AbstractConnection = kind(**options)
        return connection

    def name_of(self, address: Address) -> str:
        """How the log names the server."""
        return str(self._options.get("path") or f"{address.host}:{address.port}")

    def _names_of(self, address: Address) -> list[str]:
        given = [each.host for each in self.addresses]
        return [address.host, self.hostnames.get(address, address.host), *given]

    def _parse(self, url: str) -> tuple[list[Address], dict[str, Any]]:
        parts = urlsplit(url)
        login, at, hosts = parts.netloc.rpartition("@")
        scheme, path, port = parts.scheme.removesuffix("+sentinel"), parts.path, _REDIS_PORT
        if scheme != parts.scheme:
            self.service, _, database = path.strip("/").partition("/")
            if not self.service:
                raise ValueError("name the service, as in redis+sentinel://host:26379/mymaster")
            path, port = f"/{database}", _SENTINEL_PORT
        listed = [urlsplit(f"//{host}") for host in hosts.split(",")]
        try:
            addresses = [Address(at.hostname or "localhost", at.port or port) for at in listed]
        except ValueError:
            # Python's own message would quote what may be part of a password.
            raise ValueError("a port is not a number; percent-encode any password") from None
        options = dict(parse_url(f"{scheme}://{login}{at}{path}?{parts.query}"))
        if path.strip("/") and not options.keys() & {"db", "path"}:
            raise ValueError("the database must be a number")
        return addresses, options
