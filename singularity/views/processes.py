"""Which processes live. Only their pulses can tell: after a `kill -9` the database still says `running`."""

import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Literal

import msgspec

from singularity.being import Being
from singularity.settings.load import settings_digest
from singularity.system.locks import FileLock
from singularity.system.pulse import BORG_ROLES, read_pulse, role_file


class Process(msgspec.Struct):
    state: Literal["working", "starting", "failing", "frozen", "down"]
    pid: int | None = None
    trouble: str | None = None
    old_settings: bool = False  # the file has changed since it read it


def read_processes(being: Being) -> dict[str, Process]:
    settings = being.settings
    local = [*([] if settings.relays else ["relay"]), *([] if settings.model_url else ["model"])]
    return {role: _process(being, role) for role in (*BORG_ROLES, *local)}


def has_thinker(being: Being) -> bool:
    """Whether the worker, `once` or `run` lives."""
    if read_pulse(being.home.run_dir, "worker"):
        return True
    with closing(FileLock(being.home.thinkers_lock)) as lock:
        return not lock.acquire()


def was_up_at(processes: Mapping[str, Process], at: float) -> bool:
    """By the oldest of them, so that one which keeps dying does not pass for a fresh start."""
    import psutil

    for pid in filter(None, (process.pid for process in processes.values())):
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).create_time() < at:
                return True
    return False


def _process(being: Being, role: str) -> Process:
    pulse = read_pulse(being.home.run_dir, role)
    if pulse is None:
        return Process("down")
    if not pulse.pid:
        return Process("starting")
    if time.time() - role_file(being.home.run_dir, role).stat().st_mtime > being.settings.frozen_secs:
        return Process("frozen", pulse.pid)
    if pulse.working:
        return Process(
            "working", pulse.pid, old_settings=pulse.settings_digest != settings_digest(being.home)
        )
    return Process("failing", pulse.pid, pulse.trouble) if pulse.trouble else Process("starting", pulse.pid)
