"""apply, list, stats, choose, feedback, import and export, against a real service."""

import gzip
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from service.cli import COMMANDS, main
from service.cli.exits import UnreachableError
from service.cli.remote import Remote
from service.files.tables.table import open_table


@pytest.fixture
def run(service, tmp_path, monkeypatch):
    """Runs a command in this process, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0, stdin=None):
        environment = {"MANYARMS_URL": service.url, "MANYARMS_KEY": None}
        result = CliRunner().invoke(main, arguments, stdin, environment, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments and not code else result.output

    return run


@pytest.fixture
def totals(api):
    def totals(name):
        arms = api.get(f"/experiments/{name}/stats").json()["arms"]
        return {name: (arm["observations"], arm["reward_sum"]) for name, arm in arms.items()}

    return totals


def test_apply_shows_a_diff_and_a_dry_run_changes_nothing(run, api, unique_name):
    name = unique_name()
    first, second = f"{name}: {{arms: [no, 1.10]}}", f"{name}: {{arms: [1.10, on], explore: 0.1}}"
    assert f"{name}: would create" in run("apply", "-", "--dry-run", stdin=first)
    assert api.get(f"/experiments/{name}").status_code == 404
    assert run("apply", "-", stdin=first) == f"{name}: created\n  + arms.no\n  + arms.1.10\n"
    assert run("apply", "-", stdin=first) == f"{name}: unchanged\n"
    diff = "\n  - arms.no\n  + arms.on\n  ~ explore 0.0 -> 0.1\n"
    assert run("apply", "-", "--dry-run", stdin=second) == f"{name}: would update{diff}"
    assert run("apply", "-", stdin=second) == f"{name}: updated{diff}"
    assert run("apply", "-", "--json", stdin=second)["experiments"][0]["action"] == "unchanged"


def test_apply_checks_every_definition_before_it_changes_any(run, api, unique_name):
    good, bad = unique_name(), unique_name()
    message = run(
        "apply", "-", stdin=f"{good}: {{arms: [a]}}\n{bad}: {{arms: [a], polcy: ucb}}", code=1
    )
    assert f"line 2: '{bad}'" in message
    assert "policy" in message
    assert api.get(f"/experiments/{good}").status_code == 404


def test_apply_resets_only_when_allowed_and_only_what_it_must(run, new_experiment, totals):
    kept, lost = new_experiment(arms=["a"]), new_experiment(arms=["a"])
    for name in (kept, lost):
        assert "Imported 1 observation." in run("import", name, "-", stdin="arm,reward\na,1\n")
    file = f"{kept}: {{arms: [a], explore: 0.1}}\n{lost}: {{arms: [a], reward: {{goal: minimize}}}}"
    assert "--reset" in run("apply", "-", stdin=file, code=6)
    run("apply", "-", "--reset", "--dry-run", stdin=file)
    assert totals(lost) == {"a": (1, 1)}
    run("apply", "-", "--reset", stdin=file)
    assert (totals(kept), totals(lost)) == ({"a": (1, 1)}, {"a": (0, 0)})


def test_choose_feedback_stats_and_list(run, new_experiment):
    arm = "[bold]:smile:"
    name = new_experiment(arms=[arm, "b"], reward={"aggregate": "sum", "max": 5})
    decision_id = run("choose", name, "--eligible", arm, "--unit", "ann", "--id-only").strip()
    assert run("feedback", decision_id, "3") == "applied\n"
    assert "--event-id" in run("feedback", decision_id, "3")
    refund = ["--experiment", name, "--unit", "ann", "--event-id", "refund", "-1"]
    assert run("feedback", *refund, "--json") == {"status": "applied"}
    assert run("stats", name, "--json")["arms"][arm]["reward_sum"] == 2
    report = run("stats", name, "--top", "1").splitlines()
    assert report[0] == f"{name}: 1 decision, 1 observation, 0 pending"
    assert report[3].startswith("and 1 more arm;")
    assert report[2].split()[:3] == [arm, "1", "1"]
    assert [name, "auto", "2", "1"] in [line.split() for line in run("list").splitlines()]
    assert len(run("choose", name, "--count", "2").splitlines()) == 3


def test_stats_totals_a_prefix(run, unique_name):
    prefix = unique_name() + "/"
    run("apply", "-", stdin=f"{prefix}a: {{arms: [x]}}\n{prefix}b: {{arms: [x]}}")
    for name in "abb":
        run("choose", prefix + name)
    assert "3 decisions" in run("stats", "--prefix", prefix)
    assert len(run("list", "--prefix", prefix, "--json")["experiments"]) == 2


def test_watch_refreshes_until_interrupted(service, api, new_experiment, monkeypatch):
    name, pauses = new_experiment(), []

    def pause(seconds):
        if pauses:
            raise KeyboardInterrupt
        pauses.append(seconds)
        api.post("/choose", json={"experiment": name})

    monkeypatch.setattr("service.cli.commands.stats.sleep", pause)
    result = CliRunner().invoke(main, ["stats", name, "--watch", "--json", "--url", service.url])
    assert [json.loads(line)["decisions"] for line in result.stdout.splitlines()] == [0, 1]
    assert (result.exit_code, pauses) == (0, [2])


def test_an_import_counts_once_however_its_file_was_saved(run, new_experiment, totals):
    name = new_experiment()
    clean = "arm,count,reward_sum\nred,100,4.5\ngreen,50,5\n"
    assert "Would import 150" in run("import", name, "-", "--dry-run", stdin=clean)
    assert "Imported 150" in run("import", name, "-", stdin=clean)
    resaved = "\ufeffMarch\r\nArm;Views;Clicks\r\nred;100;4,5\r\ngreen;50;5\r\n"
    columns = ["--column", "count=views", "--column", "reward_sum=clicks"]
    assert "imported before" in run("import", name, "-", *columns, stdin=resaved)
    assert totals(name) == {"red": (100, 4.5), "green": (50, 5)}


@pytest.mark.parametrize("context", [{}, {"age": "number"}])
@pytest.mark.parametrize(
    ("first_id", "second_id"), [([], []), (["--id=a"], []), (["--id=a"], ["--id=a"])]
)
@pytest.mark.parametrize(
    ("first", "grown"),
    [
        ("arm,reward\n" + "red,1\n" * 3, "arm,reward\n" + "red,1\n" * 3 + "green,0\n" * 2),
        ("arm,reward\n" + "red,1\n" * 3, "arm,reward\n" + "green,0\n" * 2 + "red,1\n" * 3),
        ("arm,count,reward_sum\nred,3,3\n", "arm,count,reward_sum\nred,5,3\n"),
    ],
    ids=["appended", "newest first", "running totals"],
)
def test_a_file_that_has_grown_is_refused(
    run, new_experiment, totals, monkeypatch, first, grown, first_id, second_id, context
):
    monkeypatch.setattr("service.domain.limits.IMPORT_ROWS", 2)
    name = new_experiment(context=context)
    run("import", name, "-", *first_id, stdin=first)
    for dry_run in (["--dry-run"], []):
        assert "twice" in run("import", name, "-", *second_id, *dry_run, stdin=grown, code=6)
    assert totals(name) == {"red": (3, 3), "green": (0, 0)}
    for _ in range(2):
        run("import", name, "-", "--id=b", stdin="arm,reward\ngreen,0\ngreen,0\n")
    assert "imported before" in run("import", name, "-", *first_id, stdin=first)
    assert totals(name) == {"red": (3, 3), "green": (2, 0)}


def test_an_interrupted_import_goes_on_where_it_stopped(run, new_experiment, totals, monkeypatch):
    monkeypatch.setattr("service.domain.limits.IMPORT_ROWS", 2)
    name, log = new_experiment(context={"age": "number"}), "arm,reward\n" + "red,1\n" * 5
    call = Remote.call

    def cut_off(remote, method, path, body=None, **query):
        if body and body["import_id"].endswith("/2") and not query["dry_run"]:
            raise UnreachableError("cut off")
        return call(remote, method, path, body, **query)

    with monkeypatch.context() as patch:
        patch.setattr(Remote, "call", cut_off)
        assert "again" in run("import", name, "-", stdin=log, code=3)
    assert "Imported 3 " in run("import", name, "-", stdin=log)
    assert totals(name)["red"] == (5, 5)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            "arm,reward\nred,1\ngren,1\n",
            "line 3: the experiment has no arm 'gren' (is it 'green'?)",
        ),
        ("arm,reward\nred,1\nred,2\n", "line 3: the reward 2 is outside"),
        ("arm,count,reward_sum\nred,5,1\nred,5,6\n", "line 3: 5 rewards in"),
        ("arm,count,reward_sum\nred,1,6\n", "line 2: 1 reward in"),
        ("arm,count,reward_mean\nred,5,1e308\n", "line 2: 5 rewards in"),
        ("arm,count,reward\nred,5,1\n", "could be a sum or a mean"),
        ("arm,views,reward_sum\nred,5,1\n", "--column count="),
        ("arm,views,clicks\nred,5,1\n", "--column reward_sum="),
        ("arm,reward\n", "no rows to import"),
    ],
)
def test_a_faulty_import_changes_nothing(run, new_experiment, totals, table, message):
    name = new_experiment()
    assert message in run("import", name, "-", stdin=table, code=1)
    assert totals(name) == {"red": (0, 0), "green": (0, 0)}


def test_an_import_matches_accents_however_they_are_stored(run, new_experiment, totals):
    name = new_experiment(arms=["grün"], context={"town": ["Köln"]})
    run("import", name, "-", stdin="arm,reward,town\ngru\u0308n,1,Ko\u0308ln\n")
    assert totals(name) == {"grün": (1, 1)}


def test_a_log_with_context_goes_in_parts_or_not_at_all(run, new_experiment, totals, monkeypatch):
    monkeypatch.setattr("service.domain.limits.IMPORT_ROWS", 2)
    name = new_experiment(context={"device": ["phone", "desk"], "age": "number"})
    log = "arm,reward,device,age\n" + "red,1,phone,30\n" * 4 + "green,,desk,\nblue,1,desk,1\n"
    last = '{"arm": "red", "reward": 1, "context": {"age": "old"}}'
    run("import", name, "-", stdin='{"arm": "red", "reward": 1}\n' * 4 + last, code=1)
    result = run("import", name, "-", "--skip-unknown", "--json", stdin=log)
    assert result["notes"] == {"without a reward, counted as 0": 1, "skipped: of an unknown arm": 1}
    assert totals(name) == {"red": (4, 4), "green": (1, 0)}


@pytest.mark.parametrize("file", ["log.jsonl", "log.csv.gz"])
def test_an_export_can_be_imported(run, new_experiment, totals, tmp_path, file):
    definition = {"arms": ["=1+1", "b"], "context": {"zip": "category", "age": "number"}}
    source, copy = new_experiment(**definition), new_experiment(**definition)
    context = ["--context", "zip=007", "--context", "age=1.50"]
    for arm, reward in [("=1+1", "1"), ("=1+1", "0.5"), ("b", "0")]:
        run(
            "feedback",
            run("choose", source, "--eligible", arm, *context, "--id-only").strip(),
            reward,
        )
    run("choose", source, *context)  # still pending, so not yet a 0
    run("export", source, "-o", file, "--since", "1h")
    with open_table(file) as log:
        assert [row.optional_json("context") for row in log] == [{"zip": "007", "age": 1.5}] * 4
    run("import", copy, file)
    assert totals(copy) == totals(source) == {"=1+1": (2, 1.5), "b": (1, 0)}
    assert run("export", source, "--until", "2001-01-01") == ""
    if file.endswith(".gz"):
        assert gzip.decompress((tmp_path / file).read_bytes()).startswith(b"time,")


def test_mistakes_name_their_fix_and_have_their_own_exit_codes(run, new_experiment, closed_url):
    name = new_experiment()
    assert "Did you mean 'stats'" in run("stat", code=2)
    assert "--event-id" in run("feedback", "id", "1", "--eventid", "x", code=2)
    assert "should be a number" in run("stats", name, "--watch", "--interval", "nan", code=2)
    assert "manyarms serve" in run("list", "--url", closed_url, code=3)
    assert "no-such-name" in run("stats", "no-such-name", code=5)
    assert "eligible" in run("choose", name, "--eligible", "blue", code=1)
    assert "no folder" in run("export", name, "-o", "nowhere/log.csv", code=2)


def test_keys(run, start_service, shared_redis):
    url = start_service(shared_redis.url, admin_keys="a" * 32, api_keys="b" * 32).url
    for key in ([], ["--key", "wrong"], ["--key", "b" * 32]):
        assert "MANYARMS_KEY" in run("list", "--url", url, *key, code=4)
    run("list", "--url", url, "--key", "a" * 32)


def test_a_name_that_the_terminal_cannot_show(manyarms, service, new_experiment):
    done = manyarms(
        "choose",
        new_experiment(arms=["€ł"]),
        "--url",
        service.url,
        env={"PYTHONIOENCODING": "latin-1"},
    )
    assert "\\u20ac\\u0142" in done.stdout


def test_completion(manyarms):
    words = {"_MANYARMS_COMPLETE": "bash_complete", "COMP_CWORD": "1", "COMP_WORDS": "manyarms ex"}
    assert manyarms(env=words).stdout == "plain,export\n"
    words |= {"COMP_CWORD": "2", "COMP_WORDS": "manyarms apply --dr"}
    assert manyarms(env=words).stdout == "plain,--dry-run\n"


def test_help_loads_no_heavy_library():
    modules = ", ".join(f"service.cli.commands.{module}" for module, _ in COMMANDS.values())
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "pydantic", "httpx", "redis", "rich"}.isdisjoint(loaded)
