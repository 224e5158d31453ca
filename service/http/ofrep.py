"""OpenFeature's remote protocol, OFREP 0.3. A flag is an experiment, a variant an arm."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Annotated, Any, Literal, NotRequired

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import ConfigDict
from typing_extensions import TypedDict

from service.domain import limits
from service.domain.decisions import ChooseRequest
from service.domain.errors import (
    InvalidRequest,
    LimitExceeded,
    NoEligibleArm,
    ServiceError,
    Unavailable,
    UnitRequired,
    UnknownExperiment,
)
from service.domain.parsing import Model, Name, parse, validate
from service.http.access import Right
from service.http.dependencies import EngineOf, json_response, needs, read_body, takes, unquoted
from service.serving.calls import Result, answer_to
from service.serving.engine import Engine


class FlagRequest(Model):
    """Asks for the value of one flag, or of all."""

    model_config = ConfigDict(
        extra="ignore", json_schema_extra={"examples": [{"context": {"targetingKey": "ann"}}]}
    )

    context: dict[str, Any] | None = None
    """`targetingKey` is the unit, and the other attributes are the decision's context."""


class FlagValue(TypedDict):
    """A decision as a flag. `value` is the arm's payload, or else its name."""

    key: str
    value: bool | str | float | dict[str, Any]
    variant: str
    reason: Literal["SPLIT", "STATIC", "UNKNOWN"]
    metadata: dict[str, str | float]


class FlagFailure(TypedDict):
    """An error in OFREP's form."""

    key: NotRequired[str]
    errorCode: str
    errorDetails: str


class FlagValues(TypedDict):
    """Every flag, in order of name."""

    flags: list[FlagValue | FlagFailure]


class _Keyed(Model):
    targetingKey: Name | None


class _Unparsed(InvalidRequest):
    """The body is not a JSON object."""


_ERROR_CODES = (
    (_Unparsed, "PARSE_ERROR"),
    (UnknownExperiment, "FLAG_NOT_FOUND"),
    (UnitRequired, "TARGETING_KEY_MISSING"),
    ((NoEligibleArm, LimitExceeded), "GENERAL"),
    (InvalidRequest, "INVALID_CONTEXT"),
)
_REASONS: dict[str, Literal["STATIC", "UNKNOWN"]] = {"preview": "STATIC", "fallback": "UNKNOWN"}
_FAILED = {"model": FlagFailure, "description": "An error in OFREP's form."}
_FROM_AN_EVENT = "Providers may send it after a change. Answers are always fresh, so it is unused."

router = APIRouter(
    prefix="/ofrep/v1/evaluate",
    tags=["openfeature"],
    dependencies=needs(Right.DECIDE),
    responses={400: _FAILED},
)


@router.post(
    "/flags/{key:path}",
    response_model=FlagValue,
    responses={404: _FAILED},
    openapi_extra=takes(FlagRequest),
)
async def evaluate_flag(
    engine: EngineOf, key: Annotated[str, Path(examples=["banner"])], request: Request
) -> Response:
    """Make a decision, as /choose does. Its id is in the metadata."""
    body = await read_body(request)
    try:
        key = _experiment_name(key)
        [result] = await _choose(engine, [_choice(key, _attributes(body))], len(body))
        if isinstance(result, ServiceError):
            raise result
    except (InvalidRequest, UnknownExperiment) as error:
        status = 404 if isinstance(error, UnknownExperiment) else 400
        return json_response({"key": key, **_failure(error)}, status)
    return json_response(_flag(key, result))


@router.post(
    "/flags",
    response_model=FlagValues,
    responses={304: {"description": "The flags still match `If-None-Match`."}},
    openapi_extra=takes(FlagRequest),
)
async def evaluate_flags(
    engine: EngineOf,
    request: Request,
    prefix: str = "",
    etag: Annotated[str, Query(alias="flagConfigEtag", description=_FROM_AN_EVENT)] = "",
    time: Annotated[str, Query(alias="flagConfigLastModified", description=_FROM_AN_EVENT)] = "",
) -> Response:
    """Prefetch every flag. Nothing counts as shown. A flag that fails has an error in its place.

    An experiment with `confirm` gets a decision, which counts once it is confirmed or rewarded.
    Any other gets its control or its best arm so far, and records nothing.
    """
    body = await read_body(request)
    try:
        attributes, names = _attributes(body), await _names(engine, prefix)
    except InvalidRequest as error:
        return json_response(_failure(error), 400)
    results = await _prefetch(engine, names, attributes, len(body))
    # Neither a catalogue nor an experiment that was deleted meanwhile is a flag.
    found = [name for name in names if not isinstance(results[name], UnknownExperiment)]
    answer = json_response({"flags": [_flag(name, results[name]) for name in found]})
    tag = blake2b(answer.body, digest_size=16).hexdigest()
    if tag in re.findall(r"\w+", request.headers.get("if-none-match", "")):
        answer = Response(status_code=304)
    answer.headers["etag"] = f'"{tag}"'
    return answer


