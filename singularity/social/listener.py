"""Listening to one relay for as long as the subscriber lives: subscribe, catch up, and keep asking for
a sign of life, because a relay that has stopped listening looks just like a quiet one."""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass

from singularity.being import Being
from singularity.nostr.connection import Connection, RelayError
from singularity.nostr.events import Event
from singularity.nostr.pool import Pool
from singularity.social import buzz, health
from singularity.social.intake import Arrival, Intake
from singularity.social.watches import MENTIONS, Watch, catch_up, cursor_mover, public_watches
from singularity.system.backoff import doubling

_REDIAL_LOOK_SECS = 0.1
_LIVE = {"limit": 1}  # what is stored comes by paging instead

log = logging.getLogger(__name__)


@dataclass
class _Subscription:
    watch: Watch
    ended: "Future[None]"
    caught_up: bool = False


class Listener:
    def __init__(self, being: Being, pool: Pool, intake: Intake, url: str) -> None:
        self.url = url
        self.hearing: bool | None = None  # None until the first connection has succeeded or failed
        self._being, self._pool, self._intake = being, pool, intake
        self._joiner = buzz.Joiner(being) if url == being.settings.buzz_relay else None
        self._stopped = False
        self._look_again = threading.Event()
        self._subscriptions: dict[str, _Subscription] = {}
        self._refusals: dict[str, tuple[int, float]] = {}  # watch -> how often, and when to try again
        threading.Thread(target=self._run, name=f"listening to {url}", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._look_again.set()

    def _run(self) -> None:
        used: Connection | None = None
        while not self._stopped:
            connection = self._pool.get(self.url)
            if connection is used:  # the pool is leaving the relay alone for now
                time.sleep(_REDIAL_LOOK_SECS)
                continue
            used, self._subscriptions, self._refusals = connection, {}, {}
            try:
                self._listen(connection)
            except Exception as error:
                if not isinstance(error, RelayError | TimeoutError) and not self._stopped:
                    log.exception("listening to %s failed", self.url)
                self._report(str(connection.closed or error))
            connection.close()

    def _listen(self, connection: Connection) -> None:
        settings = self._being.settings
        refresh_at, watches = 0.0, list[Watch]()
        if self._joiner:
            changes = {**buzz.membership_filter(self._being), **_LIVE}
            ended = connection.subscribe("membership", changes, lambda _: self._look_again.set())
            ended.add_done_callback(lambda _: self._look_again.set())
        while not self._stopped:
            if self._look_again.is_set() or time.monotonic() >= refresh_at:
                self._look_again.clear()
                watches = self._watches(connection)
                refresh_at = time.monotonic() + settings.filter_refresh_secs
            self._subscribe(connection, watches)
            self._catch_up(connection)
            self._probe(connection)
            retries = (at for _, at in self._refusals.values() if at > time.monotonic())
            self._look_again.wait(
                min((refresh_at, *retries, time.monotonic() + settings.relay_silence_secs / 3))
                - time.monotonic()
            )

    def _watches(self, connection: Connection) -> list[Watch]:
        if self._joiner is None:
            return public_watches(self._being)
        channels = buzz.member_channels(self._being, connection)
        self._joiner.join_missing(connection, channels)
        return buzz.channel_watches(channels)

    def _subscribe(self, connection: Connection, watches: list[Watch]) -> None:
        wanted = {watch.name: watch for watch in watches}
        for name, subscription in list(self._subscriptions.items()):
            if subscription.ended.done():
                self._note_refusal(name, subscription.ended.exception())
            elif name not in wanted:
                connection.unsubscribe(name)
                del self._subscriptions[name]
        self._refusals = {name: refusal for name, refusal in self._refusals.items() if name in wanted}
        for name, watch in wanted.items():
            current = self._subscriptions.get(name)
            if (not current or current.watch != watch) and time.monotonic() >= self._refusals.get(
                name, (0, 0)
            )[1]:
                self._subscriptions[name] = self._open(connection, watch)

    def _open(self, connection: Connection, watch: Watch) -> _Subscription:
        def on_event(event: Event) -> None:
            self._intake.offer(Arrival(self.url, event, watch.wanted))

        ended = connection.subscribe(watch.name, {**watch.wanted, **_LIVE}, on_event)
        ended.add_done_callback(lambda _: self._look_again.set())
        return _Subscription(watch, ended)

    def _catch_up(self, connection: Connection) -> None:
        for name, subscription in list(self._subscriptions.items()):
            if not subscription.caught_up:
                try:
                    catch_up(self._being, connection, subscription.watch, self._intake, name)
                    subscription.caught_up = True
                except RelayError as error:
                    connection.unsubscribe(name)
                    self._note_refusal(name, error)

    def _note_refusal(self, name: str, error: BaseException | None) -> None:
        """The relay closed one subscription. Anything else is the whole connection's trouble."""
        verdict = error.verdict if isinstance(error, RelayError) else None
        if verdict is None:
            raise RelayError(str(error))
        del self._subscriptions[name]
        times, cap_secs = self._refusals.get(name, (0, 0))[0] + 1, self._being.settings.reconnect_cap_secs
        wait_secs = cap_secs if verdict.final else verdict.retry_secs or doubling(1, cap_secs, times)
        self._refusals[name] = times, time.monotonic() + wait_secs
        if times == 1:
            log.warning("%s does not send us %s: %s", self.url, name, error)
        self._intake.count_refusal(self.url, f"it closed our subscription to {name.split()[0]}")
        if name == MENTIONS:
            self._report(f"our subscription was {error}")

    def _probe(self, connection: Connection) -> None:
        """An answer shows that the relay still serves us, and has sent all that it had before."""
        asked_at, timeout_secs = self._being.store.clock(), self._being.settings.relay_silence_secs / 2
        try:
            connection.query({"ids": ["0" * 64], "kinds": [1]}, timeout_secs).result(timeout_secs + 5)
        except RelayError as error:
            if error.verdict is None:
                raise
        live = [
            name for name, each in self._subscriptions.items() if each.caught_up and not each.ended.done()
        ]
        self._intake.then(cursor_mover(self.url, live, asked_at))
        if (self._joiner or MENTIONS in live) and not self.hearing:
            self._report(None)

    def _report(self, trouble: str | None) -> None:
        if self._stopped:
            return
        if self.hearing != (trouble is None):
            log.log(logging.WARNING if trouble else logging.INFO, "%s: %s", self.url, trouble or "listening")
        self.hearing = trouble is None
        self._intake.then(lambda tx: health.report_relay(self._being, tx, self.url, trouble))
