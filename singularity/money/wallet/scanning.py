"""Finding a seed's ecash at a mint (NUT-09, NUT-13), and making our records agree with it."""

import uuid
from itertools import count

from singularity.cashu.notes import Proof
from singularity.cashu.seed import Seed
from singularity.clients.errors import BadAnswer
from singularity.clients.mint import BATCH, Mint
from singularity.money.wallet.desk import Desk
from singularity.money.wallet.exchange import proofs_of

GAP = 3 * BATCH
MAX_COUNTER = 2_000_000  # a mint that "remembers" every output would keep us scanning for ever


def scan(desk: Desk, mint: Mint, seed: Seed, *, whole: bool = True) -> tuple[list[Proof], dict[str, int]]:
    """The seed's unspent proofs, and how far it has been used in each keyset.

    Unless `whole`, it passes over the notes that our database saw being made, as a year's take minutes.
    """
    keysets = mint.keysets()
    unspent: list[Proof] = []
    counters = {}
    for keyset in (keyset for keyset in keysets.all.values() if keyset.derivable):
        known = desk.counter(mint, keyset)
        used = known if seed is desk.seed else 0
        for start in count(0 if whole else max(0, used - GAP), BATCH):
            if start >= used + GAP:
                break
            if start > MAX_COUNTER:
                raise BadAnswer(
                    f"{mint.http.host} claims to have signed more than {MAX_COUNTER} of our notes"
                )
            outputs = [seed.output(keyset.id, counter, 1) for counter in range(start, start + BATCH)]
            if signed := mint.restore(outputs):
                used = max(used, start + outputs.index(signed[-1][0]) + 1)
                proofs = proofs_of(mint, keysets, signed)
                unspent += [
                    p for p, state in zip(proofs, mint.states(proofs), strict=True) if state == "UNSPENT"
                ]
        if used:
            counters[keyset.id] = used
    return unspent, counters


def rescan(desk: Desk, mint_url: str, *, whole: bool = False) -> int:
    """Returns the sats gained or, if negative, lost. What unfinished operations may yet yield is theirs."""
    records, mint = desk.records, desk.mint(mint_url)
    unspent, counters = scan(desk, mint, desk.seed, whole=whole)
    plans = [plan for operation in records.unfinished() if (plan := records.plan(operation))]
    known = records.secrets("free", "held", "sent")
    known |= {output.secret for plan in plans for output in (*plan.outputs, *plan.blanks)}
    stored = records.proofs(mint_url) + (records.proofs(mint_url, "sent") if whole else [])
    gone = [proof for proof, state in zip(stored, mint.states(stored), strict=True) if state == "SPENT"]
    found = [proof for proof in unspent if proof.secret not in known]
    return records.correct(f"rescan:{uuid.uuid4().hex}", mint_url, found, gone, counters)
