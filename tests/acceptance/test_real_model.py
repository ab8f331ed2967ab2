"""Nothing scripted: the real model, the real relay, and a client that is not ours."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from decimal import Decimal
from pathlib import Path

from singularity.store.schema.core import calls
from tests.support.installs import npm_packages
from tests.support.tree import TEST_MODEL, LiveBeing, processes_in
from tests.support.waiting import eventually

CHECKOUT = Path(__file__).parents[2]


def test_the_demo_runs_from_a_built_wheel_and_leaves_nothing(tmp_path):
    def call(*command, **options):
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # A new installation of the wheel, which borrows only the dependencies of ours.
    venv, scratch = tmp_path / "my venv", tmp_path / "scratch"
    scratch.mkdir()
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, CHECKOUT)
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        venv / "bin/python",
        "install",
        "--no-deps",
        *tmp_path.glob("*.whl"),
    )
    (next(venv.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (venv / "bin/supervisord").symlink_to(Path(sys.executable).with_name("supervisord"))

    environment = os.environ | {"SINGULARITY_LOCAL_MODEL": TEST_MODEL, "TMPDIR": str(scratch)}
    output = call(venv / "bin/singularity", "demo", cwd=scratch, env=environment)
    assert re.search(r"^borg> .*Tokyo", output, re.MULTILINE)
    cost, balance = map(Decimal, re.search(r"cost (\S+) USD, balance (\S+) USD", output).groups())
    assert (cost > 0, cost + balance) == (True, 10)
    assert (processes_in(scratch), list(scratch.iterdir())) == ([], [])

    call(venv / "bin/singularity", "init", scratch)
    assert len(list(scratch.glob("heartbeat.d/*/*.sh"))) == 7
    steps = call(venv / "bin/singularity", "heartbeat", "--once", cwd=scratch)
    assert (steps.count(": exit 0 in"), " | " in steps) == (7, False)
    assert (scratch / ".data/bin").resolve() == venv / "bin"


def test_nostr_tools_reads_our_threads_and_private_messages_as_we_meant_them(tmp_path):
    modules = npm_packages("nostr-tools", "nostr-tools@2.26.1", "ws@8")
    with LiveBeing(tmp_path, steps=False, local_model=TEST_MODEL) as borg:
        borg.up()
        command = ["node", CHECKOUT / "tests/support/nostr_tools_client.cjs", borg.relay_url, borg.pubkey]
        seen = json.loads(
            subprocess.check_output(command, env=os.environ | {"NODE_PATH": str(modules)}, timeout=200)
        )

        first, second, root = seen["first"], seen["second"], seen["root"]["id"]
        assert first["verified"] and second["verified"]
        assert "Tokyo" in first["content"]
        assert (first["thread"]["root"]["id"], first["thread"]["root"]["author"]) == (root, seen["me"])
        assert (second["thread"]["root"]["id"], second["thread"]["reply"]["id"]) == (
            root,
            seen["followUp"]["id"],
        )
        assert [profile["pubkey"] for profile in second["thread"]["profiles"]] == [seen["me"]]

        comment = seen["commentAnswer"]
        assert comment["kind"] == 1111
        assert comment["tags"][:3] == [
            ["I", "https://example.com/a"],
            ["K", "web"],
            ["e", seen["comment"]["id"], "", seen["me"]],
        ]
        whisper = seen["whisper"]
        assert (whisper["kind"], whisper["pubkey"], whisper["tags"][0]) == (
            14,
            borg.pubkey,
            ["p", seen["me"]],
        )
        assert whisper["content"]

        spent = sum(call.cost_usd for call in borg.rows(calls, calls.c.state == "booked"))
        assert spent > 0
        eventually(lambda: Decimal(borg.state()["budget"]["remaining"]) == 10 - spent)
