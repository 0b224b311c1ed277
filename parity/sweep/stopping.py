"""Turns INT, TERM and HUP into one exception, so that each is an orderly stop to resume from."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(KeyboardInterrupt):
    """A kind of KeyboardInterrupt because Ray's blocking calls let only that through."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = signal.Signals(number)


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        # Under `nohup`, a hang-up is meant to be ignored.
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        # Only the main thread gets signals.
        numbers = (
            (signal.SIGINT, signal.SIGTERM, *hang_up) if threading.current_thread() is threading.main_thread() else ()
        )
        self.previous = {number: signal.getsignal(number) for number in numbers}

    def listen(self) -> None:
        """Call again after `ray.init`, which takes TERM for itself."""
        for number in self.previous:
            signal.signal(number, self._stop)

    def check(self) -> None:
        """The exception is lost if the signal lands in a finaliser, or in a library's bare `except`."""
        if self.received:
            raise Stopped(self.received)

    def _stop(self, number: int, frame: object) -> None:
        # A terminal and a shell may both send one. Later signals must not cut the short clean-up.
        if not self.received:
            self.received = number
            raise Stopped(number)


@contextmanager
def stoppable() -> Iterator[Signals]:
    signals = Signals()
    signals.listen()
    try:
        yield signals
    except BaseException:
        # A signal to the whole process group also hits Ray, whose errors are then beside the point.
        signals.check()
        raise
    finally:
        for number, handler in signals.previous.items():
            signal.signal(number, handler)
