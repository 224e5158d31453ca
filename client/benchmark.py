"""What the client adds to a bare httpx call: `python client/benchmark.py [URL]`.

One caller chooses and gives feedback, in turn through the client and through an `httpx.Client` that
sends the smallest bodies, without ids. Taking turns call by call exposes both to the same noise.
"""

import argparse
import asyncio
import os
from inspect import isawaitable
from statistics import median
from time import perf_counter
from typing import Any

import httpx

from manyarms_client import AsyncClient, Client
from manyarms_client.wire import new_id


async def finished(call: Any) -> Any:
    """The result of a call to either kind of client."""
    return await call if isawaitable(call) else call


async def compare(http: Any, client: Any, url: str, name: str, rounds: int) -> None:
    async def bare() -> None:
        decision = (await finished(http.post(f"{url}/choose", json={"experiment": name}))).json()
        event = {"decision_id": decision["decision_id"], "reward": 1}
        (await finished(http.post(f"{url}/feedback", json=event))).json()

    async def wrapped() -> None:
        decision = await finished(client.choose(name))
        await finished(client.feedback(decision.decision_id, 1))

    seconds: dict[object, list[float]] = {bare: [], wrapped: []}
    for index in range(rounds):
        for visit in (bare, wrapped) if index % 2 else (wrapped, bare):
            start = perf_counter()
            await visit()
            seconds[visit].append(perf_counter() - start)
    base, ours = (median(seconds[visit]) / 2 * 1e6 for visit in (bare, wrapped))
    label = type(client).__name__
    print(f"{label}: httpx {base:.0f} us a call, client {ours:.0f} us ({ours / base - 1:+.1%})")


async def main(url: str, rounds: int) -> None:
    name, key = f"client-benchmark-{new_id()}", os.environ.get("MANYARMS_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with httpx.Client(headers=headers) as http, Client(url) as client:
        # The cheapest policy, so that the service's own time hides as little as possible.
        client.put_experiment(name, {"arms": ["a", "b"], "policy": "uniform"})
        try:
            await compare(http, client, url, name, rounds)
            async with httpx.AsyncClient(headers=headers) as async_http, AsyncClient(url) as ours:
                await compare(async_http, ours, url, name, rounds)
        finally:
            client.delete_experiment(name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8000")
    parser.add_argument("--rounds", type=int, default=1000)
    options = parser.parse_args()
    asyncio.run(main(options.url, options.rounds))
