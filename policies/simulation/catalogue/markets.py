"""Kinds of shop. Each seed gives a fresh shop of its kind."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from policies.core.problem import Contexts
from policies.items.table import FeatureKinds
from policies.simulation.catalogue.shop import Shape, Shop, constant, kinked, linear, logistic


@dataclass(frozen=True)
class Market:
    """How a shop is drawn, and what happens to it. Spreads are standard deviations of logs."""

    about: str
    products: int = 2000
    visits: int = 1_000_000
    steps: tuple[float, ...] = (0.8, 0.9, 1.0, 1.1, 1.2, 1.3)
    shape: Shape = constant
    rate: float = 0.04
    elasticity: float = 2.2
    categories: int = 15
    category_spread: float = 0.4
    product_spread: float = 0.2
    brands: int = 0
    brand_spread: float = 0.0
    number_spread: float = 0.0
    """Of the effect of a number that describes each product. Without one, there is no number."""
    idle_features: int = 0
    """Further categories, which say nothing."""
    costs: tuple[float, float] = (0.35, 0.65)
    """The range of each category's unit cost, as a share of the list price."""
    priced_right: bool = False
    """Whether each product's cost is instead the one at which its list price is the best."""
    basket: float = 1.0
    """The mean units in an order."""
    daily: bool = False
    """Whether a decision is a product's day, which counts only once its sales are known."""
    seasons: float = 0.0
    """The spread of the shop's demand over time, and of promotions of whole categories."""
    repricing: float = 0.0
    """The spread of list prices and costs over time."""
    sale: float = 0.0
    """The share by which all list prices are cut, during the middle fifth of the run."""
    shipments: int = 0
    """How many times the recommended prices are made the list prices."""
    absolute: bool = False
    """Whether demand follows the price itself, rather than the price over today's list price."""
    delay: float = 0.0
    """An order's mean delay, as a share of the run. A fifth of the run then brings none at all."""
    visitor_spread: float = 0.0
    """Of the effects of a device and of an age on the elasticity. Both are sent as context."""
    lifetime: float = 1.0
    """How long a product is on sale, as a share of the run."""

    @property
    def item_kinds(self) -> FeatureKinds:
        texts = bool(self.categories) + bool(self.brands) + self.idle_features
        return FeatureKinds(int(self.number_spread > 0), (None,) * texts)

    @property
    def context_kinds(self) -> FeatureKinds:
        return FeatureKinds(1, (3,)) if self.visitor_spread else FeatureKinds()

    def shop(self, rng: Generator) -> Shop:
        size, categories = self.products, max(self.categories, 1)
        category = rng.integers(categories, size=size)
        effect = rng.normal(0, self.category_spread, categories)[category]
        effect += rng.normal(0, self.product_spread, size)
        cost_share = rng.uniform(*self.costs, categories)[category]
        codes = [category] if self.categories else []
        if self.brands:
            # A few brands have most of the products, and half of a brand is in one category.
            shares = 1 / (3 + np.arange(self.brands))
            brand = rng.choice(self.brands, size, p=shares / shares.sum())
            at_home = (brand // categories * categories + category) % self.brands
            codes.append(np.where(rng.random(size) < 0.5, at_home, brand))
            effect += rng.normal(0, self.brand_spread, self.brands)[codes[-1]]
        codes += [rng.integers(3 + 5 * idle, size=size) for idle in range(self.idle_features)]
        scores = rng.normal(size=(size, self.item_kinds.numbers))
        elasticity = self.elasticity * np.exp(effect + self.number_spread * scores.sum(axis=1))
        if self.priced_right:
            elasticity = np.maximum(elasticity, 1.1)
            cost_share = 1 - 1 / elasticity
        list_price = np.exp(rng.normal(3.3, 0.6, size)).round(2)
        popularity = 1 / (20 + np.arange(size))
        spread = 1.2 if self.daily else 0.4
        return Shop(
            list_price=list_price,
            unit_cost=list_price * cost_share,
            popularity=np.full(size, 1 / size) if self.daily else popularity / popularity.sum(),
            rate=self.rate * np.exp(rng.normal(-(spread**2) / 2, spread, size)),
            elasticity=elasticity,
            features=Contexts(
                500 * np.exp(scores), np.array(codes, np.int64).reshape(-1, size).T.copy()
            ),
            shape=self.shape,
        )


_PLAIN = Market("constant elasticity")
_FEW_STEPS = Market("", 500, 600_000, (0.9, 1, 1.1, 1.2), logistic, categories=8, absolute=True)
MAIN = {
    "constant": _PLAIN,
    "linear": Market("demand falls in a line", shape=linear),
    "kinked": Market("rises cost more than cuts gain", shape=kinked(1.4, 0.6)),
    "right": Market("every list price is the best", priced_right=True),
    "anchored": Market(
        "list prices are best, by a sharp kink",
        shape=kinked(2.2, 0.4),
        category_spread=0.15,
        product_spread=0.1,
    ),
    "unrelated": Market("categories say nothing", category_spread=0, product_spread=0.45),
    "small": Market(
        "300 products, three steps", products=300, visits=150_000, steps=(0.9, 1, 1.1), categories=6
    ),
    "wide": Market("steps from 0.5 to 2", steps=(0.5, 0.7, 0.85, 1, 1.2, 1.5, 2), shape=logistic),
    "daily": Market(
        "one price a day for 120 days",
        products=400,
        visits=48_000,
        rate=20,
        daily=True,
        seasons=0.3,
    ),
    "weekly": Market(
        "26 prices for each product, 200 units each",
        products=150,
        visits=3900,
        rate=200,
        daily=True,
        seasons=0.15,
        shape=logistic,
    ),
    "shipped": replace(_FEW_STEPS, about="recommendations are shipped 5 times", shipments=5),
    "sale": replace(
        _FEW_STEPS, about="right list prices, cut by 20% for a while", sale=0.2, priced_right=True
    ),
}
"""The model's constants were chosen on some of these, with seeds from 100 on."""

FURTHER = {
    "narrow": replace(_PLAIN, about="steps of 2% and 5%", steps=(0.95, 0.98, 1, 1.02, 1.05)),
    "rare": Market("0.3% of visits buy", rate=0.003, products=1000),
    "large": Market("30,000 products in 120 categories", products=30_000, categories=120),
    "brands": Market("600 brands matter too", category_spread=0.25, brands=600, brand_spread=0.35),
    "fine": Market("1,000 categories", products=10_000, categories=1000, rate=0.1),
    "described": Market(
        "a number matters, and 10 categories do not", number_spread=0.35, idle_features=10
    ),
    "bare": Market("no features", categories=0, products=500, product_spread=0.4),
    "revenue": Market("no costs are sent", costs=(0, 0), elasticity=1.2, shape=logistic),
    "thin": Market("margins of 15% to 30%", costs=(0.7, 0.85), elasticity=3.5, shape=logistic),
    "baskets": Market("orders of 3 units on average", basket=3, rate=0.12),
    "seasons": Market("seasons and promotions", seasons=0.6),
    "repriced": Market("list prices and costs change", repricing=0.1),
    "delayed": Market("orders come late, and stall", delay=0.07, seasons=0.3),
    "visitors": Market("context matters", visitor_spread=0.3, category_spread=0.2),
    "turnover": Market("products last a fifth of the run", products=8000, lifetime=0.2),
}
"""No constant was chosen on these."""

MARKETS = MAIN | FURTHER
