"""From beliefs about curves to the probabilities of arms, their regret, and recommendations."""

from typing import NamedTuple

import numpy as np

from policies.core.problem import Bools, Floats, Ints
from policies.core.shares import normalized
from policies.items.demand.constants import Tuned
from policies.items.demand.curve import ELASTICITY, basis, relative_demand
from policies.items.demand.evidence import NOTE, UPPER
from policies.items.table import Rows
from policies.items.visits import Recommendations, Visits

_FREQUENT = 0.2
"""Units a visit. Below this, a guess of them would take little noise out of the evidence."""
_LIKELY = 0.25
"""A price is recommended if its gain is this many standard deviations, which is 60% sure."""
_INTERVAL = np.array([-1.96, 1.96])
_REGRET_DOUBTS = np.array([0.75, -0.5, 1.5])[:, None, None]
"""For the estimate of regret and its two bounds."""
_HOPELESS = 6.0
"""An arm that is further behind keeps the share of one this far behind, which is about 1e-16."""


class Beliefs(NamedTuple):
    """About the items of n visits. Each array is (n,) unless it says otherwise."""

    curve: Floats
    """(n, 3), for the average visitor."""
    context: Floats
    """What this visitor adds to the elasticity."""
    shared: Floats
    """(n, 3, 3): the covariance of the curve that is due to the shop, groups and context."""
    own: Floats
    """(n, 3, 3): the rest of it."""
    learnable: Floats
    """What its sales so far could have told of the item, over what its groups tell."""
    list_units: Floats
    exposure: Floats
    weight: Floats
    """Of this visit's evidence. It is low while a poor guess of the units makes it noisy."""
    implied: Floats
    """The elasticity at which its first list price would have been the best."""
    log_margin: Floats
    dearness: Floats
    """The log of the item's margin over that of the usual order."""


class Forecast:
    """What each of K arms is expected to sell on n visits, and how often to serve it."""

    def __init__(self, visits: Visits, beliefs: Beliefs) -> None:
        self._visits, self._beliefs = visits, beliefs
        self._row = np.arange(len(visits.rows))
        self._terms = terms = basis(visits.log_ratios, visits.moved[:, None])
        of_context = terms[..., ELASTICITY] * beliefs.context[:, None]
        self.relative = relative_demand(np.matvec(terms, beliefs.curve) + of_context)
        """(n, K): the expected demand at each arm's price, over that at list price."""
        self.list_units = beliefs.list_units
        """(n,): the expected units a visit at list price."""
        self._profit = visits.margins * self.relative
        """For each unit that the list price would sell."""
        self._size = np.abs(self._profit)
        self._covariance = beliefs.shared + beliefs.own
        self.shares = self._shares()
        """(n, K): the probability of each arm."""

    def notes(self, shares: Floats, arm: Ints) -> Rows:
        """What to keep with decisions whose (n,) arms were drawn with these (n, K) `shares`."""
        beliefs, buyers = self._beliefs, normalized(shares * self.relative)
        contrasts = self._terms - buyers[:, None, :] @ self._terms
        relative = self.relative[self._row, arm]
        guessed = (self.list_units > _FREQUENT) & (beliefs.exposure > 0)
        notes = np.empty(len(arm), NOTE)
        notes["contrast"] = contrasts[self._row, arm]
        notes["covariance"] = ((contrasts.mT * buyers[:, None, :]) @ contrasts)[:, *UPPER]
        notes["curve"], notes["context"] = beliefs.curve, beliefs.context
        notes["relative"], notes["expected"] = relative, guessed * self.list_units * relative
        notes["weight"], notes["implied"] = beliefs.weight, beliefs.implied
        notes["log_margin"] = beliefs.log_margin
        return notes

    def regret(self, arm: Ints) -> Floats:
        """(n, 3): the money lost against the item's best price: an estimate, and bounds for sums.

        Each arm's lead over the one served is moved by some standard deviations of its own.
        """
        lead = self._profit - self._profit[self._row, arm, None]
        doubt = self._doubt(arm, self._covariance)
        leads = lead + _REGRET_DOUBTS * doubt
        largest = leads.max(axis=2, where=self._visits.eligible, initial=0.0)
        regret: Floats = (largest * self.list_units).T
        return regret

    def recommendations(self, allowed: Bools) -> Recommendations:
        visits, row = self._visits, self._row
        spread = _spread(self._terms, self._covariance)
        gain = self._profit - visits.list_margin[:, None]
        cautious = self._profit * np.exp(-_LIKELY * spread * np.sign(self._profit))
        likely = allowed & (cautious > visits.list_margin[:, None])
        likely &= visits.log_ratios != 0
        arm = np.where(likely, gain, -np.inf).argmax(axis=1)
        units = self.list_units * likely[row, arm]
        ends = self._profit[row, arm, None] * relative_demand(spread[row, arm, None] * _INTERVAL)
        interval = (np.sort(ends) - visits.list_margin[:, None]) * units[:, None]
        # Adding 0.0 turns a negative zero into a plain one.
        return Recommendations(
            np.where(likely[row, arm], arm, -1), gain[row, arm] * units + 0.0, interval + 0.0
        )

    def _shares(self) -> Floats:
        """Serve a leading arm, and the others as far as they may still prove better than it."""
        eligible, beliefs = self._visits.eligible, self._beliefs
        risk = _spread(self._terms, beliefs.shared)
        markdown = Tuned.aversion * self._size * risk**2
        value = np.where(eligible, self._profit - markdown, -np.inf)
        leader = value.argmax(axis=1)
        # Any item's sales teach its groups as much, so they learn most cheaply from low margins,
        # and from visits whose evidence has its full weight.
        cheap = np.exp(-Tuned.thrift * np.minimum(np.maximum(beliefs.dearness, -1), 1))
        cheap *= np.sqrt(beliefs.weight)
        # Doubt about an item that sells too little to resolve it is no reason to explore. It counts
        # for more and more as sales grow, so a best seller that is unlike its groups is found out.
        resolvable = Tuned.own_doubt * np.log1p(beliefs.learnable**2) / 2
        covariance = cheap[:, None, None] * beliefs.shared + resolvable[:, None, None] * beliefs.own
        doubt = Tuned.exploration * self._doubt(leader, covariance) + 1e-100
        behind = np.minimum((value[self._row, leader, None] - value) / doubt, _HOPELESS)
        return normalized(np.exp(-(behind**2)) * eligible)

    def _doubt(self, arm: Ints, covariance: Floats) -> Floats:
        """(n, K): the standard deviation of each arm's lead in profit over the given one."""
        size = self._size
        apart = self._terms - self._terms[self._row, arm, None]
        doubt: Floats = _spread(apart, covariance) * (size + size[self._row, arm, None]) / 2
        return doubt


def _spread(terms: Floats, covariance: Floats) -> Floats:
    """(n, K): the standard deviation of the log demand that (n, K, 3) terms stand for."""
    spread: Floats = np.sqrt(np.abs(np.vecdot(terms @ covariance, terms)))
    return spread
