"""A model of demand, with items whose true curves the test chooses."""

import numpy as np

from policies.core.problem import Contexts
from policies.items.demand import ROW, DemandModel
from policies.items.table import FeatureKinds, ItemTable
from policies.items.visits import Sales, Visits

STEPS = (0.8, 0.9, 1.0, 1.1, 1.25)
NO_CONTEXT = FeatureKinds()


def features(categories=None, numbers=None):
    """Each is a list of columns."""
    rows = len((categories or numbers)[0])
    return Contexts(
        np.array(numbers or [], float).reshape(-1, rows).T.copy(),
        np.array(categories or [], np.int64).reshape(-1, rows).T.copy(),
    )


class Taught:
    """Items 0, 1, ... that are listed at 1 and cost `cost`."""

    def __init__(self, described, context=NO_CONTEXT, steps=STEPS, cost=0.5, seed=0):
        kinds = FeatureKinds(described.numbers.shape[1], (None,) * described.categories.shape[1])
        self.table, self.context = ItemTable(kinds, ROW), context
        self.model = DemandModel(self.table, context)
        self.rows = self.table.add([str(item) for item in range(len(described.numbers))])
        self.model.set_features(self.rows, described)
        self.steps, self.cost, self.rng = np.array(steps), cost, np.random.default_rng(seed)

    def visits(self, items, contexts=None):
        rows, ones = self.rows[items], np.ones((len(items), len(self.steps)))
        return Visits(
            rows=rows,
            features=self.table.features(rows),
            contexts=contexts,
            log_ratios=np.log(self.steps) * ones,
            margins=self.steps * ones - self.cost,
            list_margin=ones[:, 0] - self.cost,
            eligible=ones > 0,
            moved=np.zeros(len(rows)),
        )

    def forecast(self, items, contexts=None):
        return self.model.fit().forecast(self.visits(items, contexts))

    def elasticities(self, items, contexts=None):
        """As believed, between the lowest and the highest step."""
        relative = self.forecast(items, contexts).relative
        return np.log(relative[:, 0] / relative[:, -1]) / np.log(self.steps[-1] / self.steps[0])

    def sales(self, items, elasticity, rate=0.1, contexts=None, shares=None):
        """Decisions and their Poisson sales. The shares are the policy's, unless they are given."""
        forecast = self.forecast(items, contexts)
        shares = forecast.shares if shares is None else shares * np.ones(forecast.shares.shape)
        shares = shares / shares.sum(axis=1, keepdims=True)
        arm = (shares.cumsum(axis=1)[:, :-1] < self.rng.random((len(items), 1))).sum(axis=1)
        units = self.rng.poisson(rate * self.steps[arm] ** -np.asarray(elasticity, float))
        uncounted = np.full(len(items), np.nan)
        return Sales(
            self.rows[items], forecast.notes(shares, arm), contexts, uncounted, units * 1.0
        )

    def teach(self, items, elasticity, rounds=3, **how):
        for _ in range(rounds):
            self.model.learn(self.sales(items, elasticity, **how))


def part(sales, which):
    contexts = sales.contexts and sales.contexts.take(which)
    return Sales(
        sales.rows[which], sales.notes[which], contexts, sales.before[which], sales.after[which]
    )
