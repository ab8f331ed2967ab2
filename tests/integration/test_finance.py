"""The being's own payments: the policy, and the MCP server in front of it."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from singularity.clients.errors import ServiceError
from singularity.money import finance
from singularity.money.finance import DAY_SECS, Forbidden
from singularity.money.wallet.opening import open_wallet
from singularity.nostr.events import Event
from singularity.nostr.keys import Keys, npub
from singularity.system.errors import UserError
from tests.support.beings import Clock, reopen
from tests.support.invoices import make_invoice
from tests.support.lnurl import FakeLnurl
from tests.support.npubcash import FakeNpubCash
from tests.support.wallets import assert_sound, in_sats, intercept, lose_reply, lose_request, wallet_being


@pytest.fixture(scope="module")
def alice():
    with FakeLnurl() as fake:
        yield fake


def test_by_default_nobody_is_paid_or_even_contacted(mint, alice, tmp_path):
    being, wallet = wallet_being(tmp_path, mint, 64)
    contacts = len(alice.requests)
    with pytest.raises(Forbidden, match="not allowed"):
        finance.pay(being, wallet, "tip", alice.address, 5)
    assert (len(alice.requests), wallet.balance().sats) == (contacts, 64)


def test_an_invoice_for_more_than_was_asked_is_not_paid(mint, alice, tmp_path):
    being, wallet = wallet_being(tmp_path, mint, 64, payment_recipients=[alice.address])
    alice.faults["/callback"] = [(200, {"pr": make_invoice(50_000)})]
    with pytest.raises(ServiceError, match="another amount"):
        finance.pay(being, wallet, "tip", alice.address, 5)
    assert wallet.balance().sats == 64


def test_a_payment_that_times_out_stays_unknown_and_reserved_until_it_settles(
    any_mint, alice, tmp_path, monkeypatch
):
    clock = Clock()
    being, wallet = wallet_being(tmp_path, any_mint, 128, clock=clock, payment_recipients=[alice.address])
    with any_mint.lightning("PENDING"):
        intercept(monkeypatch, "/v1/melt/bolt11", lose_reply)
        assert finance.pay(being, wallet, "tip", alice.address, 21).status == "unknown"
        intercept(monkeypatch, "/v1/melt/bolt11", lambda send: pytest.fail("it was sent again"))
        being.close()
        clock.advance(3 * DAY_SECS)
        being = reopen(being.home, clock)
        wallet = open_wallet(being)
        assert finance.pay(being, wallet, "tip", alice.address, 21).status == "unknown"
        with pytest.raises(Forbidden, match="tip to this recipient may yet go through"):
            finance.pay(being, wallet, "tip-again", alice.address, 21)
        with being.store.read() as tx:
            reserved_sats = finance.spent_today_sats(tx)
        assert reserved_sats == wallet.balance().reserved_sats == 128 - wallet.balance().sats > 21
        assert in_sats(being, "other_spent") == 0
    payment = finance.status(wallet, "tip")
    assert payment.status == "paid"
    assert in_sats(being, "other_spent") == 21 + payment.fee_sats == 128 - wallet.balance().sats
    assert_sound(being, wallet)


CALL = st.tuples(
    st.sampled_from("abcdefghijkl"),
    st.sampled_from([-1, 0, 41, 10**18]) | st.integers(1, 40) | st.integers(25, 40),
    st.sampled_from([None, None, None, lose_reply, lose_request]),
    st.sampled_from([0, 0, 0, DAY_SECS // 2]),
)


@given(st.sampled_from([0, 190, 230]), st.lists(CALL, min_size=8, max_size=12))
@example(0, [(name, 30, None, 0) for name in "abca"])  # into the daily cap
@example(200, [("a", 30, lose_reply, 0), ("b", 22, None, 0), ("b", 18, None, 0)])  # into the reserve
@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
def test_no_sequence_of_calls_crosses_a_cap_or_the_reserve(mint, alice, tmp_path_factory, reserve, calls):
    """Judged by what leaves the wallet's balance, not by what the policy believes that it spent."""
    clock = Clock()
    clock.advance(-10 * DAY_SECS)  # so that fresh invoices have not expired, however far it advances
    policy = {"payment_cap_sats": 40, "daily_payment_cap_sats": 70, "protected_reserve_sats": reserve}
    folder = tmp_path_factory.mktemp("being")
    being, wallet = wallet_being(folder, mint, 256, clock=clock, payment_recipients=[alice.address], **policy)
    outflows = []
    for payment_id, sats, fault, pause_secs in calls:
        clock.advance(pause_secs)
        before = wallet.balance().sats
        with pytest.MonkeyPatch.context() as patch, suppress(UserError, ServiceError):
            if fault:
                intercept(patch, "/v1/melt/bolt11", fault)
            finance.pay(being, wallet, payment_id, alice.address, sats)
        assert wallet.balance().sats >= reserve
        wallet.settle()
        outflows.append((clock.now, before - wallet.balance().sats))
        assert outflows[-1][1] <= 40
        assert sum(sats for at, sats in outflows if at > clock.now - DAY_SECS) <= 70
    assert_sound(being, wallet)


