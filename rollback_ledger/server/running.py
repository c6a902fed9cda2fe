"""Listens on an address, and runs the server on a thread."""

import ipaddress
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rollback_ledger.server.tokens import TOKENS_VARIABLE, Token
from rollback_schemas.errors import InvalidInput, LedgerError

if TYPE_CHECKING:
    from rollback_processors.backend import Backend

_SECONDS_TO_FINISH = 5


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
    import uvicorn

    from rollback_ledger.server.app import create_app
    from rollback_processors.metrics import Metrics

    names = check_exposure(host, tokens, allowed_hosts)
    with _listen(host, port) as listener, Metrics(backend) as metrics:
        config = uvicorn.Config(
            create_app(backend, metrics, tokens, names),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="rollback-ledger-http", daemon=True)
        thread.start()
        try:
            while not server.started:
                thread.join(0.01)
                if not thread.is_alive():
                    raise LedgerError("The server stopped while it was starting. Its error is printed above.")
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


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


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise LedgerError(f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port.") from None
    # Connections inherit this. Without it, each answer on a kept connection waits for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
