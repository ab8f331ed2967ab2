"""Settings of income and paid answers."""

from dataclasses import dataclass
from decimal import Decimal

from singularity.settings.fields import parse_http_url, setting


@dataclass(frozen=True, kw_only=True)
class IncomeSettings:
    """Income and paid answers"""

    npubcash_url: str = setting("https://npub.cash", "The Lightning address provider.", parse=parse_http_url)
    price_margin: Decimal = setting(Decimal(2), "A paid answer's price, as a multiple of its cost.")
