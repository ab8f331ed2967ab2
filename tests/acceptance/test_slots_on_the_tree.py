"""Slots from end to end: the heartbeat's script, the worker, the publisher and a relay."""

from singularity.operations.layout import SKELETON
from singularity.store.schema.messages import inbox, outbox
from tests.support.model import last_message, reply
from tests.support.thinking import call, calling
from tests.support.tree import LiveBeing
from tests.support.waiting import eventually
from tests.support.wiki import run_script

DECADES_SECS = 10**9  # so that no period ends during the test


def obliging(request):
    opening = last_message(request)
    if opening.startswith("Turn what is new"):
        return calling(call("write_wiki", page="ferns", text=opening))
    return reply("Ferns like shade.") if opening.startswith("Write your next note") else "done"


def test_each_slot_is_thought_once_in_its_period(tmp_path, model):
    model.script = obliging
    periods = {f"{slot}_period_secs": DECADES_SECS for slot in ("cycle", "post", "reflect")}
    with LiveBeing(tmp_path, steps=False, **model.settings, **periods) as borg:
        borg.up()

        def slots_after_maintenance():
            (borg.home.rests_dir / "maintenance").unlink(missing_ok=True)
            run_script(borg.home, SKELETON / "heartbeat.d/nostr/50-maintenance.sh")
            eventually(lambda: not borg.rows(inbox, inbox.c.state != "replied"))
            return [item.thread for item in borg.rows(inbox)]

        slots_after_maintenance()
        assert slots_after_maintenance() == ["cycle", "post", "reflect"]  # the post is its news
        eventually(lambda: not borg.rows(outbox))
        assert len(model.requests) == 4
        assert "Ferns like shade." in (borg.home.wiki_dir / "ferns.md").read_text()
