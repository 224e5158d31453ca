"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop."""

import faulthandler
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_UNWIND_SECONDS = 15


class Stop:
    """A flag that the signal handler sets, and that the master checks between its steps.

    An exception from the handler could be raised anywhere: between starting a process and
    recording it, or in a finalizer, which would swallow it.
    """

    def __init__(self) -> None:
        self.requested = self._interruptible = False

    def exit_if_requested(self) -> None:
        if self.requested:
            sys.exit(0)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Lets a signal interrupt a long step. Processes that it starts must die with this one."""
        self._interruptible = True
        try:
            self.exit_if_requested()
            yield
        finally:
            self._interruptible = False
        self.exit_if_requested()

    def on_signal(self, *_: object) -> None:
        is_first, self.requested = not self.requested, True
        if is_first and self._interruptible:
            # In case the exception is swallowed, or leaves a lock held.
            faulthandler.dump_traceback_later(_UNWIND_SECONDS, exit=True)
            sys.exit(0)


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Enter it before slow imports: a container's first process loses signals until then."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    stop = Stop()
    previous = {number: signal.signal(number, stop.on_signal) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
