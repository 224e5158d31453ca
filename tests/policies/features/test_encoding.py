"""The state stays an exact sum while knots move and vocabularies fill."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies.auto import Auto
from policies.core.problem import MISSING, Contexts, Observations, Problem
from policies.features import encoding
from policies.features.layout import ColumnLayout
from policies.learning.learner import Learner

NUMBERS = st.one_of(
    st.integers(-3, 12).map(float),
    st.floats(-1e3, 1e3),
    st.floats(allow_infinity=False),
)
ROWS = st.lists(st.tuples(NUMBERS, st.integers(MISSING, 60)), min_size=1, max_size=80)


def observations(problem, rows):
    values, hashes = np.array(rows).T
    numbers = np.full((len(rows), problem.numbers), np.nan)
    numbers[:, 0], numbers[:, 1] = values, -values[::-1]
    hashes = hashes.astype(np.int64)
    each = np.arange(len(rows))
    contexts = Contexts(numbers, np.column_stack([hashes, hashes % 3 - 1, each % 2]))
    return Observations.of(each % 2, each % 3 / 2, layer=each // 2 % 2, contexts=contexts)


def columns_of(learner, numbers=(), codes=()):
    rows = max(len(numbers), len(codes))
    contexts = Contexts(
        np.reshape(numbers, (rows, -1)).astype(float), np.reshape(codes, (rows, -1)).astype(int)
    )
    learner.observe_contexts(contexts)
    return encoding.encode(ColumnLayout.of(learner.problem), learner.state, contexts)[:, 1:]


@pytest.mark.parametrize("numbers", [2, 25, 50], ids=["7_knots", "3_knots", "2_knots"])
@given(rows=ROWS, cuts=st.lists(st.integers(0, 80), max_size=4))
def test_batching_does_not_matter_and_everything_can_be_taken_back(numbers, rows, cuts):
    problem = Problem(2, numbers=numbers, categories=(None, 2, 2))
    seen = observations(problem, rows)
    at_once, in_parts = Learner(Auto(), problem, 2), Learner(Auto(), problem, 2)
    at_once.observe_contexts(seen.contexts)
    at_once.learn(seen)
    for start, stop in pairwise([0, *sorted(cuts), len(rows)]):
        if len((part := seen.take(slice(start, stop))).arm):
            in_parts.observe_contexts(part.contexts)
            in_parts.learn(part)
    for name, table in at_once.state.items():
        np.testing.assert_allclose(in_parts.state[name], table, rtol=0, atol=1e-9, err_msg=name)

    in_parts.learn(replace(seen, weight=-seen.weight))
    for table in in_parts.sums.values():
        np.testing.assert_allclose(table, 0, atol=1e-9)


def test_a_number_climbs_one_ramp_after_another():
    learner = Learner(Auto(), Problem(2, numbers=1))
    columns = columns_of(learner, [0, 10, 20, 30, 40, 50, 60, 25, np.nan])
    assert columns[-2].tolist() == [1, 1, 1, 0.5, 0, 0, 0]
    assert not columns[-1].any()


@pytest.mark.parametrize("numbers", [1, 25, 50])
@pytest.mark.parametrize("place", [10, 500])
def test_an_outlier_leaves_the_other_values_apart(numbers, place):
    values = np.random.default_rng(0).normal(size=(1000, numbers))
    values[place], values[place + 1], values[-2], values[-1] = 1e155, -1e155, -1, 1
    low, high = columns_of(Learner(Auto(), Problem(2, numbers=numbers)), values)[-2:]
    assert np.median((high - low).reshape(numbers, -1).sum(axis=1)) > 0.15


def test_a_number_that_keeps_growing_keeps_its_resolution():
    seconds = 1.8e9 + np.arange(20_000.0)
    columns = columns_of(Learner(Auto(), Problem(2, numbers=1)), seconds)
    assert (np.diff(columns[::2000].sum(axis=1)) > 0.05).all()


def test_the_first_texts_get_a_column_each_and_the_rest_share():
    learner = Learner(Auto(), Problem(2, categories=(None,)))
    columns = columns_of(learner, codes=[*range(0, 7000, 7), MISSING])
    assert (columns[:40, :40] == np.eye(40)).all()
    assert (columns[40:-1, 40:].sum(axis=1) == 1).all()
    assert not columns[-1].any()


def test_the_layout_seldom_depends_on_the_arms_and_stays_small():
    def tables(arms, **context):
        return Auto().tables(Problem(arms, **context))

    usual = {"numbers": 3, "categories": (2, None)}
    assert tables(2, **usual) == tables(64, **usual)
    assert tables(513, **usual) == tables(10_000, **usual)
    for problem, kib in [
        (Problem(10, numbers=16), 300),
        (Problem(2000, numbers=1, categories=(3,)), 2000),
        (Problem(10, numbers=256), 11_000),
        (Problem(10, categories=(None,) * 256), 11_000),
    ]:
        assert sum(table.nbytes for table in Learner(Auto(), problem).sums.values()) < kib * 1024
