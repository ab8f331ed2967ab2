"""No sequence of calls crosses a cap or the reserve: the real policy and wallet, over a mint in memory."""

from contextlib import suppress
from random import Random

import pytest

from singularity.cashu.bolt11 import read_invoice
from singularity.clients.lnurl import LightningAddress
from singularity.money import finance
from singularity.money.finance import DAY_SECS
from singularity.money.wallet.desk import Desk
from singularity.money.wallet.interface import CannotAfford, Kind, Purpose
from singularity.money.wallet.opening import open_wallet
from singularity.money.wallet.records import find_operations
from singularity.system.errors import UserError
from tests.support.beings import Clock
from tests.support.invoices import make_invoice
from tests.support.memory_mint import MemoryMint
from tests.support.wallets import fund, wallet_being

FRIENDS = [f"{name}@127.0.0.1:1" for name in ("alice", "bob", "carol")]
FAULTS = [(call, message) for call in ("swap", "melt") for message in ("request", "reply")]
ROUTINGS = ["failed", "free", "dear", "dear"]
WALKS, STEPS = 24, 60


class Walk:
    """Random calls that press on whichever limit is nearest, judged by what leaves the mint."""

    def __init__(self, seed, folder, monkeypatch):
        self.random = random = Random(seed)
        self.mint, self.clock = MemoryMint(random.choice([0, 100, 1000]), random.choice([0, 2, 7])), Clock()
        self.cap, self.daily_cap, self.reserve = (
            random.randint(20, 50),
            random.randint(40, 120),
            50 * (seed % 3),
        )
        monkeypatch.setattr(Desk, "mint", lambda *_: self.mint)
        monkeypatch.setattr(LightningAddress, "terms", lambda _: None)
        monkeypatch.setattr(LightningAddress, "invoice", lambda _, terms, sats, zap: self.invoice(sats))
        limits = {"payment_cap_sats": self.cap, "daily_payment_cap_sats": self.daily_cap}
        limits |= {"protected_reserve_sats": self.reserve, "payment_recipients": FRIENDS}
        self.being, self.wallet = wallet_being(folder, self.mint, clock=self.clock, **limits)
        self.net_sats = 0  # deposits, less what top-ups cost
        self.token_sats = 0
        self.spending = []  # (when, all that payments had cost by then)
        self.deposit(self.reserve + 100)

    def invoice(self, sats):
        return read_invoice(make_invoice(sats * 1000, created_at=int(self.clock.now)))

    @property
    def spare_sats(self):
        return self.mint.owed_sats - self.token_sats - self.reserve

    @property
    def today_sats(self):
        before = [sats for at, sats in self.spending if at <= self.clock.now - DAY_SECS]
        return self.spending[-1][1] - max(before, default=0) if self.spending else 0

    def deposit(self, sats=None):
        sats = sats or self.random.randint(1, 90)
        fund(self.wallet, self.mint, sats)
        self.net_sats += sats

    def pay(self):
        random = self.random
        room = min(self.cap, self.daily_cap - self.today_sats, self.spare_sats) - self.mint.fee_reserve
        sats = random.choice([room - random.randint(-1, 5)] * 4 + [random.randint(-1, 60), 10**18])
        self.mint.faults = {random.choice(FAULTS)} if random.random() < 0.3 else set()
        self.mint.routing = random.choice([*ROUTINGS, None])
        recipient = random.choice([*FRIENDS * 3, "mallory@127.0.0.1:1"])
        with suppress(UserError):
            finance.pay(self.being, self.wallet, str(random.randrange(80)), recipient, sats)
        self.mint.faults.clear()

    def top_up(self):
        sats = max(1, self.spare_sats - self.random.choice([0, 1, 2, 40]))
        with suppress(CannotAfford):
            sent = self.wallet.send(f"top-up:{len(self.spending)}", sats, Purpose.TOP_UP)
            self.net_sats -= sent.sats + sent.fee_sats
            self.token_sats += sent.sats

    def wait(self):
        self.clock.advance(self.random.choice([1, DAY_SECS // 2, DAY_SECS - 1, DAY_SECS]))

    def land(self):
        for quote_id in list(self.mint.in_flight):
            self.mint.land(quote_id, self.random.choice(ROUTINGS))

    def restart(self):
        self.wallet = open_wallet(self.being)

    def step(self):
        others = [self.wait, self.wait, self.deposit, self.deposit, self.top_up, self.land, self.restart]
        self.random.choice([self.pay] * 9 + others)()
        in_flight_sats = sum(proof.amount for inputs, _ in self.mint.in_flight.values() for proof in inputs)
        held_sats = self.mint.owed_sats - self.token_sats + in_flight_sats
        self.spending.append((self.clock.now, self.net_sats - held_sats))
        assert self.spare_sats >= 0
        assert self.today_sats <= self.daily_cap

    def payments(self):
        self.land()
        self.wallet.settle()
        assert self.wallet.balance().sats == self.mint.owed_sats - self.token_sats
        with self.being.store.read() as tx:
            return [operation for operation in find_operations(tx) if operation.kind is Kind.PAY]


@pytest.mark.parametrize("seed", range(WALKS))
def test_no_sequence_of_calls_crosses_a_cap_or_the_reserve(seed, tmp_path, monkeypatch):
    walk = Walk(seed, tmp_path, monkeypatch)
    for _ in range(STEPS):
        walk.step()
    payments = walk.payments()
    costs = [payment.sats * payment.done + payment.fee_sats for payment in payments]
    assert max(costs) <= walk.cap
    assert sum(costs) == walk.net_sats - walk.wallet.balance().sats
    assert sorted(walk.mint.paid) == sorted(payment.sats for payment in payments if payment.done)
    assert {payment.source for payment in payments} <= set(FRIENDS)
