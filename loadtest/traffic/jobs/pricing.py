"""One experiment that prices a whole shop, whose list prices change as it runs."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from math import isclose

import numpy as np

from loadtest.traffic.jobs.base import Call, Delivery, Job, JobOptions, Visit, stamp
from loadtest.traffic.jobs.price_list import ARMS, CONTROL, Offer, PriceList
from loadtest.traffic.jobs.shoppers import MOST_UNITS, Shopper, Shown, purchase, views
from loadtest.traffic.totals import Event, Json
from policies.simulation.catalogue.markets import Market

HOLDOUT = 0.1
REWARD = {"max": MOST_UNITS, "aggregate": "sum", "clip": True, "window": "1h"}
_REPRICING_SPREAD = 0.05
_PAGE = 1000


def invented_shop(products: int, seed: int) -> PriceList:
    """The simulator's plain shop: a long tail of products, in categories of like elasticity."""
    shop = Market("", products).shop(np.random.default_rng(seed))
    return PriceList(shop, ["category"])


class Pricing(Job):
    """A catalogue with six steps of price. The policy is `auto`, or `uniform` for an even split."""

    unit = "money"
    repricing = 1 / 500
    """The chance, at each view, that some product gets a new list price."""

    def __init__(self, options: JobOptions, prices: PriceList, holdout: float = HOLDOUT) -> None:
        super().__init__(options)
        self.prices = prices
        self.views = views(prices.shop.popularity, self.visitors)
        self._returns = self._changes = 0
        self.define_prices(holdout)

    def define_prices(self, holdout: float) -> None:
        even = self.options.policy["name"] == "uniform"
        self._name = self.define(
            "catalogue",
            REWARD,
            arms=[{"name": name, "multiplier": multiplier} for name, multiplier in ARMS.items()],
            items=dict.fromkeys(self.prices.features, "category"),
            holdout=holdout,
            **({"policy": "auto", "explore": 1 - holdout} if even else {}),
        )

    def about(self, offer: Offer) -> tuple[Json, Json]:
        """How /choose and /feedback name a product."""
        experiment = {"experiment": self._name}
        return experiment | {"item": offer.item}, experiment | {"item": offer.item["id"]}

    def leaders(self, offers: Sequence[Offer], stats: dict[str, Json], call: Call) -> list[str]:
        """The arm that the service would now ship for each product."""
        arms: dict[str, str | None] = {}
        query = {"limit": _PAGE}
        while True:
            page = call("GET", f"/experiments/{self._name}/items", **query)
            arms |= {item["id"]: item["recommended_arm"] for item in page["items"]}
            if page["next"] is None:
                return [arms.get(offer.item["id"]) or CONTROL for offer in offers]
            query["cursor"] = page["next"]

    def visits(self, count: int) -> list[Visit]:
        return [self.visit() for _ in range(count)]

    def findings(self, stats: dict[str, Json], call: Call) -> Json:
        offers = [self.prices[product] for product in range(len(self.prices))]
        margins = np.array(
            [
                (offer.margin[arm], offer.margin[CONTROL], max(offer.margin.values()))
                for offer, arm in zip(offers, self.leaders(offers, stats, call), strict=True)
            ]
        )
        led, listed, best = (self.prices.shop.popularity @ margins).tolist()
        compared = self.totals.compared
        return {
            "returning_visits": self._returns,
            "changes_of_list_price": self._changes,
            "margin_per_decision_at_list_prices": compared.baseline / max(compared.decisions, 1),
            "products_led_by_the_best_price": int((margins[:, 0] == margins[:, 2]).sum()),
            "share_of_best_margin_at_leading_prices": led / best if best else None,
            "share_of_best_margin_at_the_control": listed / best if best else None,
        }

    def visit(self, only: int | None = None) -> Visit:
        """The next visitor's view of the product that they want, or else of `only`."""
        if self.rng.random() < self.repricing:
            factor = self.rng.lognormal(0, _REPRICING_SPREAD)
            self.prices.reprice(int(self.rng.integers(len(self.prices))), factor)
            self._changes += 1
        while True:
            shopper, wanted = next(self.views)
            product = wanted if only is None else only
            offer, before = self.prices[product], shopper.viewed.get(product)
            # We must know which decision an order goes to. So a view is skipped if it could race
            # with an earlier one, or would replace a decision whose orders may be on their way.
            if product not in shopper.viewed or (
                before and (before.list_price == offer.item["price"] or not before.ordered)
            ):
                break
        shopper.viewed[product] = None
        request = self.about(offer)[0] | {"unit": shopper.unit}
        return Visit(request, partial(self._react, shopper, product, offer, before))

    def _react(
        self, shopper: Shopper, product: int, offer: Offer, before: Shown | None, decision: Json
    ) -> Iterator[Delivery]:
        totals, arm, listed = self.totals, decision["arm"], offer.item["price"]
        shown = decision["decision_id"], decision["price"]
        if before and before.list_price == listed:
            self._returns += 1
            totals.expect(shown == before[:2], "a returning visitor got a new decision")
            shopper.viewed[product] = before
            return
        held_out = decision["reason"] == "holdout"
        self.check_holdout(shopper, held_out)
        totals.expect(arm == CONTROL or not held_out, "a held-out visitor got another price")
        totals.expect(isclose(decision["price"], offer.price[arm]), "a price was not its arm's")
        about = self.about(offer)[1] | {"unit": shopper.unit}
        served = totals.served(about["experiment"], arm, MOST_UNITS)
        served.count()
        margin, keenness = offer.margin, shopper.keenness
        earned, best, today = margin[arm], max(margin.values()), margin[CONTROL]
        totals.earn(earned * keenness, best * keenness, today * keenness, compared=not held_out)
        ordered = self.luck.random() < offer.buys[arm] * keenness
        shopper.viewed[product] = Shown(*shown, listed, ordered)
        delay = 0.0
        for kind, units in purchase(self.luck).items() if ordered else ():
            delay += self.delay()
            # The checkout knows the visitor and the order, but not the decision's id.
            body = {"event_id": f"{shopper.unit}-{kind}", "time": stamp(time.time() + delay)}
            yield delay, Event(about | body | {"reward": units}, served)

    def check_holdout(self, shopper: Shopper, held_out: bool) -> None:
        alike = shopper.held_out in (None, held_out)
        self.totals.expect(alike, "a visitor was held out for only some products")
        shopper.held_out = held_out
