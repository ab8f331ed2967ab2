"""`singularity init`."""

from pathlib import Path
from typing import Annotated

import typer


def init(folder: Annotated[Path | None, typer.Argument(metavar="[DIR]")] = None) -> None:
    """Lay out a home. Nothing is overwritten, and the budget does not start yet."""
    from singularity.being import read_keys, read_or_make_keys
    from singularity.home import Home
    from singularity.nostr.keys import npub
    from singularity.operations.layout import lay_out
    from singularity.settings.load import load_settings

    home = Home.from_environment(folder)
    settings = load_settings(home)
    lay_out(home)
    keys = read_keys(settings.nsec_file) if settings.nsec_file else read_or_make_keys(home.key_file)
    print(f"{home.root} is the home of {npub(keys.pubkey)}")
