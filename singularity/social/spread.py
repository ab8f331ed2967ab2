"""After delivery: getting an event to our other relays, and to where its recipient reads (NIP-65).

It is already on one relay, so this is best effort, bounded, and kept in memory only.
"""

import heapq
import itertools
import time
from collections import deque
from dataclasses import dataclass, field

from singularity.being import Being
from singularity.nostr.events import Event
from singularity.nostr.pool import Pool
from singularity.social.authors import read_author
from singularity.social.delivery import Flight
from singularity.social.relays import home_relays
from singularity.store.queues import OutboxItem
from singularity.system.backoff import doubling

_MAX_WAITING = 2000
_MAX_TRIES = 5


@dataclass(order=True)
class _Copy:
    due_at: float
    serial: int
    event: Event = field(compare=False)
    recipient: str | None = field(compare=False)
    relays: list[str] | None = field(compare=False)  # None: the recipient's read relays
    tries: int = field(compare=False)


class Spread:
    def __init__(self, being: Being, pool: Pool) -> None:
        self._being, self._pool = being, pool
        self._flying: deque[tuple[Flight, str | None, int]] = deque(maxlen=_MAX_WAITING)
        self._waiting: list[_Copy] = []
        self._serials = itertools.count()

    def add(self, item: OutboxItem, flight: Flight) -> None:
        if flight.worth_retrying() != []:
            self._flying.append((flight, item.recipient, 1))
        if item.route == "public" and item.recipient:
            # By then the slower relays have told us where the recipient reads.
            self._later(self._being.settings.lookup_timeout_secs, flight.event, item.recipient, None, 0)

    def advance(self) -> None:
        settings = self._being.settings
        while self._flying and (relays := self._flying[0][0].worth_retrying()) is not None:
            flight, recipient, tries = self._flying.popleft()
            if relays and tries < _MAX_TRIES:
                wait_secs = doubling(settings.outbox_backoff_secs, settings.backoff_cap_secs, tries)
                self._later(wait_secs, flight.event, recipient, relays, tries)
        while self._waiting and self._waiting[0].due_at <= time.monotonic():
            self._send(heapq.heappop(self._waiting))

    def _later(
        self, secs: float, event: Event, recipient: str | None, relays: list[str] | None, tries: int
    ) -> None:
        if len(self._waiting) < _MAX_WAITING:
            copy = _Copy(time.monotonic() + secs, next(self._serials), event, recipient, relays, tries)
            heapq.heappush(self._waiting, copy)

    def _send(self, copy: _Copy) -> None:
        being, relays = self._being, copy.relays
        if relays is None:
            with being.store.read() as tx:
                listed = read_author(tx, copy.recipient or "").read_relays
            relays = [url for url in listed if url not in (*home_relays(being), being.settings.buzz_relay)]
        if relays:
            trusted = copy.recipient in being.trusted_pubkeys
            flight = Flight(being, self._pool, copy.event, relays, lambda: None, vouched_for=trusted)
            self._flying.append((flight, copy.recipient, copy.tries + 1))
