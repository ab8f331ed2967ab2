"""The three queues: their rows, states and figures."""

from dataclasses import dataclass
from enum import IntEnum

from singularity.settings.all import Settings
from singularity.store.holder import Holder
from singularity.store.queue import Item, LeasedQueue, Rules
from singularity.store.schema.messages import inbox, ingress, outbox

PUBLIC_SCOPE = "public"


class Priority(IntEnum):
    OPERATOR = 0
    PAID = 1
    STRANGER = 2
    SLOT = 3
    NOTICE = 4


@dataclass(frozen=True, kw_only=True)
class IngressItem(Item):
    channel: str
    source_id: str
    seen_on: list[str]
    event: str


@dataclass(frozen=True, kw_only=True)
class InboxItem(Item):
    message_id: str
    kind: str
    scope: str
    author: str
    thread: str
    trusted: bool
    event: str | None  # a slot has none
    relay: str | None


@dataclass(frozen=True, kw_only=True)
class OutboxItem(Item):
    event_id: str
    event: str
    route: str
    purpose: str
    recipient: str | None
    relays: list[str] | None
    rumor: str | None
    inbox_id: int | None


def ingress_queue(settings: Settings, holder: Holder) -> LeasedQueue[IngressItem]:
    rules = Rules(
        consumer="subscriber",
        ready="received",
        leased="enriching",
        dead="dead_letter",
        lease_secs=settings.outbox_lease_secs,
        attempts=settings.enrichment_attempts,
        backoff_secs=settings.enrichment_backoff_secs,
        backoff_cap_secs=settings.backoff_cap_secs,
    )
    return LeasedQueue(ingress, IngressItem, rules, holder)


def inbox_queue(settings: Settings, holder: Holder) -> LeasedQueue[InboxItem]:
    rules = Rules(
        consumer="worker",
        ready="new",
        leased="processing",
        dead="dead_letter",
        lease_secs=settings.inbox_lease_secs,
        attempts=settings.inbox_attempts,
        backoff_secs=settings.inbox_backoff_secs,
        backoff_cap_secs=settings.backoff_cap_secs,
    )
    return LeasedQueue(inbox, InboxItem, rules, holder)


def outbox_queue(settings: Settings, holder: Holder) -> LeasedQueue[OutboxItem]:
    rules = Rules(
        consumer="publisher",
        ready="prepared",
        leased="publishing",
        dead="failed",
        lease_secs=settings.outbox_lease_secs,
        attempts=settings.outbox_attempts,
        backoff_secs=settings.outbox_backoff_secs,
        backoff_cap_secs=settings.backoff_cap_secs,
    )
    return LeasedQueue(outbox, OutboxItem, rules, holder)
