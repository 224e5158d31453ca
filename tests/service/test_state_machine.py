"""Any mix of traffic, redefinitions, forgotten arms, time and restarts agrees with a ledger."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tests.service.calls import batch, ok, stats

MOST = 5
SEEDS, WORKERS = st.integers(0, 2**16), st.integers(0, 1)
POLICIES = ["auto", "auto", "thompson", "ucb", "exp3", "linucb", "uniform"]


@dataclass
class Decision:
    arm: str
    deadline: float
    confirm: bool
    baseline: tuple | None
    """The control and the holdout's share, if the control could be served."""
    held_out: bool
    forgotten: bool = False
    shown: bool = False
    events: dict = field(default_factory=dict)

    @property
    def counts(self):
        return self.shown or not self.confirm

    @property
    def reward(self):
        return min(max(sum(self.events.values()), 0), MOST)


class Experiment(RuleBasedStateMachine):
    def __init__(self, staged):
        super().__init__()
        self.staged, self.name = staged, staged.create(arms=["0"], **self.fixed())
        self.first_arm, self.decisions = 0, {}

    @staticmethod
    def fixed():
        return {"context": {"x": "number", "kind": "category"}}

    def api(self, worker):
        return self.staged.workers[worker].api

    @initialize(seed=SEEDS)
    def begin(self, seed):
        self.redefine(0, seed, 0)
        self.choose(1, seed)

    @rule(worker=WORKERS, seed=SEEDS, step=st.sampled_from([-3, 0, 1, 4, 9]))
    def redefine(self, worker, seed, step):
        rng = random.Random(seed)
        self.first_arm += step
        arms = [
            {"name": str(self.first_arm + n), "paused": n > 0 and rng.random() < 0.25}
            for n in range(rng.randint(2, 5))
        ]
        self.definition = self.fixed() | {
            "arms": arms,
            "policy": rng.choice(POLICIES),
            "reward": {"max": MOST, "aggregate": "sum", "window": rng.choice([600, 7200])},
            "confirm": rng.random() < 0.3,
            "control": rng.choice(arms)["name"],
            "holdout": rng.choice([0.3, 0.5]),
        }
        ok(self.api(worker).put(f"/experiments/{self.name}", json=self.definition))
        remembered = stats(self.api(worker), self.name)["arms"]
        for decision in self.decisions.values():
            if decision.arm not in remembered:
                assert decision.deadline <= self.staged.now
                decision.forgotten = True

    @rule(worker=WORKERS, seed=SEEDS)
    def choose(self, worker, seed):
        rng, definition = random.Random(seed), self.definition
        active = [arm["name"] for arm in definition["arms"] if not arm["paused"]]
        requests = []
        for _ in range(rng.choice([1, 40, 300])):
            optional = {
                "count": rng.randint(1, 3),
                "context": {"x": rng.gauss(0, 100), "kind": rng.choice("abc")},
                "eligible": rng.sample(active, rng.randint(1, len(active))),
            }
            chosen = {key: value for key, value in optional.items() if rng.random() < 0.4}
            requests.append({"experiment": self.name} | chosen)
        for request, reply in zip(
            requests, batch(self.api(worker), "choose", requests), strict=True
        ):
            baseline = definition["control"], definition["holdout"]
            for slot in reply.get("slate", [reply]):
                self.decisions[slot["decision_id"]] = Decision(
                    slot["arm"],
                    self.staged.now + definition["reward"]["window"],
                    definition["confirm"],
                    baseline if baseline[0] in request.get("eligible", active) else None,
                    slot["reason"] == "holdout",
                )

    @rule(worker=WORKERS, seed=SEEDS)
    def report(self, worker, seed):
        rng, sent, expected = random.Random(seed), [], []
        for id_ in rng.choices(list(self.decisions)[-900:], k=200):
            decision, outcome = self.decisions[id_], {"shown": True}
            if decision.forgotten:
                continue
            if rng.random() < 0.8:
                outcome = {"reward": rng.randint(-2, 4), "event_id": rng.randrange(3)}
            known = decision.shown if "shown" in outcome else outcome["event_id"] in decision.events
            late = self.staged.now > decision.deadline
            sent.append({"decision_id": id_} | outcome)
            expected.append({"status": "duplicate" if known else "late" if late else "applied"})
            if not (known or late):
                decision.shown = True
                if "reward" in outcome:
                    decision.events[outcome["event_id"]] = outcome["reward"]
        assert batch(self.api(worker), "feedback", sent) == expected

    @rule(seconds=st.sampled_from([7, 701, 7301]))
    def wait(self, seconds):
        self.staged.wait(seconds)

    @rule(worker=WORKERS)
    def restart(self, worker):
        self.staged.restart(worker)

    @invariant()
    def counts_agree(self):
        # One worker is seldom asked, so that it falls behind and must catch up.
        self.check_counts(stats(self.api(0), self.name))

    def check_counts(self, found):
        counted = [each for each in self.decisions.values() if each.counts]
        assert found["decisions"] == found["observations"] + found["pending"] == len(counted)
        assert found["unconfirmed"] == len(self.decisions) - len(counted)
        for name, arm in found["arms"].items():
            own = [each for each in counted if each.arm == name and not each.forgotten]
            assert arm["decisions"] == arm["observations"] + arm["pending"] == len(own)
            assert arm["reward_sum"] == pytest.approx(sum(each.reward for each in own))
            assert arm["pending"] >= sum(
                each.deadline > self.staged.now and not each.events for each in own
            )

    def teardown(self):
        self.staged.wait(7201)
        groups = defaultdict(lambda: ([], []))
        for each in self.decisions.values():
            if each.counts and each.baseline:
                groups[each.baseline][each.held_out].append(each.reward)
        gains = [
            sum(own) - len(own) * sum(held) / len(held)
            for own, held in groups.values()
            if own and held
        ]
        for worker in (0, 1):
            self.check_counts(found := stats(self.api(worker), self.name))
            assert found["pending"] == 0
            if gains:
                assert found["lift"]["total"] == pytest.approx(sum(gains), abs=1e-4)
        self.api(0).delete(f"/experiments/{self.name}").raise_for_status()


@pytest.mark.long
def test_the_stats_agree_with_a_ledger(staged, monkeypatch):
    monkeypatch.setattr("service.domain.stored_definition._FEWEST_REMEMBERED", 1)
    staged.add_worker()
    size = settings(max_examples=12, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Experiment(staged), settings=size)
