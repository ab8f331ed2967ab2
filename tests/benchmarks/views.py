"""`status` and the dashboard after a million calls and messages: `python -m tests.benchmarks.views`."""

import resource
import statistics
import tempfile
import time
from pathlib import Path

import requests

from singularity.views.dashboard.history import WINDOWS
from tests.support.beings import make_being, mention
from tests.support.bulk import fill_ledger
from tests.support.showcase import SETTINGS, decide, seeming_alive, serving
from tests.support.tree import run

ROWS, WAITING, RUNS = 1_000_000, 10_000, 9
_NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :rows) "
_QUEUE_COLUMNS = "state, priority, written_at, created_at, updated_at, due_at"
_INBOX = f"""INSERT INTO inbox ({_QUEUE_COLUMNS}, message_id, kind, scope, author, thread, trusted)
    SELECT :state, 2, :now - i, :now - i, :now - i, :now - i, printf('%s%057x', :state, i),
        'public', 'public', printf('%064x', i / 20), 't', 0 FROM n"""
_INGRESS = f"""INSERT INTO ingress ({_QUEUE_COLUMNS}, channel, source_id, seen_on)
    SELECT 'enriched', 2, :now - i, :now - i, :now - i, :now - i, 'public', printf('%064x', i), '[]' FROM n"""
_RUNWAYS = """INSERT INTO runway_history (span_start, at, mode, runway_days, remaining_usd, reserves_usd,
    daily_spend_usd)
    SELECT :now - 3600 * i, :now - 3600 * i, 'normal', 100 + i / 50, '9', '9', '0.05' FROM n"""


def fill(being):
    fill_ledger(being, ROWS)
    for _ in range(7):
        event = mention(being, "a question " * 40)
        decide(being, "an answer " * 40)
    with being.store.write() as tx:
        for statement, rows, state in (
            (_INBOX, ROWS, "replied"),
            (_INBOX, WAITING, "new"),
            (_INGRESS, ROWS, None),
            (_RUNWAYS, 400 * 24, None),
        ):
            tx.connection.exec_driver_sql(
                _NUMBERS + statement, {"rows": rows, "state": state, "now": int(tx.now)}
            )
    return event


def processor_secs():
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)


def measure(label, action):
    """On a busy machine, processor time is the better guide."""
    action()
    elapsed, used = [], []
    for _ in range(RUNS):
        began, before = time.perf_counter(), processor_secs()
        action()
        elapsed.append(time.perf_counter() - began)
        used.append(processor_secs() - before)
    print(f"{label:<14} median {statistics.median(elapsed):.3f} s, processor {statistics.median(used):.3f} s")


def main():
    with tempfile.TemporaryDirectory() as folder:
        being = make_being(Path(folder), **SETTINGS)
        event = fill(being)
        print(f"{ROWS:,} ledger rows, {ROWS:,} handled messages, {WAITING:,} waiting")
        installed = {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
        with seeming_alive(being), serving(being) as url:
            for command in (["status"], ["queue"], ["why", event.id]):
                measure(command[0], lambda c=command: run("singularity", *c, cwd=folder, env=installed))
            for path in (*(f"?window={name}" for name in WINDOWS), "metrics", "healthz"):
                measure(f"/{path}", lambda path=path: requests.get(url + path, timeout=60).raise_for_status())


if __name__ == "__main__":
    main()
