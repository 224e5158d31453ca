"""`import` and `evaluate` on logs of decisions, against a known truth."""

import random
from collections import Counter
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pytest

from service.files.open_windows import CLOSED, MISS, PENDING, SUCCESS, open_rows
from tests.service.calls import choose, choose_many, ok, reward_all, stats, status


@pytest.fixture
def run(cli, service):
    return partial(cli, url=service.url)


@pytest.fixture
def on_stage(cli, staged):
    return partial(cli, url=staged.url)


def at(second):
    return datetime.fromtimestamp(1_800_000_000 + second, UTC).isoformat()


def row(second, status, arm="red", **fields):
    reward = {"answered": 1, "defaulted": 0}.get(status)
    known = {"time": at(second), "arm": arm, "probability": 0.5, "reward": reward}
    return known | {"status": status} | fields


def counts(result):
    return {arm: (each["count"], each["reward_sum"]) for arm, each in result.json["arms"].items()}


def serve(staged, name, rates, count, reported=1.0):
    """Only clicks are reported, and of those only a share so far."""
    rng = np.random.default_rng(count)
    for _ in range(count // 250):
        decisions = choose_many(staged.api, name, 250)
        reward_all(
            staged.api, decisions, lambda d: int(rng.random() < reported * rates[d["arm"]]) or None
        )
        staged.wait(1)


def test_evaluating_an_experiment_and_its_export(staged, on_stage):
    name, rates = staged.create(policy="epsilon_greedy", explore=0.4), {"red": 0.2, "green": 0.6}
    serve(staged, name, rates, 2000)
    evaluate = partial(on_stage, "evaluate", "--arm", "red", "--json")
    refusal = evaluate(name, code=1).stderr
    assert "may still get feedback" in refusal
    assert "--include-pending" in refusal
    closed = staged.closed(name)["arms"]
    serve(staged, name, rates, 3000, reported=0.3)

    live = evaluate(name).json
    assert live["decisions"] == 2000
    assert sum(live["notes"].values()) == 3000
    low, high = live["targets"][0]["doubly_robust"]["interval"]
    assert low <= 0.2 <= high
    everything = evaluate(name, "--include-pending").json
    assert everything["decisions"] == 5000
    assert everything["targets"][0]["doubly_robust"]["interval"][1] < 0.2
    assert evaluate(name, "--until", staged.moment(-60)).json["targets"] == live["targets"]

    for file in ("log.csv", "log.jsonl"):
        on_stage("export", name, "-o", file)
        assert evaluate(file).json == evaluate(file, "--default", "0").json == live
        imported = on_stage("import", staged.create(), file, "--json")
        assert imported.json["notes"] == live["notes"]
        assert counts(imported) == {
            arm: (each["observations"], each["reward_sum"]) for arm, each in closed.items()
        }


def test_the_rest_of_an_export_can_be_imported_later(staged, on_stage):
    name, copy, rates = staged.create(), staged.create(), {"red": 0.2, "green": 0.6}
    serve(staged, name, rates, 500)
    staged.closed(name)
    serve(staged, name, rates, 250)
    on_stage("export", name, "-o", "first.csv")
    since = on_stage("import", copy, "first.csv").stderr.split("open from ")[1].split(",")[0]
    whole = staged.closed(name)["arms"]
    on_stage("export", name, "-o", "rest.csv", "--since", since)
    on_stage("import", copy, "rest.csv", "--id", "rest")
    for arm, copied in stats(staged.api, copy)["arms"].items():
        assert all(copied[key] == whole[arm][key] for key in ("observations", "reward_sum"))


@pytest.mark.parametrize(("aggregate", "decisions"), [("first", 40), ("sum", 20)])
def test_an_answer_that_can_still_grow_is_not_final(
    staged, on_stage, monkeypatch, aggregate, decisions
):
    name = staged.create(reward={"aggregate": aggregate, "max": 5})
    for pause in (3601, 60):
        reward_all(staged.api, choose_many(staged.api, name, 20), 1)
        staged.wait(pause)
    monkeypatch.setattr("service.cli.commands.evaluate.time", lambda: staged.now)
    assert on_stage("evaluate", name, "--json").json["decisions"] == decisions


def test_a_shortened_window_frees_the_decisions_after_it(staged, on_stage):
    name, rates = staged.create(reward={"window": "30d"}), {"red": 0.3, "green": 0.3}
    serve(staged, name, rates, 250)
    staged.define(name, reward={"window": "1m"})
    serve(staged, name, rates, 500)
    staged.wait(61)
    serve(staged, name, rates, 250)
    assert on_stage("evaluate", name, "--json").json["decisions"] == 500


@pytest.mark.parametrize("reports_misses", [False, True])
def test_what_is_kept_has_the_true_mean(reports_misses):
    """One decision a second for 300 s. The window is 100 s, and successes are reported sooner."""
    rng, means = random.Random(0), []
    for _ in range(400):
        states = []
        for age in range(300, 0, -1):
            success = rng.random() < 0.3
            delay = rng.uniform(0, 30 if success else 100)
            if (success or reports_misses) and delay < age:
                states.append(SUCCESS if success else MISS)
            else:
                states.append(CLOSED if age > 100 else PENDING)
        found = open_rows(range(300), states, None)
        kept = [state for state, is_open in zip(states, found, strict=True) if not is_open]
        assert len(kept) >= 200
        means.append(kept.count(SUCCESS) / len(kept))
    # Three standard errors, 0.005, and one decision in 200.
    assert np.mean(means) == pytest.approx(0.3, abs=0.01)


MIXED = [
    *(row(second, "answered" if second % 4 else "defaulted") for second in range(40)),
    *(row(second, "defaulted", "green") for second in range(40)),
    row(1, "silent", "green"),
    row(2, "answered", reason="sticky"),
    row(3, "answered", reason="Sticky"),
    row(4, "void", reason="forced"),
    row(5, "answered", reason="FALLBACK"),
    row(6, "void"),
    row(7, "unconfirmed"),
    row(50, "answered"),
    row(50, "pending"),
    row(51, "answered", "blue"),
    row(52, "Pending", "green"),
]


@pytest.mark.parametrize("file", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize("seed", range(3))
def test_both_commands_skip_the_same_rows_in_any_order(run, save, new_experiment, file, seed):
    path = save(random.Random(seed).sample(MIXED, len(MIXED)), file)
    imported = run("import", new_experiment(arms=["red", "green", "blue"]), path, "--json")
    evaluated = run("evaluate", path, "--default", "0", "--json").json
    assert counts(imported) == {"red": (40, 30), "green": (41, 0)}
    assert evaluated["logged"]["value"] == pytest.approx(30 / 81)
    assert {each["target"] for each in evaluated["targets"]} == {"uniform", "arm red", "arm green"}
    assert imported.json["notes"] == evaluated["notes"]
    assert evaluated["notes"] == {
        "without a reward, counted as 0": 1,
        "skipped: sticky": 2,
        "skipped: forced": 1,
        "skipped: fallback": 1,
        "skipped: void": 1,
        "skipped: unconfirmed": 1,
        "skipped: pending": 2,
        "skipped: as recent as the pending ones": 2,
    }


def test_without_times_the_order_of_the_rows_decides(run, save):
    rows = [row(0, status) for status in ["defaulted", "answered"] * 10 + ["pending", "answered"]]
    rows = [{key: value for key, value in each.items() if key != "time"} for each in rows]
    assert run("evaluate", save(rows), "--json").json["decisions"] == 20
    assert "--column time=" in run("evaluate", save(rows[::-1])).stderr


def test_times_as_a_spreadsheet_saves_them(run, save):
    days = [("13/01/2027", "defaulted"), ("01/02/2027", "pending"), ("02/01/2027", "answered")]
    rows = [row(0, status, time=day) for day, status in days]
    assert run("evaluate", save(rows, "log.csv"), "--json").json["decisions"] == 2
    assert "--dates" in run("evaluate", save(rows[1:], "log.csv"), code=1).stderr


def test_the_first_quick_successes_of_a_young_log_are_no_sample(run, save, new_experiment):
    statuses = ["answered", "answered", *["pending", "answered"] * 20]
    path = save([row(second, status) for second, status in enumerate(statuses)])
    for command in (["evaluate"], ["import", name := new_experiment()]):
        assert "may still get feedback" in run(*command, path, code=1).stderr
    assert counts(run("import", name, path, "--include-pending", "--json")) == {"red": (42, 22)}


SLOTS = [("A", 1, 9000, 450), ("B", 1, 1000, 100), ("A", 3, 1000, 10), ("B", 3, 9000, 180)]


def slot_rows(is_log, first=1):
    if not is_log:
        return [
            {"arm": arm, "position": slot - 1 + first, "count": count, "reward_sum": clicks}
            for arm, slot, count, clicks in SLOTS
        ]
    return [
        {"arm": arm, "position": slot - 1 + first, "reward": int(index < clicks)}
        for arm, slot, count, clicks in SLOTS
        for index in range(count)
    ]


@pytest.mark.parametrize("is_log", [False, True])
def test_an_arm_is_not_blamed_for_its_slot(staged, on_stage, save, is_log):
    name = staged.create(arms=["A", "B"])
    on_stage("import", name, save(slot_rows(is_log), "slots.csv"))
    assert Counter(each["arm"] for each in choose_many(staged.api, name, 1000))["B"] > 900


def test_rows_with_context_keep_their_slots(run, save, sent, new_experiment):
    rows = [
        {"arm": "red", "reward": 1, "age": 30, "position": slot} for slot in (1, None, 2.0, 250)
    ]
    run("import", new_experiment(context={"age": "number"}), save(rows))
    assert [each.get("position", 1) for each in sent] == [1, 1, 2, 100]


def test_a_feature_named_position_is_not_a_slot(staged, on_stage, save, sent):
    source, copy = (staged.create(context={"position": "category"}) for _ in range(2))
    on_stage("import", copy, save([{"arm": "red", "reward": 1, "position": "goalkeeper"}]))
    assert sent == [
        {"arm": "red", "count": 1, "reward_sum": 1, "context": {"position": "goalkeeper"}}
    ]
    for slot in choose(staged.api, source, count=2, context={"position": "striker"})["slate"]:
        status(staged.api, slot, 1)
    on_stage("export", source, "-o", "log.csv")
    on_stage("import", copy, "log.csv", "--id", "export")
    assert [(each.get("position", 1), each["context"]["position"]) for each in sent] == [
        (1, "striker"),
        (2, "striker"),
    ]


def test_slots_that_count_from_zero(run, save, new_experiment):
    name = new_experiment(arms=["A", "B"])
    run("import", name, save(slot_rows(False)))
    path = save(slot_rows(False, first=0))
    assert "--first-position 0" in run("import", name, path, code=1).stderr
    again = run("import", name, path, "--first-position", "0", "--json")
    assert (again.json["status"], again.stderr) == ("duplicate", "")

    def log(first):
        return save([row(0, "answered", position=first + (n % 3 > 0)) for n in range(30)])

    assert "--first-position 0" in run("evaluate", log(0), code=1).stderr
    top = partial(run, "evaluate", "--position", "1", "--json")
    assert top(log(0), "--first-position", "0").json == top(log(1)).json


@pytest.mark.parametrize("position", ["2.4", "-1", "sidebar"])
def test_a_position_that_is_no_slot_can_be_left_unread(run, save, new_experiment, position):
    path = save([row(0, "answered", position=position)], "log.csv")
    for command in (["evaluate"], ["import", new_experiment()]):
        assert "line 2: position" in (refusal := run(*command, path, code=1).stderr)
        assert "--column position=" in refusal
        run(*command, path, "--column", "position=")


def summed(arm, count, total):
    return {"arm": arm, "count": count, "reward_sum": total, "reward_squares": total}


@pytest.mark.parametrize(
    ("definition", "table", "rows", "is_read_otherwise"),
    [
        (
            {},
            "arm,reward\nred,1\nred,\ngreen,0\n",
            [summed("red", 2, 1), summed("green", 1, 0)],
            False,
        ),
        ({}, "arm,reward,position\nred,1,1\nred,0,1\n", [summed("red", 2, 1)], False),
        ({}, "arm,reward,position\nred,1,1\nred,0,2\n", [summed("red", 2, 1)], True),
        ({}, "arm,reward,reason\nred,1,policy\nred,1,sticky\n", [summed("red", 2, 2)], True),
        (
            {},
            "arm,reward,status\nred,0,defaulted\nred,,pending\nred,1,answered\n",
            [summed("red", 2, 1)],
            True,
        ),
        (
            {},
            "arm,position,count,reward_sum\nred,1,9,2\nred,3,5,1\n",
            [{"arm": "red", "count": n, "reward_sum": total} for n, total in [(9, 2), (5, 1)]],
            True,
        ),
        (
            {"context": {"town": "category"}},
            "arm,reward,town\nred,1,Ko\u0308ln\n",
            [{"arm": "red", "reward_sum": 1, "context": {"town": "Ko\u0308ln"}}],
            True,
        ),
    ],
)
@pytest.mark.parametrize("import_id", [None, "march"])
def test_a_file_that_version_0_1_imported_is_a_duplicate(
    run, api, new_experiment, definition, table, rows, is_read_otherwise, import_id
):
    """`rows` are what that version sent for the table."""
    name = new_experiment(**definition)
    body = {"import_id": f"{import_id or 'unnamed'}/1", "rows": rows}
    observations = ok(api.post(f"/experiments/{name}/import", json=body))["observations"]
    named = ["--id", import_id] if import_id else []
    again = run("import", name, "-", *named, "--json", stdin=table)
    assert again.json["status"] == "duplicate"
    assert ("would count twice" in again.stderr) == is_read_otherwise
    assert stats(api, name)["imported"] == observations
