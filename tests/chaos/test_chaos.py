"""A short chaos run, and proof that its checker can fail."""

from dataclasses import replace
from decimal import Decimal

import pytest

from singularity.nostr.events import Kind, unsigned
from tests.chaos.checker import check
from tests.chaos.faults import named, possible_in
from tests.chaos.run import report, traffic_figures
from tests.chaos.trial import trial
from tests.chaos.world import World


@pytest.mark.timeout(600)
def test_every_promise_holds_under_one_fault_of_each_kind(tmp_path, mint):
    with World(tmp_path, 1, mint, routstr=True) as world:
        faults = possible_in(world)
        verdict = trial(world, len(faults), gap_secs=0.2)
        assert verdict.findings == {}, "\n".join(report(world, verdict))
        figures = traffic_figures(world, verdict.evidence)
    assert verdict.hits == {fault.name: 1 for fault in faults}
    assert all(figures[name] for name in ("  answered", "sats paid", "revivals from exhaustion"))

    for name, changes in _forgeries(verdict.evidence):
        assert name in check(replace(verdict.evidence, **changes))


def _forgeries(evidence):
    """Changes to sound evidence that the checks must notice."""
    answers, first, sats = evidence.answers(), evidence.calls[0], evidence.sats
    asked = next(message for message in evidence.messages if answers[message.id])
    unanswered = [event for event in evidence.said if asked.id not in event.values("e")]
    unasked = unsigned(asked.author.pubkey, Kind.NOTE, "Sure!", [["e", asked.id]], 0)
    yield "lost", {"said": unanswered}
    yield "lost", {"said": unanswered, "outcomes": evidence.outcomes | {asked.id: ("skipped", "stale")}}
    yield "lost", {"said": unanswered, "outcomes": evidence.outcomes | {asked.id: ("failed", "no relay")}}
    yield "lost", {"outcomes": evidence.outcomes | dict.fromkeys("abcd", ("dead_letter", "garbage"))}
    paid_up = {"said": unanswered, "need_not_pay": {asked.author.pubkey}}
    yield "lost", paid_up | {"outcomes": evidence.outcomes | {asked.id: ("awaiting_payment", "no credit")}}
    yield "dollars miscounted", {"bookings": evidence.bookings * 2}
    yield "published without a decision", {"said": [*unanswered, unasked]}
    yield "unbooked calls", {"bookings": []}
    yield "dollars miscounted", {"credits": evidence.credits[1:]}
    yield "sats missing or counted twice", {"sats": replace(sats, redeemable=sats.redeemable - 1)}
    yield "sats missing or counted twice", {"sats": replace(sats, booked_in_wallet=sats.booked_in_wallet + 1)}
    yield "secrets leaked", {"calls": [replace(first, prompt=evidence.secrets["the seed phrase"])]}
    yield "spending while idle", {"calls": [replace(first, at=evidence.idle_since)]}
    yield "spending while idle", {"idle_spent_usd": Decimal("0.001")}


@pytest.mark.parametrize(
    ("safeguard", "fault", "objections"),
    [
        ("gate", "kill worker in a model call", {"calls without balance", "audit"}),
        ("fence", "freeze worker, and start a rival", {"doubled", "audit"}),
        ("deduplication", "kill subscriber", {"doubled"}),  # only the relays can tell
    ],
)
def test_the_checker_objects_when_a_safeguard_is_broken(tmp_path, safeguard, fault, objections):
    # However slow the machine, a thawed worker still uses its answer, and old messages are fetched again.
    patience = {"inference_timeout_secs": 120, "grace_secs": 8, "catch_up_overlap_secs": 3600}
    patience |= {"relay_silence_secs": 90, "frozen_secs": 30}  # and nothing else goes wrong
    with World(tmp_path, 1, sabotage=safeguard, filter_refresh_secs=1, **patience) as world:
        findings = trial(world, 1, named(fault)).findings
        assert findings.keys() == objections, findings
