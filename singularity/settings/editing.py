"""Setting keys in the text of a settings file, and leaving the rest as its author wrote it."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal

from singularity.system.decimals import plain

_FIRST_TABLE = re.compile(r"^[ \t]*\[", re.MULTILINE)


def with_values(text: str, values: Mapping[str, object]) -> str:
    """Each key replaces its own one-line entry, or else its commented example, or else goes first."""
    table = _FIRST_TABLE.search(text)
    head, tables = (text[: table.start()], text[table.start() :]) if table else (text, "")
    for key, value in values.items():
        entry = rf"""[ \t]*["']?{key.replace("_", "[_-]")}["']?[ \t]*=.*"""
        places = (re.search(f"^{mark}{entry}", head, re.MULTILINE | re.IGNORECASE) for mark in ("", "#"))
        place, line = next(filter(None, places), None), f"{key} = {as_toml(value)}"
        head = head[: place.start()] + line + head[place.end() :] if place else f"{line}\n{head}"
    return head + tables


def as_toml(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, Decimal):
        return plain(value)
    return json.dumps(value, default=str, ensure_ascii=False).replace("\x7f", r"\u007f")
