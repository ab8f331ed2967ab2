"""Messages that await payment, and telling their authors the price. No model is asked."""

import dataclasses
import math

from sqlalchemy import bindparam, exists, func, insert, select, update

from singularity.being import Being
from singularity.money import answer_price, credits
from singularity.money.credits import AWAITING_PAYMENT
from singularity.money.income import lightning_address
from singularity.money.life import read_life
from singularity.social import speech
from singularity.social.mutes import is_deleted, is_muted
from singularity.store import journal
from singularity.store.database import Tx
from singularity.store.queues import InboxItem, Priority
from singularity.store.schema.messages import inbox
from singularity.store.schema.runway import price_notices

_HOUR_SECS = 3600
_BATCH_ITEMS = 200  # in one transaction, so that no other writer waits long

_i, _n, _earlier = inbox.c, price_notices.c, inbox.alias().c
_waiting = _i.state == AWAITING_PAYMENT
_TOLD_LATELY = select(func.count()).where(_n.at > bindparam("since"), _n.at <= bindparam("until"))
_TELL = insert(price_notices)
_UNTOLD = (
    select(_i.id)
    .where(_waiting, ~exists().where(_n.author == _i.author, _n.standing))
    .order_by(exists().where(_earlier.author == _i.author, _earlier.state == "replied").desc(), _i.id.desc())
    .limit(_BATCH_ITEMS)
)
_ITEM = select(*(_i[field.name] for field in dataclasses.fields(InboxItem))).where(_i.id == bindparam("item"))
_OVERDUE = select(_i.id).where(_waiting, _i.updated_at <= bindparam("since")).limit(_BATCH_ITEMS)
_GIVE_UP = (
    update(inbox)
    .where(_i.id.in_(_OVERDUE))
    .values(state="skipped", reason="unpaid")
    .returning(_i.message_id, _i.author, _i.scope)
)


def set_aside(being: Being, tx: Tx, item: InboxItem, reason: str) -> None:
    unblamed = {"attempts": item.attempts - 1, "priority": Priority.STRANGER}
    being.inbox.finish(tx, item, AWAITING_PAYMENT, reason, **unblamed)
    _tell_price(being, tx, item)


def tell_the_untold(being: Being, tx: Tx) -> None:
    """Those whose notice was held back by the hourly limit, by exhaustion, or for want of a price.
    Regulars come first, then whoever wrote last."""
    if not _may_tell(being, tx):
        return
    for item_id in tx.scalars(_UNTOLD):
        item = InboxItem(**tx.first(_ITEM, item=item_id)._mapping)
        message = speech.message_of(item)
        if not (message.has_expired(tx.now) or is_deleted(tx, message) or is_muted(being, tx, message)):
            _tell_price(being, tx, item)


def give_up_on_unpaid(being: Being) -> None:
    while True:
        with being.store.write() as tx:
            ended = tx.all(_GIVE_UP, since=tx.now - being.settings.payment_wait_secs, updated_at=tx.now)
            for item in ended:
                about = {"event": item.message_id, "author": item.author, "scope": item.scope}
                journal.record(tx, "skipped", **about, reason="unpaid", cost="0")
        if len(ended) < _BATCH_ITEMS:
            return


def prune_notices(being: Being, tx: Tx) -> None:
    """A price stands while its author has a message waiting, but not for ever."""
    wait_secs = max(being.settings.payment_wait_secs, _HOUR_SECS)
    in_use = exists().where(_i.author == _n.author, _i.state.in_([AWAITING_PAYMENT, "new", "processing"]))
    lapsed = (_n.at < tx.now - 2 * wait_secs) | ((_n.at < tx.now - wait_secs) & ~in_use)
    tx.run(price_notices.delete().where(lapsed))


def _may_tell(being: Being, tx: Tx) -> bool:
    told = tx.scalar(_TOLD_LATELY, since=tx.now - _HOUR_SECS, until=tx.now + _HOUR_SECS)
    if being.settings.wallet == "none" or told >= being.settings.price_notices_per_hour:
        return False
    life = read_life(tx)
    return life.solvent and not life.paused  # never ask money for an answer that would not come


def _tell_price(being: Being, tx: Tx, item: InboxItem) -> None:
    if credits.quoted_sats(tx, item.author) is not None or not _may_tell(being, tx):
        return
    if (price_sats := answer_price.price_sats(being, tx)) is None:
        return
    tx.run(_TELL, at=tx.now, author=item.author, price_sats=price_sats, standing=True)
    speech.notify(being, tx, item, _notice(being, price_sats, credits.read_credit(tx, item.author)))


def _notice(being: Being, price_sats: int, credit: credits.Credit) -> str:
    hours = being.settings.payment_wait_secs / _HOUR_SECS
    price = f"{price_sats} sat" if price_sats == 1 else f"{price_sats} sats"
    missing_sats = math.ceil(price_sats - credit.msat / 1000)
    towards = f" Your credit is {missing_sats} short of that." if 0 < missing_sats < price_sats else ""
    return (
        f"I have no free answers left for now. Zap me {price} ({lightning_address(being)}) within {hours:g} "
        f"hours and I will answer this.{towards} What the answer does not use stays as your credit. "
        "Send a public zap from this key, or I cannot tell that it was you."
    )
