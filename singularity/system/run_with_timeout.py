#!/usr/bin/env python3
"""Usage: run-with-timeout.py SECONDS COMMAND...

Runs COMMAND in its own process group and leaves none of its descendants behind: not at the deadline
(exit 124), not when it ends by itself, and not when whoever started this dies, even by kill -9.
SECONDS may be `inf`. A script without a shebang is run by bash.
"""

# This file runs by itself, under any Python, so it imports nothing of ours.
import ctypes
import errno
import os
import signal
import sys
import time

TIMED_OUT = 124
PARENT_VARIABLE = "RUN_WITH_TIMEOUT_PARENT"

_TERM_GRACE_SECS = 1.0
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_SIGNALS = {signal.SIGCHLD, signal.SIGUSR1, *_STOP_SIGNALS}


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def _become(command: list[str], environment: dict[str, str]) -> None:
    """In the forked child: turn into the command."""
    os.setpgid(0, 0)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        try:
            os.execvpe(command[0], command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execvpe("bash", ["bash", *command], environment)
    except OSError as error:
        os.write(2, os.fsencode(f"cannot run {command[0]}: {error.strerror}\n"))
        os._exit(127 if error.errno == errno.ENOENT else 126)


def _reap(child: int) -> int | None:
    """Collect whatever has ended; the child's exit code if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _watch(child: int, parent: int, secs: float) -> tuple[int, bool]:
    """Wait for a reason to finish. Returns the exit code and whether the child has ended."""
    deadline = time.monotonic() + secs
    while (code := _reap(child)) is None:
        left_secs = deadline - time.monotonic()
        if left_secs <= 0:
            return TIMED_OUT, False
        if os.getppid() != parent:
            return 128 + signal.SIGHUP, False
        received = signal.sigtimedwait(_SIGNALS, min(left_secs, 3600))
        if received and received.si_signo in _STOP_SIGNALS:
            return 128 + received.si_signo, False
    return code, True


def _signal_group(group: int, number: int) -> None:
    try:
        os.killpg(group, number)
    except ProcessLookupError:
        return


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue  # it ended while we looked
    return found


def _sweep(group: int) -> None:
    """Kill the group, then those that left it: as a subreaper we inherit each orphan in turn."""
    _signal_group(group, signal.SIGKILL)
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in _children():
                    os.kill(pid, signal.SIGKILL)
                signal.sigtimedwait({signal.SIGCHLD}, 0.05)
    except ChildProcessError:
        return


def run(secs: float, command: list[str], environment: dict[str, str], parent: int) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    # Only a hint to look at getppid(): the kernel also sends it when the parent's *thread* ends.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGUSR1)
    child = os.fork()
    if child == 0:
        _become(command, environment)
    code, ended = _watch(child, parent, secs)
    if not ended:
        _signal_group(child, signal.SIGTERM)
        _watch(child, os.getppid(), _TERM_GRACE_SECS)
    _sweep(child)
    return code


def main() -> int:
    arguments = sys.argv[1:]
    try:
        secs = float(arguments[0]) if len(arguments) > 1 else 0
    except ValueError:
        secs = 0
    if not secs > 0:
        sys.stderr.write("usage: run-with-timeout.py SECONDS COMMAND... (SECONDS above 0)\n")
        return 2
    parent = int(os.environ.pop(PARENT_VARIABLE, 0)) or os.getppid()
    return run(secs, arguments[1:], dict(os.environ), parent)


if __name__ == "__main__":
    os._exit(main())
