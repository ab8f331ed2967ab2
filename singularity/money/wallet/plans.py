"""The part of an operation's record that lets any later process finish it. It is spendable: never show it."""

from enum import StrEnum

from singularity.cashu.notes import Output, Proof, Secretive


class Step(StrEnum):
    EXAMINE = "examine"  # a quote or token is stored; nothing has been asked of the mint
    EXCHANGE = "exchange"  # `outputs` may have been signed, for `inputs` or for the quote
    MELT = "melt"  # the payment may have been sent, with `inputs`, and `blanks` for its change
    CANCEL = "cancel"  # swapping the melt's `inputs` for `outputs`, so that it can never go through
    FETCH = "fetch"  # the daemon may have made a token for us
    HAND_OVER = "hand_over"  # the daemon may have received `inputs`


class Plan(Secretive, frozen=True):
    step: Step
    quote_id: str | None = None
    locked: bool = False
    inputs: tuple[Proof, ...] = ()
    outputs: tuple[Output, ...] = ()
    blanks: tuple[Output, ...] = ()
    outgoing: frozenset[str] = frozenset()  # the secrets of those outputs that are not change
    daemon_sats: int = 0  # its balance before a fetch
