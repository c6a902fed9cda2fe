"""`webhooks`."""

from pathlib import Path
from typing import Annotated

import typer

from rollback_ledger.cli.common import Url, say, stop_signal

commands = typer.Typer()


@commands.command()
def webhooks(
    file: Annotated[Path, typer.Argument(envvar="ROLLBACK_LEDGER_WEBHOOKS", help="A TOML file of destinations.")],
    url: Url = None,
    check: Annotated[bool, typer.Option("--check", help="Check the file, and send nothing.")] = False,
) -> None:
    """Send webhooks and notifications about cases until stopped. `serve --webhooks` does so too."""
    from rollback_ledger.webhooks import read_endpoints, sending

    endpoints = read_endpoints(file)
    for endpoint in endpoints:
        say(f"{endpoint.name} gets: {', '.join(sorted(endpoint.events))}")
    if not check:
        stop = stop_signal()
        with sending(url, endpoints):
            say("Sending webhooks. Stop with Ctrl-C.")
            stop.wait()
