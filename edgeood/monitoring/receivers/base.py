"""What a receiver is, and the queue that keeps a slow one from stalling the watch."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from edgeood.monitoring.events import Event, State
from edgeood.progress import log

MOST_WAITING = 10_000  # events
_PAUSES = (0.25, 10.0)  # seconds before trying again: at first, and at most
_LAST_CHANCE = 3.0  # seconds, when the watch ends


class Receiver(Protocol):
    def update(self, events: Sequence[Event], states: Sequence[State]) -> None:
        """It never waits."""

    def close(self) -> None: ...


class NotDeliveredError(Exception):
    """Its text is safe to print."""


class Outbox:
    """A thread sends the events in order, each until it arrives. When it is full, the oldest gives way."""

    def __init__(self, name: str, send: Callable[[Event], None]) -> None:
        self._name, self._send = name, send
        self._waiting: deque[Event] = deque(maxlen=MOST_WAITING)
        self._changed, self._is_closed, self._has_overflowed = threading.Condition(), False, False
        threading.Thread(target=self._run, name="edgeood outbox", daemon=True).start()

    def put(self, events: Sequence[Event]) -> None:
        if not events:
            return
        with self._changed:
            if len(self._waiting) + len(events) > MOST_WAITING and not self._has_overflowed:
                self._has_overflowed = True
                log.warning("%d events wait for %s, so the oldest are dropped.", MOST_WAITING, self._name)
            self._waiting.extend(events)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: not self._waiting, _LAST_CHANCE):
                log.warning("%d events did not reach %s.", len(self._waiting), self._name)
            self._is_closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        pause = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed, pause)
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if self._is_closed:
                    return
                event = self._waiting[0]
            try:
                self._send(event)
            except NotDeliveredError as error:
                if not pause:
                    log.warning("Cannot reach %s: %s. Its events are kept for later.", self._name, error)
                pause = min(max(2 * pause, _PAUSES[0]), _PAUSES[1])
                continue
            if pause:
                log.info("Reached %s again.", self._name)
            with self._changed:
                if self._waiting[0] is event:  # or it has given way meanwhile
                    self._waiting.popleft()
                pause, self._has_overflowed = 0.0, self._has_overflowed and bool(self._waiting)
                self._changed.notify_all()
