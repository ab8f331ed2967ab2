"""One whole run: wreak havoc under traffic, mend everything, wait for quiet, idle, stop, and judge."""

import random
import time
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from singularity.store.schema.messages import inbox
from tests.chaos.backlog import STUCK_SECS, Backlog
from tests.chaos.checker import check
from tests.chaos.evidence import Evidence, gather, leftovers
from tests.chaos.faults import Dealer, possible_in
from tests.chaos.havoc import PATIENCE_SECS, Havoc, wait_for
from tests.chaos.traffic import Traffic
from tests.support.beings import life_of

DEPOSIT_SATS = 2**22


@dataclass
class Verdict:
    hits: Counter
    evidence: Evidence
    findings: dict


def trial(world, count, faults=None, **pace):
    traffic, stuck = Traffic(world), []
    havoc = Havoc(world, traffic, random.Random(f"faults {world.seed}"))
    backlog = Backlog(world, traffic)
    dealer = Dealer(havoc, faults or possible_in(world), backlog)

    world.run("singularity", "up")
    if world.node:
        traffic.deposit(DEPOSIT_SATS)
    with traffic.operator():
        traffic.mention(world.operator, world.clients[:1])  # it spends all that the being was born with
        wait_for(lambda: world.borg.rows(inbox, inbox.c.state.not_in(["new", "processing"])), STUCK_SECS)
        with traffic.people():
            if not dealer.play(count, **pace):
                stuck.append("the work that the last faults lay in wait for never came")
        havoc.mend()
        orphans = havoc.orphans(wait=True)
        stuck += backlog.drain()

    traffic.credit(Decimal(1))  # idleness proves nothing in a being that cannot spend
    idle_since, before = time.time(), life_of(world.borg.being).budget
    world.run("singularity", "heartbeat", "--once")
    stuck = stuck or backlog.drain()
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
