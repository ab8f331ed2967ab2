"""The daily spend cap under a flood and a crash, on the real tree."""

import threading
from decimal import Decimal

from singularity.nostr.keys import Keys
from singularity.store.schema.core import calls
from singularity.store.schema.messages import inbox
from singularity.views.audit.report import audit
from singularity.views.status import read_status
from tests.support.client import Client
from tests.support.model import echo
from tests.support.tree import LiveBeing
from tests.support.waiting import eventually

CAP_USD = Decimal("0.01")  # ten scripted calls
# With these, the estimate of the call that is cut short is small too.
MODEL = {"input_price_usd_per_million": 0, "output_price_usd_per_million": 20, "max_output_tokens": 50}


def test_no_call_starts_past_the_cap_across_a_kill(tmp_path, model):
    fifth_call, worker_killed = threading.Event(), threading.Event()

    def script(request):
        if len(model.requests) == 5:
            fifth_call.set()
            worker_killed.wait(60)
        return echo(request)

    def waiting():
        with borg.being.store.read() as tx:
            return {group.reason: group.count for group in read_status(borg.being, tx).queues["inbox"].groups}

    model.script = script
    settings = model.settings | MODEL | {"daily_spend_cap_usd": CAP_USD}
    with LiveBeing(tmp_path, steps=False, **settings) as borg, Client(borg.up().relay_url) as crowd:
        tags = [["p", borg.pubkey]]
        crowd.publish(*(crowd.compose(f"hello {n}", tags, author=Keys.generate()) for n in range(200)))
        assert fifth_call.wait(60)
        borg.kill("worker")
        worker_killed.set()
        eventually(lambda: len(borg.rows(inbox)) == 200 and borg.log("worker").count("daily spend cap") == 1)
        borg.kill("worker")
        eventually(lambda: borg.log("worker").count("daily spend cap") == 2)

        made = borg.rows(calls)
        assert len(model.requests) == len(made) == 10
        assert [call.state for call in made].count("estimated") == 1
        assert sum(call.cost_usd for call in made) == CAP_USD
        assert len(borg.rows(inbox, inbox.c.state == "replied")) == 9
        assert waiting() == {"the daily spend cap of 0.01 USD is reached": 191}
        assert audit(borg.being).ok
