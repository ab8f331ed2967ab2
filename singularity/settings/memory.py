"""Settings of memory."""

from dataclasses import dataclass

from singularity.settings.fields import Limit, setting


@dataclass(frozen=True, kw_only=True)
class MemorySettings:
    """Memory"""

    journal_archive_days: Limit = setting(7, "Older day files move to `journal/archive/`.")
