"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

from singularity.system.text import one_line, printable

State = Literal["ok", "warning", "failed"]
RESTART = "then run `singularity down` and `singularity up`"


@dataclass(frozen=True)
class Finding:
    check: str
    state: State
    detail: str
    cure: str | None


@dataclass(frozen=True)
class Check:
    """Makes the findings of one subject. Only what is well comes without a cure."""

    name: str

    def ok(self, detail: str) -> Finding:
        return Finding(self.name, "ok", one_line(detail, 600), None)

    def warning(self, detail: str, cure: str) -> Finding:
        return self._trouble("warning", detail, cure)

    def failed(self, detail: str, cure: str) -> Finding:
        return self._trouble("failed", detail, cure)

    def _trouble(self, state: State, detail: str, cure: str) -> Finding:
        return Finding(self.name, state, one_line(detail, 600), printable(cure).replace("\n", r"\n"))
