"""The record of the last heartbeat cycle."""

import msgspec

from singularity.store import facts
from singularity.store.database import Tx

_FACT = "last heartbeat"


class StepResult(msgspec.Struct):
    name: str
    exit_code: int | None  # None if it could not be run
    duration_secs: float = 0
    fault: str | None = None

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


class Cycle(msgspec.Struct):
    started_at: float
    finished_at: float
    steps: list[StepResult]


def last_cycle(tx: Tx) -> Cycle | None:
    return facts.get(tx, _FACT, Cycle)


def record_cycle(tx: Tx, cycle: Cycle) -> None:
    facts.put(tx, _FACT, cycle)
