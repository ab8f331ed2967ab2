"""Wait for a condition instead of sleeping and hoping."""

import time


def eventually(condition, timeout_secs=60, pause_secs=0.02):
    """Return the first true result of `condition()`."""
    deadline = time.monotonic() + timeout_secs
    while not (result := condition()):
        code = getattr(condition, "__code__", None)
        where = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
        assert time.monotonic() < deadline, f"still false after {timeout_secs} s: {where}"
        time.sleep(pause_secs)
    return result
