"""Starts the server, if it is safe to on that address."""

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from rollback_ledger.server.tokens import TOKENS_VARIABLE, Token
from rollback_ledger.server.tokens_file import TokensFile
from rollback_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from ssl import SSLContext

    from rollback_processors.transports.local import LocalLog

RATE_LIMIT = 100_000
"""Calls a second for each token: ten times what a busy process makes."""


@contextmanager
def serving(
    log: "LocalLog",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    tokens: Sequence[Token] | TokensFile = (),
    allowed_hosts: Sequence[str] = (),
    rate_limit: int = RATE_LIMIT,
    tls: "SSLContext | None" = None,
) -> Iterator[str]:
    """Serve an open log for the length of the block, and yield its address. Port 0 picks a free one."""
    from rollback_ledger.server.app import create_app, guarded
    from rollback_ledger.server.connections import Connection
    from rollback_ledger.server.handshakes import Handshake
    from rollback_ledger.server.listening import answering, listen
    from rollback_ledger.server.services import Services
    from rollback_processors.metrics import Metrics
    from rollback_processors.search.warming import kept_warm

    names = check_exposure(host, tokens, allowed_hosts)
    with listen(host, port) as listener, Metrics(log) as metrics, ExitStack() as stack:
        services = Services(log, metrics, tokens.tokens if isinstance(tokens, TokensFile) else tokens, rate_limit)
        if isinstance(tokens, TokensFile):
            stack.enter_context(tokens.followed(services.access.replace_tokens))
        stack.enter_context(kept_warm(log.finder.index, log.queries))
        scheme, protocol = ("http", Connection) if tls is None else ("https", partial(Handshake, tls))
        # uvloop is quicker, but goes on reading while a `Handshake` has paused, and so takes its first bytes.
        loop = "uvloop" if tls is None else "asyncio"
        app = guarded(create_app(services), services, names)
        address = stack.enter_context(answering(app, listener, host, scheme, http=protocol, loop=loop))
        stack.callback(services.stopping.set_result, None)
        yield address


def check_exposure(host: str, tokens: Sequence[Token] | TokensFile, allowed_hosts: Sequence[str]) -> list[str]:
    """Refuse to be reachable from elsewhere without tokens. Returns the names that the server answers to."""
    from rollback_ledger.server.guard import host_name

    if not tokens and (allowed_hosts or not _is_loopback(host)):
        raise InvalidInput(
            f"{'--allow-host' if allowed_hosts else f'Listening on {host!r}'} lets other machines in, so it needs "
            "tokens. Make one with `rollback-ledger token NAME ROLE --tokens FILE` and pass --tokens FILE, "
            f"or set {TOKENS_VARIABLE}."
        )
    names = [host.lower()]
    for allowed in allowed_hosts:
        if (name := host_name(allowed)) is None:
            raise InvalidInput(f"--allow-host takes one exact name, such as ledger.example.com, not {allowed!r}.")
        names.append(name)
    return names


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
