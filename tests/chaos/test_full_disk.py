import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.benchmarks.bounded import MAX_WAL_BYTES, OWN_MOUNTS


def test_a_flood_with_a_backup_under_way_and_then_a_full_disk(tmp_path):
    mount = [*OWN_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs a mount namespace of its own, for a disk that can be filled")
    command = [sys.executable, "-m", "tests.benchmarks.bounded", "500"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["max_wal_bytes"] < MAX_WAL_BYTES
