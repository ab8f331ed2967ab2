"""Relay incidents: which relays the being cannot hear, and when the operator should know."""

from singularity.being import Being
from singularity.social.relays import home_relays
from singularity.store import alerts, incidents
from singularity.store.database import Tx

_PREFIX = "relay "


def relay_subject(url: str) -> str:
    return f"{_PREFIX}{url}"


def all_relays(being: Being) -> list[str]:
    return [*home_relays(being), *filter(None, [being.settings.buzz_relay])]


def report_relay(being: Being, tx: Tx, url: str, trouble: str | None) -> None:
    if trouble:
        incidents.report(tx, relay_subject(url), trouble)
    elif incidents.close(tx, relay_subject(url)):
        being.outbox.hasten(tx)
    review(being, tx)


def is_cut_off(being: Being, tx: Tx) -> bool:
    return all(incidents.current(tx, relay_subject(url)) for url in home_relays(being))


def review(being: Being, tx: Tx) -> None:
    """Close the incidents of relays no longer in use, and raise the alarm if deafness lasts."""
    in_use = set(map(relay_subject, all_relays(being)))
    for incident in incidents.all_open(tx):
        if incident.subject.startswith(_PREFIX) and incident.subject not in in_use:
            incidents.close(tx, incident.subject)
    deaf = incidents.current(tx, incidents.ALL_RELAYS)
    if is_cut_off(being, tx):
        deaf = deaf or incidents.report(tx, incidents.ALL_RELAYS, "none can be heard")
        _alert_if_lasting(being, tx, deaf, "No relay can be heard, so the being is deaf.")
    elif deaf:
        incidents.close(tx, incidents.ALL_RELAYS)
    if buzz := incidents.current(tx, relay_subject(being.settings.buzz_relay or "")):
        _alert_if_lasting(being, tx, buzz, f"The Buzz relay cannot be heard: {buzz.reason}.")


def _alert_if_lasting(being: Being, tx: Tx, incident: incidents.Incident, text: str) -> None:
    if tx.now - incident.opened_at >= being.settings.alert_after_secs:
        alerts.add(tx, f"incident {incident.id}", f"{text} `singularity doctor` names the cause.")
