"""A shop page whose headline and price manyarms chooses. It still sells if manyarms is down.

manyarms apply examples/shop.yaml
uvicorn --app-dir examples shop:app --port 8080
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from html import escape
from typing import Annotated
from uuid import uuid4

from fastapi import Cookie, FastAPI, HTTPException
from fastapi.responses import HTMLResponse

from manyarms_client import AsyncClient, Item

USUAL_HEADLINE = "A good mug"
MUG: Item = {"id": "mug", "price": 12, "unit_cost": 4, "features": {"category": "kitchen"}}


@dataclass(frozen=True)
class Offer:
    price: float
    headline_id: str | None
    price_id: str | None


# Offers stay on the server, so that visitors cannot set their own price. A real shop would keep
# them in its session store.
offers: dict[str, Offer] = {}
client = AsyncClient()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with client:  # closing the client sends the feedback that is still buffered
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def product_page(
    visitor: Annotated[str | None, Cookie(max_length=32)] = None,
) -> HTMLResponse:
    visitor = visitor or uuid4().hex
    headline, pricing = await asyncio.gather(
        client.choose("headline", unit=visitor, default="plain"),
        client.choose("prices", unit=visitor, item=MUG, default="list"),
    )
    # A default is only a name: it has no payload, and its price is the list price.
    text = headline.payload["text"] if headline.payload else USUAL_HEADLINE
    price = pricing.price
    assert price is not None  # every decision for an item has one
    offers[visitor] = Offer(price, headline.decision_id, pricing.decision_id)
    page = HTMLResponse(
        f"<!doctype html><title>Mugs</title><h1>{escape(text)}</h1>"
        f'<form method="post" action="/buy"><button>Buy for ${price:.2f}</button></form>'
    )
    page.set_cookie("visitor", visitor, httponly=True)
    return page


@app.post("/buy")
async def buy(visitor: Annotated[str, Cookie()] = "") -> HTMLResponse:
    if (offer := offers.get(visitor)) is None:
        raise HTTPException(400, "Open the product page first.")
    # Only sales are reported. A visit without one counts as 0 when its window closes.
    client.feedback_later(offer.headline_id, 1)
    client.feedback_later(offer.price_id, 1)
    return HTMLResponse(
        f"<!doctype html><title>Mugs</title>Thank you. You paid ${offer.price:.2f}."
    )
