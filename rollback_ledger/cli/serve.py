"""`serve` and `token`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from rollback_ledger.cli.common import Url, connect, say, stop_signal
from rollback_ledger.server.tokens import TOKENS_VARIABLE, Role, add_token, load_tokens

commands = typer.Typer()

_TOKENS_FILE = "ROLLBACK_LEDGER_TOKENS_FILE"


@commands.command()
def serve(
    url: Url = None,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    tokens: Annotated[
        Path | None, typer.Option(envvar=_TOKENS_FILE, metavar="FILE", help="Access tokens, one a line.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            envvar="ROLLBACK_LEDGER_ALLOWED_HOSTS", metavar="NAME", help="A name that callers reach this server by."
        ),
    ] = None,
    webhooks: Annotated[
        Path | None,
        typer.Option(envvar="ROLLBACK_LEDGER_WEBHOOKS", metavar="FILE", help="Also send webhooks to these endpoints."),
    ] = None,
) -> None:
    """Serve the console, the HTTP API and metrics until stopped. On SQLite this also runs the processor."""
    from rollback_ledger.server.running import check_exposure, serving
    from rollback_ledger.webhooks import read_endpoints, sending

    known = load_tokens(tokens, os.environ.get(TOKENS_VARIABLE, ""))
    check_exposure(host, known, allow_host or ())
    endpoints = None if webhooks is None else read_endpoints(webhooks)
    with ExitStack() as stack:
        client = stack.enter_context(connect(url, decides=True, create=True))
        server = serving(client.backend, host=host, port=port, tokens=known, allowed_hosts=allow_host or ())
        address = stack.enter_context(server)
        if endpoints is not None:
            stack.enter_context(sending(url, endpoints))
        stop = stop_signal()
        say(f"Serving {client.backend.url} at {address}")
        say(f"{'Callers need a token' if known else 'Anyone on this machine can use it'}. Stop it with Ctrl-C.")
        stop.wait()


@commands.command()
def token(
    name: Annotated[str, typer.Argument(help="The person or program. What they do is recorded under this name.")],
    role: Annotated[Role, typer.Argument(case_sensitive=False)],
    tokens: Annotated[Path, typer.Option(envvar=_TOKENS_FILE, metavar="FILE", help="The file to add it to.")],
) -> None:
    """Make an access token for `serve`, and print its secret once. The file gets only a digest."""
    say(add_token(tokens, name, role))
