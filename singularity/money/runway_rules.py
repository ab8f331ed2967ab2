"""The runway's rules, as pure functions: how long the money lasts, and which mode that means."""

from dataclasses import dataclass, replace
from decimal import Decimal

from singularity.money.btc_price import MSAT_PER_BTC
from singularity.money.policy import MODES, Mode
from singularity.settings.all import Settings
from singularity.system.decimals import minus, scaled, total

DAY_SECS = 86400
_MONTH_DAYS = 30
_ZERO = Decimal(0)


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What the runway is computed from. None is a figure that has never been learnt."""

    remaining_usd: Decimal
    daily_spend_usd: Decimal
    wallet_pays: bool = False
    wallet_msat: int | None = 0
    provider_msat: int | None = 0
    btc_usd: Decimal | None = None
    stale: tuple[str, ...] = ()  # of `wallet`, `provider` and `btc_usd`

    @property
    def held_msat(self) -> int:
        return (self.wallet_msat or 0) + (self.provider_msat or 0)


@dataclass(frozen=True, kw_only=True)
class Runway:
    haircut_usd: Decimal
    cap_usd: Decimal | None  # what the wallet can pay for, when it pays and that is known
    reserves_usd: Decimal
    daily_burn_usd: Decimal
    days: Decimal | None  # None is unlimited

    @property
    def unfunded(self) -> bool:
        return self.cap_usd == 0


@dataclass(frozen=True)
class Standing:
    mode: Mode
    above_since: float | None = None  # since when the runway has been long enough for the next mode up


def daily_spend_usd(window_usd: Decimal, age_secs: float, settings: Settings) -> Decimal:
    days = min(max(Decimal(age_secs) / DAY_SECS, Decimal(1)), Decimal(settings.runway_spend_days))
    return scaled(max(window_usd, _ZERO), per=days)  # a correction of older spend can make it negative


def measure(inputs: Inputs, settings: Settings) -> Runway:
    remaining_usd = max(inputs.remaining_usd, _ZERO)
    # Sats beyond the budget, such as a large deposit, put none of the budget at risk.
    exposed_usd = min(scaled(inputs.btc_usd or _ZERO, inputs.held_msat, MSAT_PER_BTC), remaining_usd)
    haircut_usd = scaled(exposed_usd, settings.runway_haircut_percent, 100)
    reserves_usd, cap_usd = minus(remaining_usd, haircut_usd), _cap_usd(inputs, settings)
    if cap_usd is not None:
        reserves_usd = min(reserves_usd, cap_usd)
    burn_usd = total((inputs.daily_spend_usd, scaled(settings.monthly_server_cost_usd, per=_MONTH_DAYS)))
    days = _ZERO if not reserves_usd else scaled(reserves_usd, per=burn_usd) if burn_usd else None
    return Runway(
        haircut_usd=haircut_usd,
        cap_usd=cap_usd,
        reserves_usd=reserves_usd,
        daily_burn_usd=burn_usd,
        days=days,
    )


def _cap_usd(inputs: Inputs, settings: Settings) -> Decimal | None:
    if not inputs.wallet_pays or inputs.wallet_msat is None or inputs.provider_msat is None:
        return None
    usable_msat = inputs.held_msat - settings.protected_reserve_sats * 1000
    if usable_msat <= 0:
        return _ZERO  # at any price
    if inputs.btc_usd is None:
        return None
    return scaled(inputs.btc_usd, usable_msat * (100 - settings.runway_haircut_percent), MSAT_PER_BTC * 100)


def floor_days(mode: Mode, settings: Settings) -> Decimal:
    """The shortest runway that a mode allows."""
    return (settings.runway_frugal_days, settings.runway_emergency_days, _ZERO)[MODES.index(mode)]


def fitting_mode(days: Decimal | None, settings: Settings) -> Mode:
    return next(mode for mode in MODES if days is None or days >= floor_days(mode, settings))


def advance(standing: Standing | None, days: Decimal | None, now: float, settings: Settings) -> Standing:
    """Down at once, by any number of steps; up one step, after that step's own unbroken hold."""
    fitting = fitting_mode(days, settings)
    if standing is None or MODES.index(fitting) >= MODES.index(standing.mode):
        return Standing(fitting)
    earned = fitting_mode(days and scaled(days, 100, 100 + settings.runway_upgrade_margin_percent), settings)
    if MODES.index(earned) >= MODES.index(standing.mode):
        return Standing(standing.mode)
    # A hold that begins in the future was begun by a clock since set back.
    since = now if standing.above_since is None else min(standing.above_since, now)
    if now < since + settings.runway_hold_secs:
        return replace(standing, above_since=since)
    higher = MODES[MODES.index(standing.mode) - 1]
    return Standing(higher, None if higher == earned else now)


def upgrade_at(standing: Standing, settings: Settings) -> float | None:
    return None if standing.above_since is None else standing.above_since + settings.runway_hold_secs
