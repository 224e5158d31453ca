"""Syncs, definitions and voiding share the commit queue with traffic, also when things go wrong."""

import asyncio
import signal

import pytest

from service.domain.errors import Unavailable
from service.management.retention import Retention
from service.serving.calls import answer_to
from service.serving.engine import Engine
from service.serving.voiding import mark_void
from service.store.connections import node
from service.store.connections.topology import Topology
from service.store.store import Store
from tests.service.calls import choose_many, ok


@pytest.fixture
def with_engine(staged):
    """Runs a test's coroutine with an engine that does no housekeeping."""

    async def run(test):
        engine = Engine(Store(Topology(staged.redis.url), lambda: staged.now))
        try:
            await asyncio.wait_for(test(engine), 30)
        finally:
            staged.redis.send(signal.SIGCONT)
            await engine.close()

    return lambda test: asyncio.run(run(test))


def choice(engine, name):
    return answer_to(lambda done: engine.choose([{"experiment": name}], 0, done))


def test_waiting_jobs_fail_together_when_redis_hangs(staged, with_engine, monkeypatch):
    monkeypatch.setattr(node, "_URGENT_SECONDS", 0.3)
    name, reads = staged.create(), []

    async def test(engine):
        queue, _ = await engine.synced(name)
        read = queue.copy.read
        monkeypatch.setattr(queue.copy, "read", lambda wanted: reads.append(1) or read(wanted))
        staged.redis.send(signal.SIGSTOP)
        jobs = [queue.mark([(b"", n)], mark_void) for n in range(3)] + [queue.sync()]
        failures = await asyncio.gather(*jobs, return_exceptions=True)
        assert [type(each) for each in failures] == [Unavailable] * 4
        assert len(reads) == 1
        staged.redis.send(signal.SIGCONT)
        assert await queue.sync()

    with_engine(test)


def test_jobs_and_traffic_take_turns_and_a_cancelled_job_harms_neither(staged, with_engine):
    name = staged.create()

    async def test(engine):
        queue, state = await engine.synced(name)
        jobs = [asyncio.create_task(queue.mark([(b"", n)], mark_void)) for n in range(10)]
        await asyncio.sleep(0)
        jobs[0].cancel()
        (decision,) = await choice(engine, name)
        assert decision["reason"] == "policy"
        assert not jobs[-1].done()
        while not jobs[-1].done():
            await asyncio.gather(choice(engine, name), choice(engine, name))
        assert state.tallies["void"] == 10

    with_engine(test)


def test_a_damaged_state_gives_an_error_for_a_fallback(staged, with_engine, monkeypatch):
    name = staged.create()

    async def test(engine):
        await choice(engine, name)
        queue, state = await engine.synced(name)
        monkeypatch.setattr(state.periods, "add", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            state.fold()
        queue.copy.node.up = False
        (answer,) = await choice(engine, name)
        assert isinstance(answer, Unavailable)

    with_engine(test)


def test_retention_follows_a_reset_by_another_worker_at_once(staged, with_engine):
    name = staged.create()

    async def test(engine):
        queue, old = await engine.synced(name)
        ok(staged.api.post(f"/experiments/{name}/reset"))
        choose_many(staged.api, name, 10)
        await Retention(engine).expire(queue.copy)
        assert queue.copy.state is not old
        assert queue.copy.state.made == 10

    with_engine(test)
