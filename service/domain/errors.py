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
    """Its text names the cause and the fix."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"
    headers: ClassVar[dict[str, str]] = {}

    def problem(self) -> ProblemDetails:
        return problem(self.status, self.code, str(self))


class MalformedRequest(ServiceError):
    status, code = 400, "malformed_request"


class Unauthorized(ServiceError):
    status, code = 401, "unauthorized"
    headers: ClassVar = {"www-authenticate": "Bearer"}


class Forbidden(ServiceError):
    status, code = 403, "forbidden"


class UnknownExperiment(ServiceError):
    status, code = 404, "unknown_experiment"


class UnknownArm(ServiceError):
    status, code = 404, "unknown_arm"


class UnknownDecision(ServiceError):
    status, code = 404, "unknown_decision"


class RequestTimeout(ServiceError):
    status, code = 408, "request_timeout"


class ResetRequired(ServiceError):
    status, code = 409, "reset_required"


class RequestIdReused(ServiceError):
    status, code = 409, "request_id_reused"


class ImportIdReused(ServiceError):
    status, code = 409, "import_id_reused"


class BodyTooLarge(ServiceError):
    status, code = 413, "body_too_large"


class HeadersTooLarge(ServiceError):
    status, code = 431, "headers_too_large"


class InvalidRequest(ServiceError):
    status, code = 422, "invalid_request"


class InvalidReward(InvalidRequest):
    code = "invalid_reward"


class ImpossibleTime(InvalidRequest):
    pass


class UnitRequired(InvalidRequest):
    pass


class NoEligibleArm(InvalidRequest):
    code = "no_eligible_arm"


class LimitExceeded(InvalidRequest):
    code = "limit_exceeded"


class UnsupportedStore(ServiceError):
    """Redis is set up in a way that loses data, or holds data of a newer format."""

    status, code = 503, "unsupported_store"


class Unavailable(ServiceError):
    """Nothing is known to have happened, and the request is safe to send again."""

    status, code = 503, "store_unavailable"
    headers: ClassVar = {"retry-after": "1"}


class Overloaded(Unavailable):
    code = "overloaded"
