"""The options that stand for settings, which `serve`, `demo`, `backup` and `restore` share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service import defaults
from service.cli.arguments import Decorator

if TYPE_CHECKING:
    from service.settings import Settings

_OPTIONS: dict[str, dict[str, Any]] = {
    "host": {"help": "The address to listen on. Any but loopback needs keys."},
    "port": {"type": int, "help": "The port to listen on; 0 takes a free one."},
    "workers": {"type": int, "help": "How many processes serve requests; at most one a core."},
    "redis_url": {
        "metavar": "URL",
        "help": "redis://, rediss://, unix:// or redis+sentinel://. Without it, a private Redis.",
    },
    "data_dir": {
        "type": click.Path(path_type=Path),
        "help": "The private Redis's folder; by default in your user's data directory.",
    },
    "redis_memory": {
        "metavar": "SIZE",
        "help": "The private Redis's memory limit, such as 2GiB; by default half of the memory. "
        "With --redis-url, the limit of a Redis that states none.",
    },
    "allow_no_aof": {
        "is_flag": True,
        "help": "Accept a Redis with no append-only file, such as a hosted one with replicas.",
    },
    "allow_unsafe_redis": {
        "is_flag": True,
        "help": "Accept a Redis that evicts keys or does not persist.",
    },
    "wait_replicas": {
        "type": int,
        "help": "Replicas that must have a reward before it is acknowledged; by default all that "
        "are in step.",
    },
    "log_level": {"metavar": "LEVEL", "help": "debug, info, warning or error."},
}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def setting_options(*names: str) -> Decorator:
    """Adds the options for these settings, or for all. Pass their values to `read_settings`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for name in reversed(names or tuple(_OPTIONS)):
            default = getattr(defaults, name.upper(), None)
            option: dict[str, Any] = {**_OPTIONS[name], "default": None}
            option["help"] += f"  [default: {default}]" if default else ""
            function = click.option(_flag(name), **option)(function)
        return function

    return decorate


def read_settings(**options: Any) -> "Settings":
    """An option wins over its variable in the environment."""
    from pydantic import ValidationError

    from service.settings import Settings

    given = {name: value for name, value in options.items() if value not in (None, "")}
    try:
        return Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = _flag(name) if name in given else f"MANYARMS_{name.upper()}"
        raise click.BadParameter(problem["msg"], param_hint=source) from None
