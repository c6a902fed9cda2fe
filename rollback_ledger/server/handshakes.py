"""Begins TLS on a connection. uvicorn could, but it neither sees a stalled handshake nor ends one at shutdown."""

import asyncio
import ssl
from typing import Any

from rollback_ledger.server import connections


class Handshake(asyncio.Protocol):
    """Stands in for a `Connection` until the transport is secure."""

    def __init__(self, context: ssl.SSLContext, **from_uvicorn: Any) -> None:
        self._context = context
        self._connection = connections.Connection(**from_uvicorn)
        self._open: set[Any] = self._connection.connections
        self._early = bytearray()
        self._is_lost = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        transport.pause_reading()
        self._plain = transport
        self._open.add(self)
        self._task = asyncio.create_task(self._secure())
        self._task.add_done_callback(lambda _: self._open.discard(self))

    def data_received(self, data: bytes) -> None:
        """A request can come in the handshake's last packet."""
        self._early += data

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True

    def shutdown(self) -> None:
        self._task.cancel()
        self._plain.abort()

    async def _secure(self) -> None:
        try:
            secure = await asyncio.get_running_loop().start_tls(
                self._plain, self, self._context, server_side=True, ssl_handshake_timeout=connections.REQUEST_SECONDS
            )
        except OSError:
            return  # The client has its own error to show.
        if secure is None or self._is_lost or self._plain.is_closing():
            return
        secure.set_protocol(self._connection)
        self._connection.connection_made(secure)
        if self._early:
            self._connection.data_received(bytes(self._early))
