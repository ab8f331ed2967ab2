"""Memory and open files over many messages. `python -m tests.benchmarks.endurance [COUNT]`"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from singularity.system.pulse import BORG_ROLES
from tests.benchmarks.contestants import Stopwatch, hardware, singularity
from tests.support.model import ScriptedModel
from tests.support.scripted_relay import ScriptedRelay

BATCH, REPORTS = 200, 10


def main(count):
    print(hardware())
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedRelay() as relay,
        ScriptedModel() as model,
        singularity(Path(folder), [relay.url], model) as ours,
        Stopwatch(relay.url, ours) as watch,
    ):
        borg = ours.borg.up()
        watch.await_ready()
        roles = [psutil.Process(borg.pid(role)) for role in BORG_ROLES]
        print(
            f"{'answered':>9}{'a second':>10}{'WAL MB':>8}",
            *(f"{role + ' MB/files':>21}" for role in BORG_ROLES),
        )
        share = max(1, count // REPORTS // BATCH) * BATCH
        for report in range(1, REPORTS + 1):
            began = time.monotonic()
            for _ in range(share // BATCH):
                watch.time(BATCH)
                for kept in (relay.events, relay.offered, model.requests):  # only the being is to remember
                    kept.clear()
            rate = share / (time.monotonic() - began)
            wal_mb = Path(f"{borg.home.database}-wal").stat().st_size / 1e6
            use = (f"{role.memory_info().rss / 1e6:16.1f} /{role.num_fds():3}" for role in roles)
            print(f"{report * share:9}{rate:10.0f}{wal_mb:8.1f}", *use, flush=True)
        print(borg.singularity("audit").stdout)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
