"""Serves the simulators on one port."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from rollback_ledger.demo.simulators import backstage, graph, vendor
from rollback_ledger.demo.simulators.faults import Fault, Rejected
from rollback_ledger.demo.simulators.tenant import Tenant
from rollback_schemas.errors import LedgerError

_BACKLOG = 1024
_KEEP_ALIVE_SECONDS = 600
"""Longer than any client's, so that a connection is never closed under a request."""


class Simulators:
    def __init__(self) -> None:
        self.app = app = FastAPI(openapi_url=None)
        self.reset()
        for router in (graph.routes, graph.sign_in, vendor.routes, backstage.routes):
            app.include_router(router)
        app.add_api_route("/healthz", lambda: {"status": "ok"})
        app.exception_handler(Rejected)(lambda _, rejection: rejection.response())

    def reset(self) -> None:
        self.tenant = self.app.state.tenant = Tenant()
        self.vendor = self.app.state.vendor = vendor.Vendor()
        self.faults = self.app.state.faults = list[Fault]()

    @contextmanager
    def serving(self, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
        """Answer on a thread, and yield the address. Port 0 takes a free one."""
        config = uvicorn.Config(
            self.app,
            log_config=None,
            access_log=False,
            lifespan="off",
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        # The socket listens from here on, so a request that comes before the thread is ready just waits.
        with _listen(host, port) as listener:
            address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],), name="simulators", daemon=True)
            thread.start()
            try:
                yield address
            finally:
                server.should_exit = True
                thread.join()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise LedgerError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
