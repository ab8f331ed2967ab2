"""What each of our programs does first."""

import atexit
import gc
import os


def begin_program() -> None:
    os.umask(0o077)  # all that a being writes is for its owner only
    # Importing makes many objects and no garbage: collecting them would take a third of a command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
