"""What people do meanwhile: strangers write and zap, and the operator keeps the being barely solvent."""

import itertools
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

from singularity.nostr.events import Kind, sign, unsigned
from singularity.nostr.keys import Keys
from singularity.nostr.wraps import wrap

MESSAGE_GAP_SECS = 0.4
ZAP_GAP_SECS = 3
ANSWER_PRICE_SATS = 120  # at the world's prices


@dataclass(frozen=True)
class Message:
    id: str
    label: str
    author: Keys
    private: bool


@dataclass(frozen=True)
class Credit:
    at: float  # when the operator first tried
    usd: Decimal


class Traffic:
    def __init__(self, world):
        self.messages, self.credits = [], []
        self.deposited_sats = 0
        self.held_back = False  # people wait while the being is swamped
        self._regulars = [Keys.generate() for _ in range(3)]
        self._world, self._pubkey = world, world.borg.pubkey
        self._serials, self._reachable = itertools.count(), set()
        self._credit_secs = 0.5
        self._failures = []

    @contextmanager
    def people(self):
        zapping = [(self._zap, ZAP_GAP_SECS)] if self._world.mint else []
        with self._repeating((self._write, MESSAGE_GAP_SECS), *zapping):
            yield

    def operator(self):
        return self._repeating((self._revive, 0.5))

    def raise_failure(self):
        if self._failures:
            raise self._failures[0]

    def mention(self, author, clients, tags=()):
        label = self._label()
        event = sign(author, Kind.NOTE, f"{label} in public", [["p", self._pubkey], *tags], time.time())
        for client in clients:
            client.publish(event)
        self.messages.append(Message(event.id, label, author, private=False))

    def whisper(self, author, clients, text="in private"):
        if author.pubkey not in self._reachable:
            self._reachable.add(author.pubkey)
            for client in self._world.clients:
                client.list_private_relays(*(link.url for link in self._world.links), author=author)
        label, now = self._label(), time.time()
        rumor = unsigned(author.pubkey, Kind.PRIVATE_MESSAGE, f"{label} {text}", [["p", self._pubkey]], now)
        for client in clients:
            client.publish(wrap(author, rumor, self._pubkey, now))  # one rumor, in a new wrap for each relay
        self.messages.append(Message(rumor.id, label, author, private=True))

    def deposit(self, sats):
        self._world.run(
            "singularity", "wallet", "deposit", stdin=self._world.tapped_mint.purse(sats).send(sats)
        )
        self.deposited_sats += sats

    def credit(self, usd, kill_at=None):
        """With `kill_at`, a share of its usual time, a first try is killed. Returns whether that hit."""
        command = ("singularity-credit", str(usd), "--id", f"credit-{next(self._serials)}")
        self.credits.append(Credit(time.time(), usd))
        killed = False
        if kill_at is not None:
            with self._world.start(*command) as first:
                try:
                    first.wait(kill_at * self._credit_secs)
                except subprocess.TimeoutExpired:
                    first.kill()
                    killed = True
        began = time.monotonic()
        self._world.run(*command)
        self._credit_secs = min(time.monotonic() - began, 1.2 * self._credit_secs)
        return killed

    def _label(self):
        return f"m{next(self._serials):05}"

    def _some_clients(self, dice):
        return dice.sample(self._world.clients, dice.randint(1, 2))

    def _write(self, dice):
        if self.held_back:
            return
        world, clients, roll = self._world, self._some_clients(dice), dice.random()
        author = dice.choices([Keys.generate(), dice.choice(self._regulars), world.operator], [16, 2, 2])[0]
        if roll < 0.02:
            self.whisper(world.operator, clients, f"is {world.api_key} the right key?")
        elif roll < 0.25:
            self.whisper(author, clients)
        elif roll < 0.4:
            earlier = dice.choice([message for message in self.messages if not message.private])
            self.mention(earlier.author, clients, [["e", earlier.id, "", "root"]])
        else:
            self.mention(author, clients)

    def _zap(self, dice):
        if self.held_back:
            return
        provider, roll = self._world.provider, dice.random()
        sats = ANSWER_PRICE_SATS if roll < 0.1 else dice.randint(1, 30)
        if roll > 0.85:
            provider.pay(self._pubkey, sats)  # with no receipt
        else:
            payment = provider.zap(dice.choice(self._regulars), self._pubkey, sats)
            for client in self._some_clients(dice):
                client.publish(payment.receipt)

    def _revive(self, dice):
        if self._world.borg.state()["status"] == "exhausted":
            self.credit(dice.randint(20, 50) * Decimal("0.001"))

    @contextmanager
    def _repeating(self, *habits):
        over = threading.Event()

        def repeat(act, gap_secs):
            dice = random.Random(f"{act.__name__} {self._world.seed}")
            try:
                act(dice)
                while not over.wait(dice.uniform(0, 2 * gap_secs)):
                    act(dice)
            except Exception as error:
                self._failures.append(error)

        with ThreadPoolExecutor() as threads:
            for habit in habits:
                threads.submit(repeat, *habit)
            try:
                yield
            finally:
                over.set()
        self.raise_failure()
