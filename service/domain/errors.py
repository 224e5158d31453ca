"""Every error that a caller can see, each with its status and stable code."""

from http import HTTPStatus
from typing import ClassVar

from typing_extensions import TypedDict


class ProblemDetails(TypedDict):
    """An error, as RFC 9457 problem JSON."""

    type: str
    title: str
    status: int
    code: str
    detail: str


def problem(status: int, code: str, detail: str) -> ProblemDetails:
    title = HTTPStatus(status).phrase
    return {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail}


class ServiceError(Exception):
    """An error whose text names the cause and the fix. A subclass gives its status and code."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"
    headers: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, status: int | None = None, code: str | None = None) -> None:
        cls.status, cls.code = status or cls.status, code or cls.code

    def problem(self) -> ProblemDetails:
        return problem(self.status, self.code, str(self))


class MalformedRequest(ServiceError, status=400, code="malformed_request"):
    """The request is not valid HTTP/1.1."""


class Unauthorized(ServiceError, status=401, code="unauthorized"):
    """The key is missing or unknown."""

    headers: ClassVar = {"www-authenticate": "Bearer"}


class Forbidden(ServiceError, status=403, code="forbidden"):
    """The key lacks the right; or no keys are set, and the request is from another site."""


class UnknownExperiment(ServiceError, status=404, code="unknown_experiment"):
    """No experiment has this name."""


class UnknownArm(ServiceError, status=404, code="unknown_arm"):
    """The experiment has no arm of this name."""


class UnknownItem(ServiceError, status=404, code="unknown_item"):
    """The experiment has not seen this item, or has forgotten it."""


class UnknownDecision(ServiceError, status=404, code="unknown_decision"):
    """The feedback names no decision that the service knows."""


class RequestTimeout(ServiceError, status=408, code="request_timeout"):
    """The client did not finish sending its request."""


class ResetRequired(ServiceError, status=409, code="reset_required"):
    """The change would lose what was learned, and the caller has not allowed a reset."""


class RequestIdReused(ServiceError, status=409, code="request_id_reused"):
    """The `request_id` was used before, for a different request."""


class ImportIdReused(ServiceError, status=409, code="import_id_reused"):
    """The `import_id` was used before, for different rows."""


class BodyTooLarge(ServiceError, status=413, code="body_too_large"):
    """The body is over `limits.BODY_BYTES`."""


class HeadersTooLarge(ServiceError, status=431, code="headers_too_large"):
    """The URL and headers are over `limits.HEADER_BYTES`."""


class InvalidRequest(ServiceError, status=422, code="invalid_request"):
    """A field or parameter is missing, unknown or has a wrong value."""


class InvalidReward(InvalidRequest, code="invalid_reward"):
    """The reward is one that the experiment's definition does not allow."""


class ImpossibleTime(InvalidRequest):
    """The feedback is dated before its decision."""


class UnitRequired(InvalidRequest):
    """The experiment is sticky, and the request names no unit."""


class NoEligibleArm(InvalidRequest, code="no_eligible_arm"):
    """None of the arms that the request allows is active."""


class LimitExceeded(InvalidRequest, code="limit_exceeded"):
    """The request is over one of the stated limits."""


class UnsupportedStore(ServiceError, status=503, code="unsupported_store"):
    """Redis is set up in a way that loses data, or holds data of a newer format."""


class Unavailable(ServiceError, status=503, code="store_unavailable"):
    """Redis did not confirm the request. It is safe to send again."""

    headers: ClassVar = {"retry-after": "1"}


class Overloaded(Unavailable, code="overloaded"):
    """The worker holds too many unanswered requests."""
