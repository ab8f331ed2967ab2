"""Background chores."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def repeating(name: str, chore: Callable[[], object], pause_secs: float) -> Iterator[None]:
    """Do `chore` again and again while the block runs. A failure is logged, once, and tried again."""
    done = threading.Event()

    def repeat() -> None:
        last_trouble = ""
        while not done.wait(pause_secs):
            try:
                chore()
                last_trouble = ""
            except Exception as error:
                if str(error) != last_trouble:
                    log.exception("%s failed; trying again", name)
                last_trouble = str(error)

    threading.Thread(target=repeat, name=name, daemon=True).start()
    try:
        yield
    finally:
        done.set()
