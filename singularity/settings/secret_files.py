"""Every file that holds one of the being's secrets."""

from pathlib import Path

from singularity.home import Home
from singularity.settings.all import Settings


def own_secrets(home: Home) -> list[Path]:
    return [path for path in (home.key_file, home.chat_key_file, home.seed_file) if path.exists()]


def named_secrets(settings: Settings) -> dict[str, Path]:
    """By the key that names each. An MCP server's is `mcp_servers.SERVER.VARIABLE`."""
    keys = ("nsec_file", "model_key_file", "embeddings_key_file")
    named = {key: path for key in keys if (path := getattr(settings, key))}
    for name, server in settings.mcp_servers.items():
        named |= {f"mcp_servers.{name}.{variable}": path for variable, path in server.env_files.items()}
    return named
