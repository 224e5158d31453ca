"""Checks, before the service starts, that Redis will not lose data and allows every command."""

import asyncio
import logging
from contextlib import suppress

from redis.exceptions import NoPermissionError, ResponseError

from service.domain.errors import Unavailable, UnsupportedStore
from service.settings import Settings
from service.store.connections.info import Info
from service.store.connections.node import Node
from service.store.connections.topology import Topology
from service.store.format.keys import REGISTRY
from service.store.sending import Script

log = logging.getLogger(__name__)

_PERMITTED = Script("permitted", prelude=False)


async def check_redis(settings: Settings) -> None:
    assert settings.redis_url is not None
    topology = Topology(settings.redis_url)
    try:
        await topology.discover()
        results = await asyncio.gather(*(_check_node(node, settings) for node in topology.nodes))
    finally:
        await topology.close()
    outages = [result for result in results if isinstance(result, Unavailable)]
    if len(outages) == len(results):
        raise outages[0]
    for outage in outages:
        log.warning("A shard is down, so its settings were not checked. %s", outage)
    for warning in dict.fromkeys(w for each in results if isinstance(each, list) for w in each):
        log.warning(warning)


async def _check_node(node: Node, settings: Settings) -> list[str] | Unavailable:
    """Returns warnings, or the outage that prevented the check. A serious fault is raised."""
    try:
        info = await node.describe()
    except Unavailable as outage:
        return outage
    version = info.get("redis_version", "7")
    if int(version.partition(".")[0]) < 7:
        raise UnsupportedStore(f"This is Redis {version}; use 7.0 or newer, or Valkey.")
    if info.is_replica:
        raise UnsupportedStore("This Redis is a replica; give the address of its primary.")
    if not settings.allow_unsafe_redis:
        _check_durability(info, settings.allow_no_aof)
    warnings = []
    if not await _check_commands(node) and settings.wait_replicas != 0:
        if info.replica_offsets is not None:
            warnings.append(
                "Redis refuses WAIT, so while it has replicas each reward waits up to a second "
                "for their next report. Allow WAIT, or pass --wait-replicas 0 to accept that a "
                "failover may lose rewards."
            )
        elif settings.wait_replicas or not settings.allow_unsafe_redis:
            raise UnsupportedStore(
                "This Redis refuses WAIT and hides its replicas' progress, so no reward can be "
                "confirmed on a replica. To accept that a failover may lose some, pass "
                "--wait-replicas 0."
            )
    if "maxmemory_policy" not in info:
        warnings.append(
            "Redis hides its eviction policy, so it was not checked. Any but noeviction loses "
            "rewards; check it with the provider."
        )
    if info.get("maxmemory") == "0" and not settings.redis_memory:
        warnings.append(
            "Redis has no maxmemory, so only retention bounds its memory. Set it, or give "
            "--redis-memory."
        )
    return warnings


def _check_durability(info: Info, allow_no_aof: bool) -> None:
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise UnsupportedStore(
            f"This Redis evicts keys (maxmemory-policy is {policy}), which would lose rewards. "
            "Set `maxmemory-policy noeviction`. To accept the loss of data instead, pass "
            "--allow-unsafe-redis."
        )
    if info.get("aof_enabled") != "1" and not allow_no_aof:
        raise UnsupportedStore(
            "This Redis does not persist each write, so a restart would lose rewards. "
            "Set `appendonly yes`, and `appendfsync always` to survive power loss too. If it is "
            "hosted and relies on replicas instead, pass --allow-no-aof, which unlike "
            "--allow-unsafe-redis keeps the other checks."
        )


async def _check_commands(node: Node) -> bool:
    """Returns whether WAIT is allowed. It is the only command that the service can do without."""
    refused, lacking = [], []
    # A server that is loading or busy cannot answer, which is no reason not to start.
    with suppress(Unavailable, ResponseError):
        try:
            asking = ("EVAL", _PERMITTED.source, 1, node.key, REGISTRY)
            refused, lacking = await node.urgent.send(asking)
        except NoPermissionError:
            refused = [b"EVAL"]
    if {*refused} - {b"WAIT"}:
        rules = b" +".join(refused).decode().lower()
        raise UnsupportedStore(
            f"This Redis user needs more rights; give it `~manyarms:* +{rules}`."
        )
    if needed := [name.decode() for name in lacking if name != b"WAIT"]:
        raise UnsupportedStore(
            f"This Redis has no {', '.join(needed)}, which manyarms needs; see `rename-command` in "
            "its configuration."
        )
    return not (refused or lacking)
