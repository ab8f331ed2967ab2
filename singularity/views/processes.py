"""Which processes live. Only their pulses can tell: after a `kill -9` the database still says `running`."""

import time
from contextlib import closing
from typing import Literal

import msgspec

from singularity.being import Being
from singularity.system.locks import FileLock
from singularity.system.pulse import BORG_ROLES, read_pulse, role_file


class Process(msgspec.Struct):
    state: Literal["working", "starting", "failing", "frozen", "down"]
    pid: int | None = None
    trouble: str | None = None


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


def _process(being: Being, role: str) -> Process:
    pulse = read_pulse(being.home.run_dir, role)
    if pulse is None:
        return Process("down")
    if not pulse.pid:
        return Process("starting")
    if time.time() - role_file(being.home.run_dir, role).stat().st_mtime > being.settings.frozen_secs:
        return Process("frozen", pulse.pid)
    if pulse.working:
        return Process("working", pulse.pid)
    return Process("failing", pulse.pid, pulse.trouble) if pulse.trouble else Process("starting", pulse.pid)
