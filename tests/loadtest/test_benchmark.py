"""That the benchmark counts only real answers. Nothing here asserts on speed."""

from dataclasses import replace

import pytest

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.open_loop import run_open_loop
from loadtest.benchmark.shapes import DEFAULT, PLAIN, SHAPES
from loadtest.benchmark.system import fresh_system
from loadtest.benchmark.throughput import check_stats
from loadtest.benchmark.wrk import run_wrk

pytestmark = pytest.mark.usefixtures("redis_on_path")


@pytest.fixture(scope="module")
def system(redis_on_path):
    with fresh_system() as system:
        yield system


def test_every_shape_is_a_valid_experiment(system):
    for shape in SHAPES.values():
        system.call("PUT", f"/experiments/{shape.name}", shape.definition)
        assert system.call("GET", f"/experiments/{shape.name}/stats").json()["decisions"] == 0


@pytest.mark.parametrize(
    "shape",
    [
        replace(DEFAULT, name="batched", batch=20, priced=True, experiments=3, connections=4),
        replace(DEFAULT, name="ranked", slate=3, features=2, connections=4),
    ],
    ids=lambda shape: shape.name,
)
def test_wrk_and_the_stats_agree(program, system, shape):
    program("wrk")
    system.create(shape)
    load = run_wrk(system, shape, 1, seed=1)
    check_stats(system, shape, [load])
    with pytest.raises(BenchmarkError, match="observations"):
        check_stats(system, shape, [replace(load, applied=load.chosen + 1)])


def test_fallbacks_are_not_counted_as_answers(program):
    program("wrk")
    with fresh_system() as system:
        system.create(DEFAULT)
        system.call("POST", "/choose", {"experiment": DEFAULT.experiment_names[0]})
        system.redis.kill()
        with pytest.raises(BenchmarkError, match="fallback"):
            run_wrk(system, replace(DEFAULT, connections=1), 1, seed=1)
        arrivals = run_open_loop(system, DEFAULT, per_second=100, seconds=0.2)
    assert arrivals.refused == len(arrivals.latencies) > 0


def test_arrivals_do_not_wait_for_answers(system):
    system.create(DEFAULT)
    arrivals = run_open_loop(system, DEFAULT, per_second=2000, seconds=0.2)
    [stats] = system.stats(DEFAULT)
    assert arrivals.refused == 0
    assert stats["decisions"] + stats["observations"] == len(arrivals.latencies)
    # A Poisson count with mean 400 has a standard deviation of 20, however slow the server is.
    assert len(arrivals.latencies) == pytest.approx(400, abs=80)


def test_the_plain_service_checks_keys_and_counts_a_reward_once():
    with fresh_system(PLAIN.baseline) as system:
        system.create(PLAIN)
        choice = {"experiment": PLAIN.experiment_names[0]}
        stranger = system.http.post("/choose", json=choice, headers={"Authorization": "Bearer x"})
        assert stranger.status_code == 401
        decision = system.call("POST", "/choose", choice).json()
        reward = {"decision_id": decision["decision_id"], "reward": 0.5}
        statuses = [system.call("POST", "/feedback", reward).json()["status"] for _ in range(2)]
        assert statuses == ["applied", "duplicate"]
        counted = system.stats(PLAIN)[0]["arms"][decision["arm"]]
        assert counted == {"decisions": 1, "observations": 1, "reward_sum": 0.5}
