"""`singularity wallet`: money in and out. The commands only parse; `wallet_actions` is heavy to import."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Money in and out, and the seed phrase.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AsRevenue = Annotated[bool, typer.Option("--as-revenue", help="Book it as revenue, which raises the budget.")]
Source = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Read this file, not standard input.")]
OperationId = Annotated[str, typer.Argument(metavar="ID", help="As `wallet history` shows it.")]


@app.command()
def balance(as_json: AsJson = False) -> None:
    """The sats held, after settling whatever was left unfinished."""
    from singularity.cli import wallet_actions

    wallet_actions.balance(as_json)


@app.command()
def address() -> None:
    """The being's Lightning address. What is paid to it is income."""
    from singularity.cli import wallet_actions

    wallet_actions.address()


@app.command()
def invoice(
    sats: Annotated[str, typer.Argument(help="The amount.")],
    as_revenue: AsRevenue = False,
    wait: Annotated[bool | None, typer.Option(help="Wait until it is paid. Default: on a terminal.")] = None,
) -> None:
    """Deposit over Lightning: print an invoice to pay."""
    from singularity.cli import wallet_actions

    wallet_actions.invoice(sats, as_revenue, wait)


@app.command()
def deposit(source: Source = None, as_revenue: AsRevenue = False) -> None:
    """Deposit a Cashu token, from standard input or a file."""
    from singularity.cli import wallet_actions

    wallet_actions.deposit(source, as_revenue)


@app.command()
def withdraw(
    sats: Annotated[str | None, typer.Argument(help="The amount, or `all`. An invoice has its own.")] = None,
    to: Annotated[
        str | None, typer.Option(help="A Lightning invoice or address. Without it, a token.")
    ] = None,
    name: Annotated[str | None, typer.Option("--id", help="A repeat with the same id moves nothing.")] = None,
) -> None:
    """Take sats out, as a Cashu token or over Lightning."""
    from singularity.cli import wallet_actions

    wallet_actions.withdraw(sats, to, name)


@app.command()
def history(
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many.")] = 20, as_json: AsJson = False
) -> None:
    """The latest operations, and how each stands."""
    from singularity.cli import wallet_actions

    wallet_actions.history(last, as_json)


@app.command()
def token(operation_id: OperationId) -> None:
    """Print a stored token again."""
    from singularity.cli import wallet_actions

    wallet_actions.token(operation_id)


@app.command()
def reclaim(operation_id: OperationId) -> None:
    """Take back a withdrawn token that nobody has redeemed."""
    from singularity.cli import wallet_actions

    wallet_actions.reclaim(operation_id)


@app.command()
def write_off(
    mint_url: Annotated[str, typer.Argument(metavar="MINT", help="As `wallet balance` shows it.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do it.")] = False,
) -> None:
    """Give up on a mint that is gone: book its sats as lost, and stop asking it."""
    from singularity.cli import wallet_actions

    wallet_actions.write_off(mint_url, yes)


@app.command()
def seed() -> None:
    """Print the seed phrase. Whoever has it can take the money."""
    from singularity.cli import wallet_actions

    wallet_actions.seed()


@app.command()
def recover(
    source: Source = None,
    mints: Annotated[list[str] | None, typer.Option("--mint", help="Another mint to search.")] = None,
    own: Annotated[
        bool, typer.Option("--own", help="Use the wallet's own phrase: check it at its mints.")
    ] = False,
) -> None:
    """Recover ecash with a seed phrase, from standard input or a file."""
    from singularity.cli import wallet_actions

    wallet_actions.recover(source, mints or [], own)
