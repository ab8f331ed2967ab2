"""Giving up on a mint that is gone. It needs no network, and destroys nothing that could still be spent."""

import uuid
from dataclasses import replace

from singularity.being import Being
from singularity.cashu.notes import CashuError, normal_mint_url, total
from singularity.cashu.tokens import Token, encode_token
from singularity.money.wallet.desk import Desk, failed
from singularity.money.wallet.interface import Failure, Kind, Operation, Purpose, WalletError

WRITTEN_OFF = "The operator wrote the mint off"


def write_off(being: Being, typed_url: str) -> Operation:
    """End its operations, book its ecash as lost, and keep that as the token of the operation returned."""
    records = Desk(being).records
    try:
        mint_url = normal_mint_url(typed_url)
    except CashuError as error:
        raise WalletError(str(error)) from None
    with records.exclusive():
        unfinished = [operation for operation in records.unfinished() if operation.mint_url == mint_url]
        if not unfinished and mint_url not in records.mints():
            raise WalletError("the wallet has nothing at that mint: see `singularity wallet balance`")
        for operation in unfinished:
            plan = records.plan(operation) if operation.kind in (Kind.CLAIM, Kind.RECEIVE) else None
            records.keep(failed(operation, WRITTEN_OFF, Failure.ABANDONED), plan)
        proofs = records.proofs(mint_url)
        loss = Operation(
            f"write-off:{uuid.uuid4().hex[:12]}", Kind.MOVE, Purpose.UPKEEP, mint_url, total(proofs)
        )
        loss = replace(loss, token=encode_token(Token(mint_url, proofs)) if proofs else None)
        loss = records.keep(failed(loss, WRITTEN_OFF), None, spent=proofs, lost_sats=loss.sats)
        records.forget_mint(mint_url)
    return loss
