"""Serves the simulators on one port."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import FastAPI

from rollback_ledger.demo.simulators import backstage, graph, vendor
from rollback_ledger.demo.simulators.faults import Fault, Rejected
from rollback_ledger.demo.simulators.tenant import Tenant
from rollback_ledger.server.listening import answering, listen

_KEEP_ALIVE_SECONDS = 600
"""Longer than any client's, so that a connection is never closed under a request."""


class Simulators:
    def __init__(self) -> None:
        self.app = app = FastAPI(openapi_url=None)
        self.reset()
        for router in (graph.routes, graph.beta, graph.sign_in, vendor.routes, backstage.routes):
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
        with (
            listen(host, port) as listener,
            answering(self.app, listener, host, timeout_keep_alive=_KEEP_ALIVE_SECONDS) as address,
        ):
            yield address
