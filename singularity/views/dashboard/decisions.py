"""What the being lately said, or chose not to say, in public. No other scope is ever read here."""

from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
from sqlalchemy import bindparam, func, select

from singularity.store.database import Tx
from singularity.store.queues import PUBLIC_SCOPE
from singularity.store.schema.core import calls, journal
from singularity.store.schema.messages import authors, deletions, inbox, notes
from singularity.system.decimals import total
from singularity.views.display import moment

_SHOWN_DECISIONS = 7
_SEARCHED_ENTRIES = 20_000  # the journal has no index by type, and a private being's holds none to find

_LATEST = (
    select(journal)
    .where(
        journal.c.id > select(func.max(journal.c.id) - _SEARCHED_ENTRIES).correlate(None).scalar_subquery(),
        journal.c.type.in_(["replied", "skipped", "posted"]),
        journal.c.details["scope"].as_string() == PUBLIC_SCOPE,
    )
    .order_by(journal.c.id.desc())
    .limit(_SHOWN_DECISIONS)
)
_DELETED = (
    select(deletions).where(deletions.c.event_id == notes.c.id, deletions.c.author == notes.c.author).exists()
)
_TEXT = select(notes.c.content).where(
    notes.c.id == bindparam("note"), notes.c.scope == PUBLIC_SCOPE, ~_DELETED
)
_SLOT_COSTS = select(calls.c.cost_usd, calls.c.instance_usd).where(
    calls.c.inbox_id.in_(
        select(inbox.c.id).where(
            inbox.c.message_id.between("slot:post:", "slot:post;"), inbox.c.reply_id == bindparam("post")
        )
    )
)
_NAME = select(authors.c.name).where(authors.c.pubkey == bindparam("author"))


class Decision(msgspec.Struct, kw_only=True):
    at: datetime
    action: str  # replied, reacted, skipped or posted
    event: str
    slot: str | None = None
    author: str | None = None
    name: str | None = None  # as the author claims
    asked: str | None = None
    said: str | None  # the answer, the post, or the reason for a skip
    cost_usd: Decimal | None = None


def recent_decisions(tx: Tx) -> list[Decision]:
    """Newest first."""
    return [_decision(tx, entry) for entry in tx.all(_LATEST)]


def _decision(tx: Tx, entry: Any) -> Decision:
    details, event = entry.details, entry.details["event"]
    if entry.type == "posted":
        said, cost_usd = tx.scalar(_TEXT, note=event), _slot_cost_usd(tx, event)
        return Decision(at=moment(entry.at), action="posted", event=event, said=said, cost_usd=cost_usd)
    return Decision(
        at=moment(entry.at),
        action="reacted" if details.get("action") == "react" else entry.type,
        event=event,
        slot=event.split(":")[1] if event.startswith("slot:") else None,
        author=details["author"],
        name=tx.scalar(_NAME, author=details["author"]),
        asked=tx.scalar(_TEXT, note=event),
        said=details["reason"] if entry.type == "skipped" else tx.scalar(_TEXT, note=details["reply"]),
        cost_usd=Decimal(details["cost"]),
    )


def _slot_cost_usd(tx: Tx, post_id: str) -> Decimal | None:
    """None for a note posted by a tool, which is only one part of a thought."""
    costs = tx.all(_SLOT_COSTS, post=post_id)
    return total(usd for call in costs for usd in call) if costs else None
