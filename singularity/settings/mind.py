"""Settings of thinking."""

from dataclasses import dataclass
from typing import Literal

from singularity.settings.fields import Limit, SecsOrZero, setting


@dataclass(frozen=True, kw_only=True)
class MindSettings:
    """Thinking"""

    backend: Literal["api", "pi"] = setting("api", "Who runs a thought's rounds.")
    max_tool_rounds: Limit = setting(8, "Model rounds in one thought.")
    cycle_interval_secs: SecsOrZero = setting(5, "The pause between the cycles of `run`.")
