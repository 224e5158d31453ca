"""Sends a command to the primary that holds its keys. Redis's errors end here."""

import asyncio
import time
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis import exceptions

from service.domain.errors import Unavailable
from service.store.connections.channel import Command
from service.store.connections.conditions import Condition
from service.store.connections.node import Node
from service.store.connections.topology import Topology

REDIRECTED = (exceptions.AskError, exceptions.TryAgainError, exceptions.ReadOnlyError)
"""Refusals from a node that no longer holds the keys. The command did not run."""
REDIRECT_SECONDS = 0.15

Replicated = asyncio.Future[bool]


class Refused(Unavailable):
    """Redis answered, so the command is known not to have run."""


class Unwritable(Refused):
    """Redis takes no writes for now, but can still be read."""


class Script:
    """A file of lua/, with the SHA-1 by which Redis caches it."""

    def __init__(self, name: str, prelude: bool = True) -> None:
        folder = files("service.store") / "lua"
        shebang, _, code = (folder / f"{name}.lua").read_text("utf-8").partition("\n")
        shared = (folder / "prelude.lua").read_text("utf-8") if prelude else ""
        self.source = f"{shebang}\n{shared}{code}"
        self.digest = sha1(self.source.encode(), usedforsecurity=False).hexdigest()


async def send(
    topology: Topology,
    slot: int,
    command: Command,
    script: Script | None = None,
    bulk: bool = False,
    durable: bool = False,
    large: bool = False,
) -> tuple[Any, Replicated | None]:
    """The reply and, if `durable`, whether the replicas get the write."""
    give_up = 0.0
    while True:
        node = topology.node_for(slot)
        channel = node.snapshots if large else node.bulk if bulk else node.urgent
        reply = channel.send(command)
        replicated = channel.replicated() if durable else None
        try:
            return await reply, replicated
        except exceptions.NoScriptError:
            assert script is not None
            command = ("EVAL", script.source, *command[2:])
        except REDIRECTED as error:
            refused, delay = refusal(node, error), 0.005 if give_up else 0
            give_up = give_up or time.monotonic() + REDIRECT_SECONDS
            try:
                async with asyncio.timeout(give_up - time.monotonic()):
                    await asyncio.sleep(delay)
                    await topology.refresh()
            except (TimeoutError, Unavailable):
                raise refused from None
        except exceptions.ResponseError as error:
            raise refusal(node, error) from None


def refusal(node: Node, error: exceptions.ResponseError) -> Refused:
    condition, moving = node.note_write_refusal(error), isinstance(error, REDIRECTED)
    if not (condition or moving):
        node.note_command_refusal(error)
    if condition and condition is not Condition.WRITES_REFUSED:
        return Unwritable(condition.beginning)
    doing = "is moving this data" if moving else "refused"
    return (Unwritable if condition else Refused)(f"Redis {doing} ({error}); try again.")


async def confirm(replicated: Replicated | None) -> None:
    if replicated is not None and not await replicated:
        raise unreplicated()


def unreplicated() -> Unavailable:
    return Unavailable("A Redis replica has not confirmed the write; send it again.")
