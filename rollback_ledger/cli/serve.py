"""`serve` and `token`."""

import gc
import os
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rollback_ledger.cli.common import Url, say, stop_signal
from rollback_ledger.cli.log_levels import Level, LogLevel, log_from
from rollback_ledger.server.running import RATE_LIMIT, check_exposure, serving
from rollback_ledger.server.tokens import TOKENS_VARIABLE, Role, add_token, load_tokens
from rollback_ledger.server.tokens_file import TokensFile

commands = typer.Typer()

_TOKENS_FILE = "ROLLBACK_LEDGER_TOKENS_FILE"


@commands.command()
def serve(
    url: Url = None,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    tokens: Annotated[
        Path | None,
        typer.Option(envvar=_TOKENS_FILE, metavar="FILE", help="Access tokens, one a line. Changes count at once."),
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
    rate_limit: Annotated[
        int,
        typer.Option(
            envvar="ROLLBACK_LEDGER_RATE_LIMIT", min=0, metavar="N", help="Calls a second for each token. 0 is off."
        ),
    ] = RATE_LIMIT,
    tls_cert: Annotated[
        Path | None,
        typer.Option(
            envvar="ROLLBACK_LEDGER_TLS_CERT", metavar="FILE", help="Serve https with this PEM certificate chain."
        ),
    ] = None,
    tls_key: Annotated[
        Path | None,
        typer.Option(
            envvar="ROLLBACK_LEDGER_TLS_KEY",
            metavar="FILE",
            help="Its PEM key. A password is read from ROLLBACK_LEDGER_TLS_KEY_PASSWORD.",
        ),
    ] = None,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Serve the console, the HTTP API and metrics until stopped. On SQLite this also runs the processor."""
    from rollback_ledger.reaching.locations import locate
    from rollback_ledger.server.tls import PASSWORD_VARIABLE, load_tls
    from rollback_ledger.webhooks import read_endpoints, sending
    from rollback_processors.kafka.starting import wait_for_brokers

    log_from(log_level)
    listed = os.environ.get(TOKENS_VARIABLE, "")
    known = load_tokens(listed=listed) if tokens is None else TokensFile(tokens, listed)
    check_exposure(host, known, allow_host or ())
    tls = load_tls(tls_cert, tls_key, os.environ.get(PASSWORD_VARIABLE))
    endpoints = None if webhooks is None else read_endpoints(webhooks)
    with (
        closing(wait_for_brokers(partial(locate(url).open_directly, decides=True, for_a_server=True))) as log,
        ExitStack() as senders,
        serving(
            log,
            host=host,
            port=port,
            tokens=known,
            allowed_hosts=allow_host or (),
            rate_limit=rate_limit,
            tls=tls,
        ) as address,
    ):
        log.log_rollbacks()
        if endpoints is not None:
            senders.enter_context(sending(url, endpoints))
        _tune_interpreter()
        stop = stop_signal()
        say(f"Serving {log.url} at {address}")
        say(f"{'Callers need a token' if known else 'Anyone on this machine can use it'}. Stop it with Ctrl-C.")
        stop.wait()


@commands.command()
def token(
    name: Annotated[str, typer.Argument(help="The person or program. What they do is recorded under this name.")],
    role: Annotated[Role, typer.Argument(case_sensitive=False)],
    tokens: Annotated[Path, typer.Option(envvar=_TOKENS_FILE, metavar="FILE", help="The file to add it to.")],
    app: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Limit it to this app. Repeat it for several.")
    ] = None,
) -> None:
    """Make an access token for `serve`, and print its secret once. The file gets only a digest."""
    say(add_token(tokens, name, role, app or ()))


def _tune_interpreter() -> None:
    gc.freeze()  # The web framework's objects stay for good, and each full collection would go through them.
    # A commit lets go of the interpreter at each statement, and would wait 5 ms for a busy thread to hand it back.
    sys.setswitchinterval(0.0005)
