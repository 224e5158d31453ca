"""Runs the whole service: the port, then Redis, then the workers; and stops them in reverse."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from service.domain.errors import ServiceError
from service.process import StartError
from service.process.listener import Listener
from service.process.logs import configure_logs
from service.process.private_redis import private_redis
from service.process.scratch import scratch_folder
from service.process.signals import Stop
from service.process.workers import TICK_SECONDS, running_workers
from service.settings import Settings
from service.store.preflight import check_redis

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningService:
    """A service that has started, and the functions that replace its failed processes."""

    url: str
    stop: Stop
    repairs: list[Callable[[], None]]

    def supervise(self, until: Callable[[], bool] = lambda: False) -> None:
        """Replaces processes that fail, until a signal comes or `until` returns true."""
        while not (self.stop.requested or until()):
            for repair in self.repairs:
                try:
                    repair()
                except OSError:
                    log.exception("could not start a process; trying again")
                    time.sleep(1)
            time.sleep(TICK_SECONDS)


@contextmanager
def running(settings: Settings, stop: Stop) -> Iterator[RunningService]:
    """The service answers from the start of the block to its end.

    A signal during the start raises `SystemExit(0)`, and a failed start `StartError`.
    """
    configure_logs(settings)
    if "KUBERNETES_SERVICE_HOST" in os.environ and not (settings.redis_url or settings.data_dir):
        raise StartError(
            "inside Kubernetes each pod would have its own private Redis and lose it when it is "
            "replaced. Give --redis-url, or --data-dir on a persistent volume"
        )
    with ExitStack() as stack:
        listener = stack.enter_context(closing(Listener(settings)))
        settings = settings.model_copy(update={"port": listener.port})
        repairs = []
        if settings.redis_url is None:
            with stop.interrupting():
                redis = stack.enter_context(private_redis(settings))
            settings.redis_url = redis.url
            repairs.append(redis.supervise)
        try:
            asyncio.run(check_redis(settings))
        except ServiceError as error:
            raise StartError(str(error)) from None
        workers = running_workers(settings, listener, stack.enter_context(scratch_folder()), stop)
        repairs.append(stack.enter_context(workers))
        log.info("serving", extra={"url": listener.url, "workers": settings.workers})
        stack.callback(log.info, "stopping")
        yield RunningService(listener.url, stop, repairs)
