"""One readable log a process, on standard output, where supervisord collects and rotates it."""

import logging
import sys
import time
from typing import TextIO

from singularity.system.text import printable


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        level = "" if record.levelno == logging.INFO else f"{record.levelname} "
        # Only a real entry starts at the margin, whatever line breaks a stranger's text holds.
        return f"{at} {level}" + printable(super().format(record)).replace("\n", "\n    ")


def start_logging(stream: TextIO | None = None, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(stream or sys.stdout)
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("singularity").setLevel(level)
