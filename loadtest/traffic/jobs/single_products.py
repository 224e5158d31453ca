"""The same shop with an experiment for each product, for policies that cannot price a catalogue."""

from collections.abc import Sequence

from loadtest.traffic.jobs.base import Call, Visit
from loadtest.traffic.jobs.price_list import CONTROL, Offer
from loadtest.traffic.jobs.pricing import REWARD, Pricing
from loadtest.traffic.jobs.shoppers import Shopper
from loadtest.traffic.totals import Json


class SingleProducts(Pricing):
    """Each product learns alone. Its arms have fixed prices, so list prices never change."""

    repricing = 0.0

    def define_prices(self, holdout: float) -> None:
        for product in range(len(self.prices)):
            offer = self.prices[product]
            arms = [
                {"name": name, "price": price, "unit_cost": offer.item["unit_cost"]}
                for name, price in offer.price.items()
            ]
            settings = {"control": CONTROL, "holdout": holdout, "sticky": "24h"}
            self.define(offer.item["id"], REWARD, arms=arms, **settings)

    def visits(self, count: int) -> list[Visit]:
        _, product = next(self.views)
        return [self.visit(product) for _ in range(count)]

    def about(self, offer: Offer) -> tuple[Json, Json]:
        experiment = {"experiment": self._name_of(offer)}
        return experiment, experiment

    def leaders(self, offers: Sequence[Offer], stats: dict[str, Json], call: Call) -> list[str]:
        arms = (stats[self._name_of(offer)]["arms"] for offer in offers)
        return [max(each, key=lambda arm: (each[arm]["share"], arm == CONTROL)) for each in arms]

    def check_holdout(self, shopper: Shopper, held_out: bool) -> None:
        """Each experiment holds out other people."""

    def _name_of(self, offer: Offer) -> str:
        return f"{self.options.name}-{offer.item['id']}"
