"""Bad relays and floods. `python -m tests.benchmarks.relays`"""

import statistics
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import psutil
from sqlalchemy import func, select

from singularity.nostr.events import sign
from singularity.nostr.keys import Keys
from singularity.store.schema.messages import ingress
from tests.benchmarks.contestants import Stopwatch, hardware, singularity
from tests.benchmarks.replies import await_calm
from tests.support.model import ScriptedModel
from tests.support.nowhere import DEAD_RELAY
from tests.support.relays import AwkwardRelay, Link, SdkRelay
from tests.support.scripted_relay import ScriptedRelay
from tests.support.waiting import eventually

FLOOD = 20_000


def six_relays_against_one(folder, model):
    with ExitStack() as stack:
        good, asking, hidden = (stack.enter_context(SdkRelay(auth=auth)) for auth in (False, True, False))
        silent, slow = stack.enter_context(Link(hidden.port)), stack.enter_context(Link(hidden.port, 1.0))
        awkward = stack.enter_context(AwkwardRelay(folder))
        six = [DEAD_RELAY, silent.url, slow.url, asking.url, awkward.url, good.url]
        watches = {}
        for name, urls in (("one good relay", [good.url]), ("six relays", six)):
            contestant = stack.enter_context(singularity(folder / name, urls, model))
            await_calm(contestant.borg.up())
            watches[name] = stack.enter_context(Stopwatch(good.url, contestant))
        silent.stall()
        times = {name: [] for name in watches}
        for _ in range(100):
            for name, watch in watches.items():
                times[name].append(watch.time() * 1000)
                time.sleep(0.15)
        for name, each in times.items():
            print(f"{name}: median {statistics.median(each):.1f} ms, worst {max(each):.0f} ms", flush=True)


def flood(folder, model):
    """The relay is scripted, since real ones refuse to be flooded this fast."""
    operator = Keys.generate()
    with (
        ScriptedRelay() as relay,
        singularity(folder, [relay.url], model, trusted_pubkeys=[operator.pubkey]) as ours,
    ):
        relay.on_request = lambda peer, name, wanted: (
            peer.send("EOSE", name) if name.startswith("q") else relay.answer(peer, name, wanted)
        )
        borg, events = ours.borg, [ours.question() for _ in range(FLOOD)]
        await_calm(borg.up())
        subscriber, peer = psutil.Process(borg.pid("subscriber")), eventually(relay.subscriber)
        frames = [msgspec.json.encode(["EVENT", "mentions", event]) for event in events]
        answered = threading.Event()
        relay.on_event = lambda peer, event: (
            peer.send("OK", event.id, True, ""),
            event.value("p") == operator.pubkey and answered.set(),
        )

        began = time.perf_counter()
        for frame in frames:
            peer.send_raw(frame)
        asked = time.perf_counter()
        peer.send("EVENT", "mentions", sign(operator, 1, "are you there?", [["p", borg.pubkey]], time.time()))
        assert answered.wait(120)
        print(f"the operator, behind {FLOOD} others: answered in {time.perf_counter() - asked:.2f} s")

        def all_recorded():
            with borg.being.store.read() as tx:
                return tx.scalar(select(func.max(ingress.c.id))) > FLOOD

        eventually(all_recorded, 300, 0.1)
        print(f"verified and recorded: {FLOOD / (time.perf_counter() - began):.0f} events a second")
        status = Path(f"/proc/{subscriber.pid}/status").read_text()
        print(f"the subscriber's peak: {int(status.split('VmHWM:')[1].split()[0]) * 1024 / 1e6:.0f} MB RSS")


def main():
    print(hardware())
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        flood(Path(folder) / "flooded", model)
        six_relays_against_one(Path(folder), model)


if __name__ == "__main__":
    main()
