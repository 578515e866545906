"""Ctrl-C, held back while the env has taken a step that the agent has not yet learnt from."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any, Self

# A second Ctrl-C breaks into a step that hangs. One that comes sooner is a double tap, or the same
# signal passed on by a launcher.
_SECONDS_TO_INSIST = 1.0


class DeferredInterrupt:
    """Within it, SIGINT only sets `pending`. The usual handler runs at `deliver`, or on leaving."""

    def __init__(self) -> None:
        self.pending = False
        self._since, self._allowed = 0.0, False
        self._usual: Any = signal.getsignal(signal.SIGINT)

    def __enter__(self) -> Self:
        # Python runs handlers only in the main thread, and an ignored signal has none.
        if threading.current_thread() is threading.main_thread() and callable(self._usual):
            signal.signal(signal.SIGINT, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        self._allowed = True
        if signal.getsignal(signal.SIGINT) == self._receive:  # a callback may have set its own
            signal.signal(signal.SIGINT, self._usual)
        self.deliver()

    def deliver(self, frame: FrameType | None = None) -> None:
        if self.pending:
            self.pending = False
            self._usual(signal.SIGINT, frame)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """Within it, Ctrl-C acts at once."""
        self._allowed = True
        try:
            self.deliver()
            yield
        finally:
            self._allowed = False

    def _receive(self, _: int, frame: FrameType | None) -> None:
        if not self.pending:
            self.pending, self._since = True, time.monotonic()
        if self._allowed or time.monotonic() - self._since > _SECONDS_TO_INSIST:
            self.deliver(frame)