def test_fees_count_towards_each_cap(mint, alice, tmp_path):
    clock = Clock()
    clock.advance(-DAY_SECS)
    policy = {"payment_cap_sats": 40, "daily_payment_cap_sats": 60, "payment_recipients": [alice.address]}
    being, wallet = wallet_being(tmp_path, mint, 256, clock=clock, **policy)
    with pytest.raises(UserError, match="the limit is 40"):
        finance.pay(being, wallet, "a", alice.address, 39)
    assert finance.pay(being, wallet, "a", alice.address, 30).fee_sats == 3
    with pytest.raises(UserError, match="the limit is 27"):
        finance.pay(being, wallet, "b", alice.address, 26)
    clock.advance(DAY_SECS)
    assert finance.pay(being, wallet, "b", alice.address, 26).status == "paid"


@pytest.fixture
def npubcash(mint):
    with FakeNpubCash(mint) as fake:
        yield fake


def test_the_mcp_server(mint, alice, npubcash, tmp_path):
    relays = ["ws://127.0.0.1:1"]
    being, wallet = wallet_being(
        tmp_path, mint, payment_recipients=[alice.address], relays=relays, **npubcash.settings
    )
    npubcash.pay(being.pubkey, 128)
    command = str(Path(sys.executable).with_name("singularity-finance-mcp"))
    pubkey = Keys.generate().pubkey
    zap = {
        "payment_id": "z",
        "recipient": alice.address,
        "sats": 21,
        "pubkey": npub(pubkey),
        "comment": "Thanks",
    }

    async def converse():
        async with Client(StdioServerParameters(command=command, env=being.home.variables)) as client:
            names = {tool.name for tool in (await client.list_tools()).tools}
            assert names == {"balance", "claim", "pay", "zap", "payment_status"}
            for claimed in ({"payments": 1, "sats": 128}, {"payments": 0, "sats": 0}):
                assert (await client.call_tool("claim", {})).structured_content == {**claimed, "waiting": 0}
            assert in_sats(being, "earned") == 128
            zaps = await asyncio.gather(client.call_tool("zap", zap), client.call_tool("zap", zap))
            assert {result.structured_content["status"] for result in zaps} == {"paid"}
            for arguments, complaint in [
                ({"recipient": "mallory@example.invalid"}, "not allowed"),
                ({"sats": 101}, "between 1 and 100"),
                ({"sats": 1.5}, "integer"),
                ({"payment_id": "z"}, "id of another payment"),
            ]:
                asked = {"payment_id": "p", "recipient": alice.address, "sats": 5, **arguments}
                refusal = await client.call_tool("pay", asked)
                assert refusal.is_error and complaint in refusal.content[0].text
            status = await client.call_tool("payment_status", {"payment_id": "z"})
            return status.structured_content, (await client.call_tool("balance", {})).structured_content

    payment, funds = asyncio.run(converse())
    cost = 21 + payment["fee_sats"]
    assert (funds["balance_sats"], funds["left_today_sats"], in_sats(being, "other_spent")) == (
        128 - cost,
        500 - cost,
        cost,
    )
    request = Event.from_json(json.dumps(alice.zap_requests[-1]))
    assert request.is_authentic() and (request.pubkey, request.value("p")) == (being.pubkey, pubkey)
    assert_sound(being, wallet)
