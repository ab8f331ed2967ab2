"""On what terms a message is answered."""

from dataclasses import dataclass
from decimal import Decimal

from singularity.being import Being
from singularity.money.policy import Policy
from singularity.store.database import Tx
from singularity.store.queues import InboxItem


@dataclass(frozen=True)
class Terms:
    policy: Policy  # the model, depth and journal budget for this answer
    prepaid: bool = False


def has_paid(tx: Tx, author: str) -> bool:
    """Whether the author is past the limit on replies in one thread."""
    return False


def terms_for(being: Being, tx: Tx, item: InboxItem, policy: Policy) -> Terms | None:
    """None if the item may not be answered now: it has then been skipped, or left awaiting payment."""
    return Terms(policy)


def settle(being: Being, tx: Tx, item: InboxItem, terms: Terms, cost_usd: Decimal, *, answered: bool) -> None:
    """Called in the transaction that ends a thought about the item, however it ended."""
