"""Turns a Redis stream of orders into feedback. An order counts once, even if it is replayed.

    manyarms apply examples/shop.yaml
    python examples/consumer.py REDIS_URL

The shop adds each order to the stream. A refund is a negative quantity with an id of its own.

    XADD orders * order_id 17 visitor ann item mug quantity 2 time 2027-01-31T14:30:00Z

With Kafka, SQS or RabbitMQ the rules are the same: take `event_id` and `time` from the message, and
acknowledge the message only after the service has answered. A crash then loses nothing.
"""

import logging
import math
import sys
import time
from contextlib import suppress
from typing import Any

from redis import Redis, ResponseError

from manyarms_client import Client, FeedbackEvent, ManyarmsError, UnavailableError

STREAM, REJECTED, GROUP, CONSUMER = "orders", "orders-rejected", "manyarms", "only"
UNACKNOWLEDGED, NEW = "0", ">"

log = logging.getLogger("consumer")


def event_of(order: dict[str, str]) -> FeedbackEvent:
    if not math.isfinite(quantity := float(order["quantity"])):
        raise ValueError("the quantity is not finite")
    return {
        "experiment": "prices",
        "unit": order["visitor"],
        "item": order["item"],
        "event_id": order["order_id"],
        "reward": quantity,
        "time": order["time"],
    }


def deliver(queue: Redis, client: Client, orders: dict[str, dict[str, str]]) -> None:
    events: dict[str, FeedbackEvent] = {}
    rejected: dict[str, Exception] = {}
    for message_id, order in orders.items():
        try:
            events[message_id] = event_of(order)
        except (KeyError, ValueError) as error:
            rejected[message_id] = error
    for message_id, result in zip(events, client.feedback_batch(events.values()), strict=True):
        if isinstance(result, ManyarmsError):
            rejected[message_id] = result
    # Trying these again would only block the queue, so they are set aside.
    for message_id, cause in rejected.items():
        queue.xadd(REJECTED, {"message_id": message_id, "cause": repr(cause)})
    queue.xack(STREAM, GROUP, *orders)


def next_orders(queue: Redis) -> dict[str, dict[str, str]]:
    for position in (UNACKNOWLEDGED, NEW):
        reply: Any = queue.xreadgroup(GROUP, CONSUMER, {STREAM: position}, count=1000, block=1000)
        if reply and reply[0][1]:
            return dict(reply[0][1])
    return {}


def main(redis_url: str) -> None:
    with Redis.from_url(redis_url, decode_responses=True) as queue, Client() as client:
        with suppress(ResponseError):  # the group exists
            queue.xgroup_create(STREAM, GROUP, id="0", mkstream=True)
        while True:
            if orders := next_orders(queue):
                try:
                    deliver(queue, client, orders)
                except UnavailableError as error:
                    log.warning("Trying again in a second. %s", error)
                    time.sleep(1)


if __name__ == "__main__":
    main(sys.argv[1])
