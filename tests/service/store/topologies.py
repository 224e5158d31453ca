"""Running a test's coroutine on the store's own connections."""

import asyncio

from service.store.connections.topology import Topology


def on_topology(url, work, wait_replicas=None):
    async def main():
        topology = Topology(url, wait_replicas)
        try:
            await topology.discover()
            return await work(topology)
        finally:
            await topology.close()

    return asyncio.run(main())


async def write(topology):
    """Whether the replicas confirm it, to come."""
    channel = topology.node_for(0).urgent
    reply, replicated = channel.send(("INCR", "count")), channel.replicated()
    await reply
    return replicated
