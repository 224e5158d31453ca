"""How commands call a running service. Every failure becomes a message that names the fix."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from service import defaults
from service.cli import exits
from service.cli.output import printable

if TYPE_CHECKING:
    import httpx

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60
_BY_STATUS = {
    401: exits.UnauthorizedError,
    403: exits.UnauthorizedError,
    404: exits.NotFoundError,
    409: exits.ConflictError,
}
_KEY_HINT = "The key is taken from --key or MANYARMS_KEY."
_HINTS = {
    "unauthorized": _KEY_HINT,
    "forbidden": _KEY_HINT,
    "unknown_experiment": "`manyarms list` shows the experiments, and `manyarms apply` makes one.",
    "not_found": "Check --url or MANYARMS_URL: it should be the service's root.",
}


def experiment_path(name: str, *rest: str) -> str:
    if not name:
        raise click.UsageError("The experiment's name is empty.")
    # Dots are quoted too, or a name such as ".." would be read as a step up the path.
    return "/".join(["/experiments", quote(name, safe="").replace(".", "%2E"), *rest])


class Remote:
    """A connection to a running service. Its errors are those of `exits`."""

    def __init__(self, url: str, key: str | None) -> None:
        import httpx

        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        key = key.strip() if key else None
        if key and not (key.isascii() and key.isprintable()):
            raise click.BadParameter("a key has only printable ASCII", param_hint="--key")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            self._http = httpx.Client(
                base_url=self.url,
                headers=self.headers,
                timeout=httpx.Timeout(_ANSWER_SECONDS, connect=_CONNECT_SECONDS),
            )
        except httpx.InvalidURL as error:
            raise click.BadParameter(str(error), param_hint="--url") from None
        # Messages must not show a password that the URL holds.
        self._shown_url = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """The answer's JSON. Query values that are None or False are left out."""
        with self.stream(method, path, body, **query) as response:
            try:
                return response.json() if response.read() else None
            except ValueError:
                raise self._foreign_answer(response) from None

    @contextmanager
    def stream(
        self, method: str, path: str, body: Any = None, **query: Any
    ) -> Iterator["httpx.Response"]:
        import httpx

        params = {name: x for name, x in query.items() if x is not None and x is not False}
        try:
            request = self._http.build_request(method, path, json=body, params=params)
        except ValueError as error:
            raise exits.RefusedError(f"This cannot be sent as JSON: {error}.") from None
        try:
            with closing(self._http.send(request, stream=True)) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.RequestError as error:
            raise exits.UnreachableError(
                f"No answer from {self._shown_url} ({str(error) or type(error).__name__}). "
                "Start the service with `manyarms serve`, or point --url or MANYARMS_URL at it."
            ) from None

    def _refusal(self, response: "httpx.Response") -> click.ClickException:
        response.read()
        try:
            problem = response.json()
            message = printable(problem["detail"]) if problem["code"] else ""
        except (ValueError, KeyError, TypeError):
            return self._foreign_answer(response)
        if response.is_server_error:
            return exits.UnreachableError(message)
        kind = _BY_STATUS.get(response.status_code, exits.RefusedError)
        return kind(f"{message}\n{_HINTS.get(str(problem['code']), '')}".strip())

    def _foreign_answer(self, response: "httpx.Response") -> click.ClickException:
        moved = response.headers.get("location")
        return exits.UnreachableError(
            f"{self._shown_url} answered {response.status_code}, but not as manyarms does"
            f"{f' (it redirects to {printable(moved)})' if moved else ''}. "
            "Check --url or MANYARMS_URL, and any proxy in between."
        )


def warn_of_gone(log: "httpx.Response") -> str | None:
    """Warns if the start of the requested range has left the log, and returns that time."""
    gone_before: str | None = log.headers.get("Manyarms-Gone-Before")
    if gone_before:
        click.echo(
            f"Warning: decisions made before {printable(gone_before)} are gone from the log, "
            "by its retention or for lack of memory, and are missing here.",
            err=True,
        )
    return gone_before


def remote_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url and --key, and passes them on as `remote`."""

    @click.option(
        "--url",
        envvar="MANYARMS_URL",
        default=f"http://{defaults.HOST}:{defaults.PORT}",
        show_default=True,
        show_envvar=True,
        help="The service.",
    )
    @click.option("--key", envvar="MANYARMS_KEY", show_envvar=True, help="Its key, if it has any.")
    @wraps(command)
    def with_remote(url: str, key: str | None, **rest: Any) -> None:
        with closing(Remote(url, key)) as remote:
            command(remote=remote, **rest)

    return with_remote
