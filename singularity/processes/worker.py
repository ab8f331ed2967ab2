"""The worker: takes one inbox item at a time, and thinks about it."""

import logging
from contextlib import suppress

from singularity.being import Being
from singularity.clients.errors import ServiceError
from singularity.inference import gate
from singularity.inference.gateway import Gateway
from singularity.mind.answer import answer
from singularity.money import life
from singularity.money.policy import PolicyReader
from singularity.social.triage import triage
from singularity.store.leases import LeaseBusy, LeaseLost
from singularity.system.role import Role
from singularity.views.mirror import mirroring

IDLE_SECS = 1.0

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, being: Being) -> None:
        self.being = being
        self.gateway = Gateway(being)
        self._policy = PolicyReader(being)
        self._obstacle = ""

    def start(self) -> None:
        try:
            self.gateway.provider.check()
        except ServiceError as error:
            log.warning("cannot ask the provider for its prices yet: %s", error)
        # Taking the lease books the call that a predecessor died in; a living holder books its own.
        with suppress(LeaseBusy), self.gateway.thinking():
            pass
        with self.being.store.write() as tx:
            life.start(tx)
            if recovered := self.being.inbox.recover(tx):
                log.info("took back %d unfinished message(s)", recovered)

    def work_once(self) -> bool:
        """False if there was nothing that could be done."""
        if not self._has_work():
            return False
        try:
            self._think()
        except LeaseBusy:
            return False
        except LeaseLost as error:
            log.warning("%s", error)
        return True

    def _has_work(self) -> bool:
        with self.being.store.read() as tx:
            held = gate.obstacle(self.being, tx)
            due = not held and self.being.inbox.has_due(tx)
            unlatched = isinstance(held, gate.Exhausted) and not life.read_life(tx).exhausted
        if unlatched:
            with self.being.store.write(durable=True) as tx:
                life.pass_gate(tx)
        if str(held or "") != self._obstacle:
            self._obstacle = str(held or "")
            log.info(f"standing by: {held}" if held else "ready to think")
        return due

    def _think(self) -> None:
        being = self.being
        with self.gateway.thinking() as thought:
            with being.store.write() as tx:
                item = being.inbox.claim(tx)
                terms = item and triage(being, tx, item, self._policy.current())
            if item and terms:
                answer(self.gateway, thought, item, terms)


def run(role: Role, being: Being) -> None:
    worker = Worker(being)
    with mirroring(being):
        worker.start()
        log.info("worker started as %s", being.pubkey)
        try:
            while role.working(being.settings.inference_timeout_secs + 120):
                if not worker.work_once():
                    role.bell.wait(IDLE_SECS)
        finally:
            if role.stopping:
                with being.store.write(durable=True) as tx:
                    life.stop(tx)
