"""A short run of the fault suite, and proof that its audit can fail."""

from random import Random

import pytest
from click.testing import CliRunner

from loadtest.faults import scenarios
from loadtest.faults.__main__ import main
from loadtest.faults.audit import (
    DISAGREED,
    LOST,
    TWICE,
    WRONG,
    ExperimentRecord,
    Findings,
    ReceivedDecision,
    SentReward,
    audit,
)
from loadtest.faults.deployment import deployed
from loadtest.faults.run import Outcome, run, schedule
from loadtest.faults.soak import Peaks, is_growing

RATE = 2_000
NOTICED = {"kill-redis", "stall-redis", "fill-redis", "fill-disk", "lose-replies", "kill-primary"}


@pytest.mark.parametrize(
    ("kind", "only"),
    [
        ("standalone", ()),
        ("address", ("move-address",)),
        ("sentinel", ("kill-primary", "switch-over", "partition")),
        ("cluster", ("kill-primary", "reshard")),
    ],
)
def test_a_short_run_loses_nothing_and_counts_nothing_twice(kind, only, redis_on_path):
    rng, outcome = Random(1), Outcome()
    faults = schedule(kind, None, rng, only)
    with deployed(kind, redis_on_path) as deployment:
        run(deployment, faults, rng, RATE, outcome)
    assert outcome.violations[:3] == []
    assert outcome.counts["rewards"] > 0
    assert set(outcome.effects) == set(faults)
    for name in NOTICED.intersection(faults):
        assert outcome.effects[name].seen["fallbacks"], name


def test_a_redis_that_forgets_is_caught(monkeypatch, redis_on_path):
    def forget(callers, rng):
        (node,) = callers.deployment.redis.nodes
        node.client.config_set("appendonly", "no")
        callers.wait_served()
        node.kill()
        node.start()

    monkeypatch.setitem(scenarios.FAULTS, "kill-redis", scenarios.Fault(forget, ("standalone",)))
    result = CliRunner().invoke(
        main, ["standalone", "--only=kill-redis", "--server", redis_on_path]
    )
    assert result.exit_code == 1
    assert f"{LOST}: " in result.stdout


def row(id_="1", reward=5, arm="a", status="answered"):
    return {"decision_id": id_, "reward": reward, "arm": arm, "status": status}


def found(log, statuses=("applied", "duplicate"), off=0, fails_over=False, **record):
    """The kinds of violation, for one decision that was sent a reward of 5."""
    counted = [each for each in log if each["status"] != "void"]
    rewards = [each["reward"] for each in counted if each["reward"]]
    arm = {
        "decisions": len(counted),
        "observations": len(rewards),
        "reward_sum": sum(rewards) + off,
    }
    decisions, findings = {"1": ReceivedDecision("a", 0.0, (SentReward(5, statuses),))}, Findings()
    stats = [{"experiment": "x", "arms": {"a": arm}}]
    audit(ExperimentRecord(decisions, **record), log, stats, findings, fails_over)
    return {kind for kind, _ in findings.violations}


STRAY = row("2", None, status="pending")


@pytest.mark.parametrize(
    ("log", "case", "kinds"),
    [
        ([row()], {}, set()),
        ([row(reward=None)], {}, {LOST}),
        ([], {"fails_over": True}, {LOST}),
        ([], {"erased": 1.0}, set()),
        ([], {"erased": -1.0}, {LOST}),
        ([], {"statuses": ("stale",)}, {WRONG}),
        ([], {"statuses": ("stale",), "fails_over": True}, set()),
        ([row(reward=10)], {}, {TWICE}),
        ([row(), row()], {}, {TWICE}),
        ([row()], {"statuses": ("applied", "applied")}, {TWICE}),
        ([row(), row("2")], {"replies_lost": 1}, {TWICE}),
        ([row(reward=None)], {"statuses": ("stale",)}, {WRONG}),
        ([row(reward=None, status="void")], {"statuses": ()}, {WRONG}),
        ([row(arm="b")], {}, {WRONG, DISAGREED}),
        ([row(), STRAY], {}, {WRONG}),
        ([row(), STRAY], {"replies_lost": 1}, set()),
        ([row(), STRAY | {"status": "void"}], {}, set()),
        ([row()], {"off": 1}, {DISAGREED}),
    ],
)
def test_the_audit_names_each_kind_of_violation(log, case, kinds):
    assert found(log, **case) == kinds


@pytest.mark.parametrize(
    ("decisions", "redis", "worker", "growing"),
    [
        ((341, 272, 258, 282), (17, 13, 13, 14), (138, 138, 139, 139), False),
        ((331, 319, 505, 538), (15, 15, 25, 25), (138, 138, 138, 139), False),
        ((59, 45, 38, 68), (9, 13, 16, 24), (135, 135, 136, 136), True),
        ((300, 300, 300, 300), (15, 15, 15, 15), (140, 150, 160, 170), True),
    ],
)
def test_the_soak_tells_growth_from_a_change_of_rate(decisions, redis, worker, growing):
    assert is_growing(list(map(Peaks, decisions, redis, worker))) is growing
