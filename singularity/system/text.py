"""Keeping strangers' text as text."""

import re

_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff"
_UNPUBLISHABLE = re.compile(f"[{_CONTROLS}]")
_UNPRINTABLE = re.compile(f"[{_CONTROLS}\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Show control characters as escapes, so that no terminal obeys them. Keeps line breaks."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, max_chars: int = 300) -> str:
    return printable(clipped(" ".join(text.split()), max_chars))


def clipped(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max(0, max_chars - 1)] + "…"


def publishable(text: str) -> str:
    """Drop the characters that libraries serialize differently, which would break an event's id."""
    return _UNPUBLISHABLE.sub("", text)
