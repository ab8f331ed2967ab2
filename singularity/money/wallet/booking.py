"""What a finished operation means for the sats book."""

from singularity.money.sats import Movement, Pocket, Reason
from singularity.money.wallet.interface import Operation, Purpose

_WAYS = {
    Purpose.INCOME: (Reason.INCOME, Pocket.OUTSIDE, Pocket.WALLET),
    Purpose.DEPOSIT: (Reason.DEPOSIT, Pocket.OUTSIDE, Pocket.WALLET),
    Purpose.REFUND: (Reason.REFUND, Pocket.PROVIDER, Pocket.WALLET),
    Purpose.TOP_UP: (Reason.TOP_UP, Pocket.WALLET, Pocket.PROVIDER),
    Purpose.PAYMENT: (Reason.PAYMENT, Pocket.WALLET, Pocket.OUTSIDE),
    Purpose.WITHDRAWAL: (Reason.WITHDRAWAL, Pocket.WALLET, Pocket.OUTSIDE),
}


def movements(operation: Operation, reclaimed: Operation | None) -> list[Movement]:
    """The first is named by the operation's id. A failure may still have cost a fee."""
    name, msat, source = operation.id, operation.sats * 1000, operation.source
    fee = Movement(f"{name}/fee", Reason.FEE, Pocket.WALLET, Pocket.OUTSIDE, operation.fee_sats * 1000)
    if not operation.done or operation.purpose is Purpose.UPKEEP:
        return [fee]
    if reclaimed:
        _, to_pocket, from_pocket = _WAYS[reclaimed.purpose]
        return [Movement(name, Reason.RECLAIM, from_pocket, to_pocket, msat, source, reclaimed.id), fee]
    return [Movement(name, *_WAYS[operation.purpose], msat, source), fee]
