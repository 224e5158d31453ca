"""What the client raises. httpx's errors never get past it, except as a `__cause__`."""

from collections.abc import Mapping
from typing import Any


class ManyarmsError(Exception):
    """The base of the client's errors."""

    def __init__(self, detail: str, code: str | None = None, status: int | None = None) -> None:
        super().__init__(detail)
        self.code = code  # the service's stable name for the problem, if it gave one
        self.status = status  # the HTTP status, if there was an answer


class UnavailableError(ManyarmsError):
    """No usable answer came in time. The call may or may not have taken effect."""


class BufferFullError(ManyarmsError):
    """Background feedback came faster than it could be delivered."""


class RefusedError(ManyarmsError):
    """The request is wrong and changed nothing. Sending it again will not help."""


class UnauthorizedError(RefusedError):
    """The key is missing, unknown or not allowed to do this."""


class NotFoundError(RefusedError):
    """There is no such experiment, arm, item or decision."""


class ConflictError(RefusedError):
    """The change would lose what was learned, or the id was used for another request."""


_BY_STATUS = {
    401: UnauthorizedError,
    403: UnauthorizedError,
    404: NotFoundError,
    409: ConflictError,
}


def is_transient(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def error_of(problem: Mapping[str, Any], status: int) -> ManyarmsError:
    kind = UnavailableError if is_transient(status) else _BY_STATUS.get(status, RefusedError)
    return kind(str(problem["detail"]), problem.get("code"), status)
