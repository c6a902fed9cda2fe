"""Starts the server, if it is safe to on that address."""

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rollback_ledger.server.tokens import TOKENS_VARIABLE, Token
from rollback_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from rollback_processors.backend import Backend


@contextmanager
def serving(
    backend: "Backend",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    tokens: Sequence[Token] = (),
    allowed_hosts: Sequence[str] = (),
) -> Iterator[str]:
    """Serve an open backend for the length of the block, and yield its address. Port 0 picks a free one."""
    from rollback_ledger.listening import answering, listen
    from rollback_ledger.server.app import create_app
    from rollback_processors.metrics import Metrics

    names = check_exposure(host, tokens, allowed_hosts)
    with (
        listen(host, port) as listener,
        Metrics(backend) as metrics,
        answering(create_app(backend, metrics, tokens, names), listener, host) as address,
    ):
        yield address


def check_exposure(host: str, tokens: Sequence[Token], allowed_hosts: Sequence[str]) -> list[str]:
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
