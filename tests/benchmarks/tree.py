"""Starting, recovering and idling. `python -m tests.benchmarks.tree [IDLE_SECS]`

The idle span is long enough to hold one round of the steps that rest for ten minutes.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from singularity.system.children import commands_dir
from tests.benchmarks.contestants import Contestant, Stopwatch, hardware, outsider, singularity
from tests.benchmarks.replies import await_calm
from tests.support.circle import circle
from tests.support.mint import running_mint
from tests.support.model import ScriptedModel, echo
from tests.support.relays import SdkRelay

TRIES = 5


def up_to_first_reply(borg, watch):
    began = time.perf_counter()
    with subprocess.Popen(
        [commands_dir() / "singularity", "up"], cwd=borg.home.root, stdout=subprocess.DEVNULL
    ):
        watch.time()
        return time.perf_counter() - began


def killed_to_reply(borg, model, watch):
    killed_at = []

    def kill_the_caller(request):
        model.script = echo
        borg.kill("worker")
        killed_at.append(time.perf_counter())
        return echo(request)

    model.script = kill_the_caller
    watch.time()
    return time.perf_counter() - killed_at[0]


def report(name, secs):
    print(
        f"{name}: median {statistics.median(secs):.2f} s, worst {max(secs):.2f} s of {len(secs)}", flush=True
    )


def report_memory(contestant):
    samples = []
    for _ in range(5):
        samples.append(contestant.memory_mb())
        time.sleep(1)
    print(f"{contestant.name}: {statistics.median(samples):.0f} MB PSS", flush=True)


def main(idle_secs):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        relay, model = stack.enter_context(SdkRelay()), stack.enter_context(ScriptedModel())
        ours = stack.enter_context(singularity(folder / "ours", [relay.url], model))
        borg, watch = ours.borg, stack.enter_context(Stopwatch(relay.url, ours))
        print(hardware())
        print(f"`up` to first reply, at birth: {up_to_first_reply(borg, watch):.2f} s")
        await_calm(borg)
        report("`up` to first reply", [borg.down() or up_to_first_reply(borg, watch) for _ in range(TRIES)])
        time.sleep(10)
        report(
            "worker killed in mid-thought to reply",
            [killed_to_reply(borg, model, watch) for _ in range(TRIES)],
        )

        peer = stack.enter_context(outsider("agentstr-sdk", folder / "peer", relay.url, model))
        stack.enter_context(Stopwatch(relay.url, peer)).await_ready()
        time.sleep(min(idle_secs, 40))
        for each in (ours, peer):  # before a second tree shares its pages
            report_memory(each)

        mint = stack.enter_context(running_mint("new", folder))
        earning = stack.enter_context(circle(folder / "wallet", mint, relays=[relay.url], heartbeat_secs=30))
        question = earning.stranger.mention(earning.borg.pubkey)
        earning.zap_for(question, 1000)
        with_wallet = Contestant("singularity, earning and paying a node", folder / "wallet", None)

        time.sleep(min(idle_secs, 70))  # the steps digest what has just happened
        before, began = {each: each.processor_secs() for each in (ours, with_wallet, peer)}, time.monotonic()
        time.sleep(idle_secs)
        for each, used_secs in before.items():
            share = (each.processor_secs() - used_secs) / (time.monotonic() - began)
            print(f"{each.name}, idle for {idle_secs:g} s: {share:.2%} of a core")
        borg.down()
        report_memory(with_wallet)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 620)
