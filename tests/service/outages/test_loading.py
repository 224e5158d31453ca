"""Large states and long journals are read apart from the commits, and hold up nothing else."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from loadtest.faults.proxy import Proxy
from loadtest.servers import HOST, wait_until
from service.management import housekeeping
from service.state.local_copy import LocalCopy
from service.store.connections.priority_lock import PriorityLock
from service.store.connections.topology import Topology
from service.store.format.keys import key_of
from service.store.messages import Lookups
from service.store.store import Store
from tests.service.calls import choose, choose_many, ok, reward_all, stats
from tests.service.staged import Worker

NUMBERS = {f"x{i}": "number" for i in range(128)}
LARGE = {"arms": list("abcd"), "context": NUMBERS}
"""About 1 MB of state."""
CONTEXT = dict.fromkeys(NUMBERS, 0.5)


def test_a_slow_load_holds_up_neither_the_start_nor_a_small_experiment(
    staged, cleanup, monkeypatch
):
    monkeypatch.setattr(housekeeping, "_STARTING_SECONDS", 0.1)
    large, small = [staged.create(**LARGE) for _ in range(4)], staged.create()
    proxy = cleanup.enter_context(Proxy(staged.redis.port))
    proxy.bytes_per_second = 2e6
    staged.workers.append(Worker(f"redis://{HOST}:{proxy.port}", 1, lambda: staged.now))
    api = staged.workers[-1].api
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(api.get, "/experiments")
        assert choose(api, small)["reason"] == "policy"
        assert choose(api, large[-1])["reason"] == "policy"
        assert not listing.done()
        wait_until(lambda: "loading" in ok(api.get("/readyz"))["conditions"], "it to say so", 10)
        proxy.bytes_per_second = math.inf
    assert len(ok(listing.result())["experiments"]) == 5


def test_a_request_falls_back_while_a_large_state_is_read_again(staged, cleanup):
    name, small = staged.create(**LARGE), staged.create()
    proxy = cleanup.enter_context(Proxy(staged.redis.port))
    staged.workers.append(Worker(f"redis://{HOST}:{proxy.port}", 1, lambda: staged.now))
    api = staged.workers[-1].api
    proxy.slowing, proxy.delay = b"$3\r\nGET\r\n", 3
    # Like a failover that lost the last commits, this makes its copy useless.
    ok(staged.api.post(f"/experiments/{name}/reset"))
    assert choose(api, name)["reason"] == "fallback"
    # A small one does not wait behind it, even to read a long journal.
    choose_many(staged.api, small, 3000)
    staged.wait(1)
    assert choose(api, small)["reason"] == "policy"
    proxy.delay = 0
    wait_until(lambda: choose(api, name)["reason"] == "policy", "it to be loaded", 10)


@pytest.mark.parametrize("definition", [LARGE, {"context": NUMBERS, "policy": "thompson"}])
def test_a_worker_far_behind_catches_up_with_nothing_large_among_the_commits(staged, definition):
    name, urgent_bytes = staged.create(**definition), []

    async def work():
        copy = LocalCopy(Store(Topology(staged.redis.url), lambda: staged.now), key_of(name))
        read = copy.store.read

        async def measured(*arguments, bulk=False):
            result = await read(*arguments, bulk=bulk)
            if not bulk:
                urgent_bytes.append(sum(map(len, [result.snapshot or b"", *result.entries])))
            return result

        copy.store.read = measured
        for sizes in ([], [300] * 2, [5] * 20, [400] * 4, [1, 300, 1]):
            for size in sizes:
                reward_all(staged.api, choose_many(staged.api, name, size, context=CONTEXT), 1)
            staged.wait(1)
            await copy.read(Lookups())
            copy.state.fold()
            expected = stats(staged.api, name)["decisions"]
            assert copy.state.made == copy.state.tallies["applied"] == expected
        await copy.store.topology.close()

    asyncio.run(work())
    assert max(urgent_bytes) < 300_000


def test_a_turn_goes_to_the_lowest_rank_and_survives_cancellation():
    async def work():
        lock, ranks, order = PriorityLock(), {"first": 9, "a": 3, "b": 2, "c": 1, "d": 0}, []

        async def take(name):
            async with lock.hold(lambda: (ranks[name],)):
                order.append(name)
                await asyncio.sleep(0)
                ranks["a"] = -1

        tasks = [asyncio.create_task(take(name)) for name in ranks]
        await asyncio.sleep(0)
        tasks[-1].cancel()
        await asyncio.wait(tasks)
        return order, lock.busy_seconds

    assert asyncio.run(work()) == (["first", "a", "c", "b"], 0)
