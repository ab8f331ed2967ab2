"""The seed phrase: showing it, and getting money back with it."""

from collections.abc import Sequence

from singularity.being import Being
from singularity.cashu.keysets import MAX_INPUTS
from singularity.cashu.notes import CashuError, digest
from singularity.cashu.seed import Seed
from singularity.cashu.tokens import Token, encode_token
from singularity.clients.errors import ServiceError
from singularity.money.wallet.desk import Desk
from singularity.money.wallet.interface import Purpose, Wallet, WalletError
from singularity.money.wallet.scanning import scan
from singularity.system.files import write_atomically


def phrase_and_mints(being: Being) -> tuple[str, list[str]]:
    """All that a recovery needs. Makes the phrase if there is none yet."""
    desk = Desk(being)
    return desk.seed.phrase, desk.known_mints()


def recover(being: Being, wallet: Wallet, phrase: str | None, more_mints: Sequence[str]) -> int:
    """Returns the change in the wallet's sats. Without `phrase`, scans with the wallet's own.

    A wallet with no phrase adopts this one. A wallet with another keeps its own, and sweeps the money in.
    """
    desk = Desk(being)
    try:
        seed = Seed(phrase) if phrase else desk.seed
        mints = desk.known_mints(more_mints)
        if not mints:
            raise WalletError("name the mint to recover from: set mint_url, or give --mint URL")
        with desk.records.exclusive():
            if not being.home.seed_file.exists():
                desk.records.reset_counters()  # they may be another phrase's; the scan finds this one's
                write_atomically(being.home.seed_file, seed.phrase + "\n", durable=True, replace=False)
        with wallet.exclusive():
            if seed.phrase == desk.seed.phrase:
                return wallet.rescan(mints, whole=True)
            return _sweep_all(desk, wallet, seed, mints)
    except CashuError as error:
        raise WalletError(str(error)) from None


def _sweep_all(desk: Desk, wallet: Wallet, seed: Seed, mints: Sequence[str]) -> int:
    gained_sats, errors = 0, []
    for mint_url in mints:
        try:
            gained_sats += _sweep(desk, wallet, seed, mint_url)
        except (ServiceError, CashuError, WalletError) as error:  # one mint must not hide the others' money
            errors.append(str(error))
    if errors:
        raise WalletError(f"{gained_sats} sats were recovered, but: {'; '.join(errors)}")
    return gained_sats


def _sweep(desk: Desk, wallet: Wallet, seed: Seed, mint_url: str) -> int:
    unspent, _ = scan(desk, desk.mint(mint_url), seed)
    known = desk.records.secrets("free", "held", "sent")
    unspent = [proof for proof in unspent if proof.secret not in known]
    gained_sats = 0
    for start in range(0, len(unspent), MAX_INPUTS):
        proofs = unspent[start : start + MAX_INPUTS]
        token = encode_token(Token(mint_url, proofs))
        operation = wallet.receive(f"recover:{digest(proofs)}", token, Purpose.DEPOSIT)
        if not operation.done:
            raise WalletError(f"{operation.sats} sats were found, but are not in yet: {operation.problem}")
        gained_sats += operation.sats - operation.fee_sats
    return gained_sats
