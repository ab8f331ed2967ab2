"""The worker alone, with an instant model: from a waiting mention to its signed reply."""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from singularity.processes.worker import Worker
from tests.support.beings import make_being, mention, outgoing
from tests.support.model import ScriptedModel

MENTIONS = 500


def main():
    with ScriptedModel() as model, tempfile.TemporaryDirectory() as folder:
        being = make_being(Path(folder), **model.settings, starting_balance_usd=10_000)
        worker, spans_ms, cpu_ms = Worker(being), [], []
        worker.start()
        for number in range(MENTIONS):
            mention(being, f"What do you make of question {number}?")
            began, cpu_began = time.perf_counter(), time.thread_time()
            worker.work_once()
            spans_ms.append((time.perf_counter() - began) * 1000)
            cpu_ms.append((time.thread_time() - cpu_began) * 1000)
        assert len(outgoing(being)) == MENTIONS
    print(f"a stranger's mention to its signed reply: median {statistics.median(spans_ms):.1f} ms")
    print(f"the worker's processor time for it: median {statistics.median(cpu_ms):.1f} ms")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    print("heavy imports:", [name for name in ("mcp", "numpy", "anyio") if name in sys.modules] or "none")


if __name__ == "__main__":
    main()
