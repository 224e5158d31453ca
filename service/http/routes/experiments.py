"""Defining experiments."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from service.domain.definition import ArmChange, ArmList, Changed, Definition
from service.domain.imports import Import, ImportReceipt
from service.http.access import Right
from service.http.dependencies import EngineOf, PathName, body_of, json_response, needs, takes
from service.management import definitions, importing

router = APIRouter(prefix="/experiments", tags=["define"], dependencies=needs(Right.ADMINISTER))

Reset = Annotated[bool, Query(description="Start afresh if the definition differs.")]
DryRun = Annotated[bool, Query(description="Answer as usual, but store nothing.")]


@router.put(
    "/{name}",
    response_model=Changed,
    responses={201: {"model": Definition, "description": "Created"}},
    openapi_extra=takes(Definition),
)
async def put_experiment(
    engine: EngineOf,
    name: PathName,
    definition: Annotated[Definition, body_of(Definition)],
    reset: Reset = False,
    dry_run: DryRun = False,
) -> Response:
    """Create an experiment, or replace its definition and keep what it has learned."""
    return _answer(await definitions.define(engine, name, definition, reset, dry_run))


@router.put("/{name}/arms", response_model=Changed, openapi_extra=takes(ArmList))
async def put_arms(
    engine: EngineOf,
    name: PathName,
    arms: Annotated[ArmList, body_of(ArmList)],
    reset: Reset = False,
    dry_run: DryRun = False,
) -> Response:
    """Replace the arms alone. A paused arm stays paused, unless the body says otherwise."""
    edit = partial(definitions.with_arms, arms)
    return _answer(await definitions.define(engine, name, edit, reset, dry_run))


@router.patch("/{name}/arms/{arm}", response_model=Changed, openapi_extra=takes(ArmChange))
async def patch_arm(
    engine: EngineOf,
    name: PathName,
    arm: PathName,
    change: Annotated[ArmChange, body_of(ArmChange)],
    reset: Reset = False,
    dry_run: DryRun = False,
) -> Response:
    """Change one arm."""
    edit = partial(definitions.with_arm_changed, arm, change)
    return _answer(await definitions.define(engine, name, edit, reset, dry_run))


@router.post("/{name}/reset", response_model=Definition)
async def reset_experiment(engine: EngineOf, name: PathName) -> Response:
    """Forget all that was learned, and the log. Feedback for earlier decisions is then stale."""
    return json_response(await definitions.reset(engine, name))


@router.post("/{name}/import", openapi_extra=takes(Import))
async def import_history(
    engine: EngineOf,
    name: PathName,
    given: Annotated[Import, body_of(Import)],
    dry_run: DryRun = False,
) -> ImportReceipt:
    """Learn from past counts or logs. All rows are taken, or none."""
    return await importing.import_history(engine, name, given, dry_run)


@router.delete("/{name}", status_code=204)
async def delete_experiment(engine: EngineOf, name: PathName) -> None:
    """Delete an experiment with all its data."""
    await definitions.delete(engine, name)


def _answer(defined: definitions.Defined) -> Response:
    definition, is_new, lost = defined
    if lost:
        return json_response(definition.model_dump(mode="json") | {"lost": lost})
    return json_response(definition, 201 if is_new else 200)
