import asyncio

from loadtest.faults.operations import promote, stalled
from loadtest.servers import HOST
from loadtest.topologies import sentinel_group
from service.store.connections.discovery import SentinelDiscovery
from service.store.connections.urls import Address, RedisUrl


def test_a_healthy_primary_is_not_vouched_for_once_one_sentinel_is_replacing_it(redis_on_path):
    async def vouched_for(url):
        discovery = SentinelDiscovery(RedisUrl(url))
        (primary,) = await discovery.primaries()
        reached = await discovery.reached_by_majority([primary.address])
        await discovery.close()
        return reached

    with sentinel_group() as redis:
        primary, replica = redis.nodes
        assert asyncio.run(vouched_for(redis.url)) == {Address(HOST, primary.port)}
        # The stall keeps the failover from getting as far as the promotion.
        with stalled(replica):
            promote(redis, replica)
            assert asyncio.run(vouched_for(redis.url)) == set()
