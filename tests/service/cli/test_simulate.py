import json

import pytest
from click.testing import CliRunner

from policies.simulation import published
from service.cli import main

STOCHASTIC = ["bernoulli", "gaussian", "switching", "drifting", "correlated", "experts"]
SMALL = ["--rounds", "30", "--runs", "2"]


def simulate(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)], catch_exceptions=False)


def scores(*arguments):
    result = simulate(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return {score["policy"]: score for score in json.loads(result.stdout)["policies"]}


@pytest.fixture
def forecasts(tmp_path):
    path = tmp_path / "forecasts.csv"
    path.write_text(
        "day,actual,near,far\n" + "".join(f"{d},{d},{d + 1},{d - 5}\n" for d in range(9))
    )
    return [path, "--ignore", "day", "--truth", "actual"]


@pytest.mark.parametrize("world", [*STOCHASTIC, "oblivious", "adaptive"])
def test_every_world_runs_with_its_defaults_and_names_its_regret(world):
    result = simulate(world, *SMALL)
    assert result.exit_code == 0, result.output
    assert " regret" in result.output
    assert ("pseudo-regret" in result.output) == (world in STOCHASTIC)


def test_a_sweep_tries_each_value_and_draws_it(tmp_path):
    plot = tmp_path / "sweep.png"
    arguments = ["--means", "1,0", "-p", "etc", "-p", "UCB:sigma=0", "--sweep", "m=2,5"]
    found = scores("bernoulli", *SMALL, *arguments, "--plot", plot)
    assert {label: score["gap_x_pulls"] for label, score in found.items()} == {
        "etc m=2": [0, 2],
        "etc m=5": [0, 5],
        "UCB:sigma=0": [0, 1],
    }
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_table_is_scored_in_its_own_units(forecasts, tmp_path):
    plot = tmp_path / "regret.svg"
    found = scores(
        "table", *forecasts, "-p", '{"name": "etc", "m": 2}', "-p", "hedge", "--plot", plot
    )
    assert found["etc"]["regret"]["mean"][-1] == pytest.approx(2 * (5 - 1))
    assert found["hedge"]["full_feedback"]
    assert found["hedge"]["regret"]["mean"][-1] < found["hedge"]["bound"]
    assert "its bound" in plot.read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bernoulli -p exp3:gamma=2", "exp3: gamma: Input should be less than or equal to 1"),
        ("bernoulli -p ucb:sigam=2", "sigam: no such parameter"),
        ("bernoulli -p nope", "there is no policy 'nope'"),
        ("bernoulli -p etc", "etc: m: give `m`"),
        ("bernoulli -p ucb:half_life=6h", "no clock"),
        ("bernoulli --means 0.5,nan", "from 0 to 1"),
        ("bernoulli -p ucb --sweep m=1,2", "none of these policies has a parameter 'm'"),
        ("bernoulli --plot missing/plot.png", "there is no folder 'missing'"),
        ("bernoulli --runs 100000 --learn-every 1000", "at most 10,000,000"),
        ("gaussian -p weighted_majority", "needs rewards of 0 or 1"),
        ("gaussian --sigma nan", "should be a number"),
        ("adaptive --prices 3,2,1,0.5", "rising order"),
        ("adaptive --learn-every 5", "learn after each one"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    result = simulate(*arguments.split())
    assert (result.exit_code, cause in result.output) == (2, True), result.output


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("a,b\n1,0\n0,\n", [], "line 3"),
        ("a,b\n1,0\n0,7\n", ["--max", "1"], "b comes to 7"),
        ("a,b\n1,1\n1,1\n", [], "give --min and --max"),
        ("a,b\n1,0\n", ["--ignore", "b"], "two arms or more"),
        ("date,a,b\n2027-01-01,1,0\n", [], "--ignore"),
    ],
)
def test_a_fault_in_a_table_is_named(tmp_path, text, options, cause):
    (path := tmp_path / "table.csv").write_text(text)
    result = simulate("table", path, *options)
    assert (result.exit_code, cause in result.output) == (1, True), result.output


def test_published_fails_when_a_figure_differs(monkeypatch):
    close, far = (published.Figure("set-up", "ucb", 10, ours, 1, 0.5) for ours in (13.9, 14.1))
    monkeypatch.setattr(published, "all_figures", lambda runs, seed: [close, far])
    result = simulate("published")
    assert (result.exit_code, "differ: 1 of 2" in result.output) == (1, True)


@pytest.mark.parametrize("policy", ["hedge", "hedge:eta=1"])
def test_live_plays_a_table_through_the_service(service, api, forecasts, policy):
    result = simulate("live", *forecasts, "-p", policy, "--url", service.url, "--keep", "--json")
    found = json.loads(result.stdout)
    stats = api.get(f"/experiments/{found['experiment']}/stats").json()
    assert (found["rounds"], found["best_arm"]) == (9, "near")
    assert found["regret"] == pytest.approx((5 - 1) * stats["arms"]["far"]["decisions"])
    assert 0 < found["expected_regret"] <= found["bound"]