def _failure(error: ServiceError) -> FlagFailure:
    if isinstance(error, UnitRequired):
        error = UnitRequired("This experiment is sticky: set targetingKey to the user or session.")
    code = next((code for kind, code in _ERROR_CODES if isinstance(error, kind)), "GENERAL")
    return {"errorCode": code, "errorDetails": str(error)}


def _experiment_name(key: str) -> str:
    with suppress(ValueError):
        if name := unquoted(key):
            return name
    raise UnknownExperiment(
        f"An experiment's name is text of 1 to {limits.NAME_LENGTH} characters."
    )


async def _names(engine: Engine, prefix: str) -> list[str]:
    try:
        known = list(await engine.store.registered())
    except Unavailable:
        known = engine.known_names()
        if not known:
            raise
    names = sorted(name for name in known if name.startswith(prefix))
    if len(names) > limits.BATCH_ITEMS:
        raise LimitExceeded(f"Over {limits.BATCH_ITEMS} flags; narrow them with ?prefix=.")
    return names


async def _prefetch(
    engine: Engine, names: list[str], attributes: dict[str, Any], size: int
) -> dict[str, Result]:
    queues = [engine.queue(name) for name in names]
    reads = await asyncio.gather(*[queue.sync() for queue in queues], return_exceptions=True)
    results: dict[str, Result] = {}
    drawn: dict[str, ChooseRequest] = {}
    for name, queue, read in zip(names, queues, reads, strict=True):
        try:
            # Through an outage the last known definition serves, as it does for /choose.
            if isinstance(read, BaseException) and not (
                isinstance(read, Unavailable) and queue.copy.state
            ):
                raise read
            if (state := queue.copy.state) is None or state.pricing:
                raise UnknownExperiment(name)
            if (definition := state.experiment.definition).confirm:
                # The attributes are meant for all flags, so each takes only those that it declares.
                declared = attributes.keys() & {"targetingKey", *definition.context}
                drawn[name] = _choice(name, {each: attributes[each] for each in declared})
            else:
                # The same for every unit, and stored for none, though a sticky one asks for a unit.
                anyone = ChooseRequest(experiment=name, unit="anyone")
                results[name] = queue.fallback.decide(state, anyone) | {"reason": "preview"}
        except ServiceError as error:
            results[name] = error
    return results | dict(zip(drawn, await _choose(engine, [*drawn.values()], size), strict=True))


def _attributes(body: bytes) -> dict[str, Any]:
    try:
        fields = parse(dict[str, Any], body or b"{}")
    except InvalidRequest as error:
        raise _Unparsed(str(error)) from None
    return validate(FlagRequest, fields).context or {}


def _choice(experiment: str, attributes: dict[str, Any]) -> ChooseRequest:
    context = dict(attributes)
    key = context.pop("targetingKey", None)
    try:
        unit = validate(_Keyed, {"targetingKey": None if key == "" else key}).targetingKey
    except InvalidRequest as error:
        raise InvalidRequest(str(error)) from None  # so that a key too long is INVALID_CONTEXT
    return {"experiment": experiment, "unit": unit, "context": context}


async def _choose(engine: Engine, requests: Sequence[ChooseRequest], size: int) -> list[Result]:
    return await answer_to(partial(engine.choose, requests, size))


def _flag(key: str, result: Result) -> FlagValue | FlagFailure:
    if isinstance(result, ServiceError):
        return {"key": key, **_failure(result)}
    fields = ("decision_id", "probability", "reason", "price", "expires_at")
    value = result["arm"] if result["payload"] is None else result["payload"]
    return {
        "key": key,
        "value": {"items": value} if isinstance(value, list) else value,  # OFREP has no lists
        "variant": result["arm"],
        "reason": _REASONS.get(result["reason"], "SPLIT"),
        "metadata": {name: result[name] for name in fields if result.get(name) is not None},
    }
