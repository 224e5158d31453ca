"""Managing experiments. Each function becomes a method of both clients.

Definitions and stats are plain dictionaries, shaped as the HTTP API documents them.
"""

from collections.abc import Iterable, Mapping
from typing import Any, cast
from urllib.parse import quote, urlencode

from manyarms_client import wire
from manyarms_client.models import ListedItem
from manyarms_client.session import Session, Steps

Json = dict[str, Any]

_PAGE_ITEMS = 1000


def _call(
    session: Session,
    method: str,
    *segments: str,
    body: object = None,
    repeatable: bool = True,
    **parameters: str | int | None,
) -> Steps[Json]:
    if not all(segments):
        raise ValueError("a name cannot be empty")
    # Dots are quoted too, or a name such as ".." would be read as a step up the path.
    quoted = [quote(segment, safe="").replace(".", "%2E") for segment in segments]
    query = urlencode({name: "true" if x is True else x for name, x in parameters.items() if x})
    path = "/".join(["/experiments", *quoted]) + (f"?{query}" if query else "")
    content = None if body is None else wire.encode(body)
    return session.call(method, path, content, dict, session.bulk_timeout, repeatable)


def list_experiments(session: Session, /) -> Steps[list[Json]]:
    """A summary of each experiment."""
    return list((yield from _call(session, "GET"))["experiments"])


def get_experiment(session: Session, /, name: str) -> Steps[Json]:
    """The definition, with its defaults filled in."""
    return _call(session, "GET", name)


def put_experiment(
    session: Session,
    /,
    name: str,
    definition: Mapping[str, Any],
    *,
    reset: bool = False,
    dry_run: bool = False,
) -> Steps[Json]:
    """Create or replace an experiment. `reset` allows a change that loses what was learned."""
    return _call(
        session, "PUT", name, body=definition, repeatable=not reset, reset=reset, dry_run=dry_run
    )


def set_arms(
    session: Session,
    /,
    name: str,
    arms: Iterable[str | Mapping[str, Any]],
    *,
    dry_run: bool = False,
) -> Steps[Json]:
    """Replace the list of arms, keeping their history and pauses."""
    return _call(session, "PUT", name, "arms", body={"arms": arms}, dry_run=dry_run)


def update_arm(
    session: Session, /, name: str, arm: str, *, dry_run: bool = False, **changes: Any
) -> Steps[Json]:
    """Change one arm: `update_arm("banner", "red", paused=True)`."""
    return _call(session, "PATCH", name, "arms", arm, body=changes, dry_run=dry_run)


def import_history(
    session: Session,
    /,
    name: str,
    rows: Iterable[Mapping[str, Any]],
    *,
    import_id: str | None = None,
    dry_run: bool = False,
) -> Steps[Json]:
    """Add up to 10,000 rows of `arm`, `count`, `reward_sum` and any `context` or `position`.

    An `import_id` counts once. A catalogue's rows have an `item`, and may give the `price` charged
    in place of an arm. Send all of an item's rows in one call, since only those are compared.
    """
    body = {"import_id": import_id or wire.new_id(), "rows": rows}
    return _call(session, "POST", name, "import", body=body, dry_run=dry_run)


def stats(session: Session, /, name: str) -> Steps[Json]:
    """What the experiment has learned."""
    return _call(session, "GET", name, "stats")


def page_of_items(
    session: Session, /, name: str, search: str, cursor: str | None
) -> Steps[tuple[list[ListedItem], str | None]]:
    """Some of a catalogue's items, and the cursor of those that follow, if any do."""
    page = yield from _call(
        session, "GET", name, "items", limit=_PAGE_ITEMS, search=search, cursor=cursor
    )
    return page["items"], page["next"]


def get_item(session: Session, /, name: str, id: str | int) -> Steps[ListedItem]:
    """One item of a catalogue, with its recommended price."""
    return cast(ListedItem, (yield from _call(session, "GET", name, "items", str(id))))


def reset_experiment(session: Session, /, name: str) -> Steps[None]:
    """Forget what was learned, and keep the definition."""
    yield from _call(session, "POST", name, "reset", repeatable=False)


def delete_experiment(session: Session, /, name: str) -> Steps[None]:
    """Remove the experiment with all that it learned and logged."""
    yield from _call(session, "DELETE", name, repeatable=False)
