"""Seconds from a zap to its answer on the relay: real tree and mint, default timing, an instant model.

Each zap follows the last answer at once, so it meets the heartbeat's limit of one early wake in 10 s.
"""

import tempfile
import time
from pathlib import Path

from singularity.nostr.keys import Keys
from tests.support.circle import circle
from tests.support.mint import running_mint

ROUNDS = 3


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (
            running_mint("new", folder) as mint,
            circle(folder / "home", mint, free_spend_percent=0) as world,
        ):
            cases = [("rested", 11, 0), ("just after a cycle", 0, 0), ("the same, listed 1 s late", 0, 1)]
            for name, pause_secs, hidden_for in cases:
                took = [_one_zap(world, pause_secs, hidden_for) for _ in range(ROUNDS)]
                print(f"{name}: {min(took):.1f} to {max(took):.1f} s")


def _one_zap(world, pause_secs, hidden_for):
    world.stranger.keys = Keys.generate()
    question = world.stranger.mention(world.borg.pubkey)
    price_sats = world.price_told_for(question)
    time.sleep(pause_secs)
    began = time.monotonic()
    world.zap_for(question, price_sats, hidden_for=hidden_for)
    return time.monotonic() - began


if __name__ == "__main__":
    main()
