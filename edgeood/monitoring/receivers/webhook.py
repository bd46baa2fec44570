"""Posting each event as JSON."""

from collections.abc import Sequence

import requests

from edgeood.monitoring.addresses import require_address
from edgeood.monitoring.events import Event, State
from edgeood.monitoring.receivers.base import NotDeliveredError, Outbox
from edgeood.progress import log

_TIMEOUT = 10.0
_NEVER_TAKEN = (400, 413, 415, 422)  # the event itself is refused, and trying again would hold up the later ones


class Webhook:
    def __init__(self, url: str) -> None:
        self._address, self._session = require_address(url, "--webhook", ("https", "http")), requests.Session()
        self._outbox = Outbox(self._address.name, self._send)

    def update(self, events: Sequence[Event], states: Sequence[State]) -> None:
        self._outbox.put(events)

    def close(self) -> None:
        self._outbox.close()

    def _send(self, event: Event) -> None:
        try:  # following a redirect would turn the POST into a GET
            reply = self._session.post(self._address.url, json=event.to_dict(), timeout=_TIMEOUT, allow_redirects=False)
        except (OSError, ValueError) as error:
            raise NotDeliveredError(type(error).__name__) from None  # its text has the URL
        if reply.status_code in _NEVER_TAKEN:
            log.warning("%s refused a %s event with status %d.", self._address.name, event.event, reply.status_code)
        elif reply.status_code >= 300:
            raise NotDeliveredError(f"status {reply.status_code}")
