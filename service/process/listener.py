"""The service's port."""

import errno
import ipaddress
import socket
import sys
import time
from contextlib import ExitStack

from service.process import StartError
from service.settings import Settings

_SOCKET_PER_WORKER = sys.platform == "linux"
_RELEASE_SECONDS = 1.0  # the workers of a master that was just killed hold its port for a moment


class Listener:
    """Reserves the service's address, and makes the sockets on which workers accept connections.

    On one shared socket, the first worker to wake takes a whole burst of connections and keeps
    them. So on Linux each worker has its own (SO_REUSEPORT), and the kernel spreads connections
    over the workers that are listening.
    """

    def __init__(self, settings: Settings) -> None:
        self._family, host = _resolve(settings.host)
        address = ipaddress.ip_address(host)
        if not (address.is_loopback or settings.has_keys):
            raise StartError(
                f"refusing to listen on {settings.host} without keys, since anyone who reaches it "
                "could change experiments. Set MANYARMS_ADMIN_KEYS and MANYARMS_API_KEYS, "
                "or use --host 127.0.0.1"
            )
        self._address = (host, settings.port)
        self._held = ExitStack()
        self._reserve_with_retries()
        if address.is_unspecified:
            host = "::1" if address.version == 6 else "127.0.0.1"
        _, self.port = self._address
        self.url = f"http://{f'[{host}]' if address.version == 6 else host}:{self.port}"

    def socket_for_worker(self) -> socket.socket:
        return self._bind(shared=True) if _SOCKET_PER_WORKER else self._reserved.dup()

    def close(self) -> None:
        self._held.close()

    def _reserve_with_retries(self) -> None:
        deadline = time.monotonic() + _RELEASE_SECONDS
        host, port = self._address
        while True:
            try:
                return self._reserve()
            except OSError as error:
                self.close()
                if error.errno != errno.EADDRINUSE:
                    cause = f"cannot listen on {host} port {port}: {error.strerror}"
                    raise StartError(cause) from None
                if time.monotonic() > deadline:
                    cause = f"port {port} on {host} is already in use; choose another with --port"
                    raise StartError(cause) from None
                time.sleep(0.05)

    def _reserve(self) -> None:
        self._reserved = self._held.enter_context(self._bind(shared=False))
        self._address = self._reserved.getsockname()[:2]
        if _SOCKET_PER_WORKER:
            # Until a worker listens, a second service could bind the port too and then share
            # its traffic unnoticed. An abstract socket's name can be held only once.
            claim = self._held.enter_context(socket.socket(socket.AF_UNIX))
            claim.bind("\0manyarms {} {}".format(*self._address))

    def _bind(self, *, shared: bool) -> socket.socket:
        with ExitStack() as on_failure:
            bound = on_failure.enter_context(socket.socket(self._family))
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
            bound.bind(self._address)
            on_failure.pop_all()
        return bound


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    """A name's address, IPv4 if it has one."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise StartError(f"--host {host!r} is not an address or a known host name") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(address[0])
