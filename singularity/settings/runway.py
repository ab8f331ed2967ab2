"""Settings of the runway and of the policy that each mode sets."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TypeVar

from singularity.settings.fields import Count, Secs, SecsOrZero, setting

T = TypeVar("T")
PerMode = tuple[T, T, T]


@dataclass(frozen=True, kw_only=True)
class RunwaySettings:
    """Runway and policy

    A list of three gives the value in `normal`, `frugal` and `emergency` mode; one value serves for all three.
    """

    monthly_server_cost_usd: Decimal = setting(Decimal(0), "Counted in the runway only.")
    runway_shadow: bool = setting(False, "Compute and show the mode, but keep the normal policy in force.")
    runway_shadow_model_tier: bool = setting(
        False, "In shadow mode, follow the computed model tier all the same."
    )
    runway_hold_secs: SecsOrZero = setting(43200, "How long the runway must hold before an upgrade.")
    heartbeat_secs: PerMode[Secs] = setting((30, 180, 600), "The pause between heartbeat cycles.")
    conversation_depth: PerMode[Count] = setting((12, 6, 2), "Earlier messages in a reply's prompt.")
    journal_budget_chars: PerMode[Count] = setting((4000, 1500, 0), "Journal text in a prompt.")
    free_replies_per_day: PerMode[Count] = setting((20, 5, 1), "Free answers for each stranger.")
    free_replies_total_per_day: PerMode[Count] = setting((1000, 200, 40), "Free answers for all strangers.")
    free_spend_percent: PerMode[Decimal] = setting(
        (Decimal("0.8"), Decimal("0.5"), Decimal("0.25")),
        "The share of the balance that they may cost a day.",
    )
