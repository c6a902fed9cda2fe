"""Runs an ASGI app on a thread, for the server and for the demo's simulators."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

from rollback_schemas.errors import LedgerError

_SECONDS_TO_FINISH = 5


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise LedgerError(f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port.") from None
    # Connections inherit this. Without it, each answer on a kept connection waits for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def answering(app: Any, listener: socket.socket, host: str, scheme: str = "http", **options: Any) -> Iterator[str]:
    """Serve for the length of the block, and yield the address. `options` go to uvicorn."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        **options,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="rollback-ledger-http", daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.01)
            if not thread.is_alive():
                raise LedgerError("The server stopped while it was starting. Its error is printed above.")
        yield f"{scheme}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()
