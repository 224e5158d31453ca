import json

import pytest
from click.testing import CliRunner

from policies.simulation.catalogue import alone, traffic
from service.cli import main


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    for module in (alone, traffic):
        monkeypatch.setattr(module, "ROUNDS", 8)


def simulate(*arguments, shops=2):
    return CliRunner().invoke(main, ["simulate", "catalogue", *arguments, "--shops", str(shops)])


def test_sharing_earns_more_than_an_experiment_for_each_product():
    # About one small shop in 25 is misled by its first orders. The second of these is such a one.
    score = json.loads(simulate("small", "--alone", "--json", shops=4).stdout)["small"]
    assert score["alone"] < score["served"] < score["best"]
    assert score["won"] == pytest.approx(score["served"] / score["best"])


def test_the_table_leaves_out_what_a_world_does_not_have():
    lines = simulate("right", "--alone", "--products", "20", "--visits", "2000").stdout.splitlines()
    assert "each alone" in lines[-2]
    assert lines[-1].split()[:2] == ["right", "+0.0%"]
    assert len(lines[-1].split()) == 5
    assert "there is no world 'nowhere'; try constant" in simulate("nowhere").output
