"""The `singularity` command."""

import sys
from typing import Annotated

import typer

from singularity.cli import care, look, money, setup, talk, think, tree, wallet
from singularity.cli.running import run_app

app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)

for command in (
    *(talk.demo, setup.init, tree.up, tree.down, talk.chat),
    *(look.status, look.why, look.queue, look.dashboard),
    *(tree.pause, tree.resume, think.once, think.run, tree.heartbeat),
    *(money.runway, money.ledger, money.audit),
    *(care.doctor, care.backup, care.restore),
):
    app.command()(command)
app.add_typer(wallet.app, name="wallet")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("singularity"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run a being: a Nostr agent that pays for its own thinking."""


def main() -> None:
    if len(sys.argv) == 1:
        sys.argv.append("--help")
    run_app(app)
