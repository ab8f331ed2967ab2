"""One whole run: wreak havoc under traffic, mend everything, wait for quiet, idle, stop, and judge."""

import random
import time
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import select

from singularity.money.quotes import CLAIMED
from singularity.social.watches import MENTIONS
from singularity.store.schema.income import call_sats, node_transfers, quotes
from singularity.store.schema.messages import cursors, inbox, ingress, outbox, receipts
from singularity.system.pulse import BORG_ROLES
from tests.chaos.checker import check
from tests.chaos.evidence import Evidence, gather, leftovers
from tests.chaos.faults import Dealer, possible_in
from tests.chaos.havoc import PATIENCE_SECS, Havoc, wait_for
from tests.chaos.traffic import Traffic
from tests.support.beings import life_of

QUIET_WAIT_SECS = 120
DEPOSIT_SATS = 2**22
_UNDER_WAY = {
    ingress: ("received", "enriching", "pending_settlement"),
    inbox: ("new", "processing"),
    outbox: ("prepared", "publishing"),
}


@dataclass
class Verdict:
    hits: Counter
    evidence: Evidence
    findings: dict


def trial(world, count, faults=None, **pace):
    traffic, stuck = Traffic(world), []
    havoc = Havoc(world, traffic, random.Random(f"faults {world.seed}"))
    dealer = Dealer(havoc, faults or possible_in(world))

    def settle(since=0):
        wait_for(lambda: not _unfinished(world, traffic, since), QUIET_WAIT_SECS)
        return _unfinished(world, traffic, since)

    world.run("singularity", "up")
    if world.node:
        traffic.deposit(DEPOSIT_SATS)
    with traffic.operator():
        traffic.mention(world.operator, world.clients[:1])  # it spends all that the being was born with
        wait_for(lambda: world.borg.rows(receipts), QUIET_WAIT_SECS)
        with traffic.people():
            if not dealer.play(count, **pace):
                stuck.append("the work that the last faults lay in wait for never came")
        havoc.mend()
        orphans = havoc.orphans(wait=True)
        stuck += settle(since=time.time())

    traffic.credit(Decimal(1))  # idleness proves nothing in a being that cannot spend
    idle_since, before = time.time(), life_of(world.borg.being).budget
    world.run("singularity", "heartbeat", "--once")
    stuck = stuck or settle(since=time.time())
    world.run("singularity", "down")
    wait_for(lambda: not leftovers(world), PATIENCE_SECS)

    evidence = gather(
        world,
        traffic,
        idle_since=idle_since,
        idle_spent_usd=life_of(world.borg.being).budget.spent - before.spent,
        orphans=orphans + leftovers(world),
        stuck=stuck,
    )
    return Verdict(dealer.hits, evidence, check(evidence))


def _unfinished(world, traffic, since):
    """What the being has yet to do. It only tells when to judge: the checker takes none of it on trust."""
    with world.borg.being.store.read() as tx:
        left = {
            f"rows of the {table.name} are under way": len(
                tx.all(select(table.c.id).where(table.c.state.in_(states)))
            )
            for table, states in _UNDER_WAY.items()
        }
        heard = {rumor or event for rumor, event in tx.all(select(ingress.c.message_id, ingress.c.source_id))}
        caught_up = tx.all(select(cursors.c.relay).where(cursors.c.name == MENTIONS, cursors.c.at > since))
        claimed = tx.all(select(quotes.c.name).where(quotes.c.state == CLAIMED))
        unheard = tx.all(select(call_sats.c.call_id).where(call_sats.c.msat.is_(None)))
        transfers = tx.all(select(node_transfers.c.id).where(node_transfers.c.finished_at.is_(None)))
    refundable_msat = 1000 * world.borg.being.settings.min_refund_sats
    left |= {
        "calls are not squared with the node": len(unheard),
        "transfers are open": len(transfers),
        "keys are not refunded": int(bool(world.node) and world.node.credit_msat >= refundable_msat),
        "messages are unheard": sum(message.id not in heard for message in traffic.messages),
        "relays are not caught up with": len(world.links) - len(caught_up),
        "payments are unclaimed": len(world.provider.payments) - len(claimed) if world.mint else 0,
        "roles do not work": sum(not world.process(role) for role in BORG_ROLES),
    }
    return [f"{count} {what}" for what, count in left.items() if count]
