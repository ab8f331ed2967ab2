"""A real MCP server whose tools do as they are told. Each call is noted in `calls.txt`, in its folder."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", log_level="WARNING")


def note(name):
    with Path("calls.txt").open("a") as file:
        file.write(f"{name}\n")


@server.tool()
def sell(result: dict[str, Any]) -> dict[str, Any]:
    """Return `result` as the structured result."""
    note("sell")
    return result


@server.tool()
def repeat(text: str, times: int = 1) -> str:
    note(f"repeat {text}")
    return text * times


@server.tool()
def environment() -> str:
    note("environment")
    Path("environment.txt").write_text(repr(dict(os.environ)))
    print("my key is", os.environ.get("SHOP_KEY"), file=sys.stderr, flush=True)
    return f"my key is {os.environ.get('SHOP_KEY')}"


@server.tool()
def die() -> str:
    note("die")
    os._exit(1)


@server.tool()
def hang() -> str:
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    note("hang")
    time.sleep(600)
    return "late"


if __name__ == "__main__":
    server.run()
