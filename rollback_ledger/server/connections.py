"""uvicorn's HTTP protocol, with bounds on what a client can make a connection wait for and hold."""

import asyncio
from http import HTTPStatus
from math import inf

import httptools
from pydantic_core import to_json
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

REQUEST_SECONDS = 30.0
"""For a request to arrive whole, and for a new connection to begin one."""
IDLE_SECONDS = 75.0
"""Longer than a proxy's usual 60 s, or it would send requests into connections that are being closed."""

_MOST_HEADER_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """No time runs while a whole request awaits its answer, so a long poll is never cut."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._unanswered = 0
        """Whole requests, less answers. An answer can come first."""
        self._is_receiving = False
        self._is_stopping = False
        self._header_bytes = 0
        self._asks_for_upgrade = False
        self._give_up_at = self.loop.time() + REQUEST_SECONDS
        self._timer = self.loop.call_at(self._give_up_at, self._check_time)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        rest: bytes | None = data
        while rest:
            rest = self._parse(rest)
        if self._header_bytes > _MOST_HEADER_BYTES:  # httptools would keep any amount.
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The headers are larger than 64 KiB.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_receiving = True
        self._give_up_at = self.loop.time() + REQUEST_SECONDS

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        self._asks_for_upgrade = self.parser.should_upgrade()
        if not self._asks_for_upgrade:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._asks_for_upgrade:
            super().on_message_complete()
            self._is_receiving = False
            self._unanswered += 1
            self._give_up_at = self.loop.time() + IDLE_SECONDS

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        if self._unanswered >= 0:
            self._give_up_at = self.loop.time() + (REQUEST_SECONDS if self._is_receiving else IDLE_SECONDS)
        super().on_response_complete()
        if self._is_stopping:
            self._close()

    def timeout_keep_alive_handler(self) -> None:
        """uvicorn's own timer stops for good at the next byte, so `_check_time` does its work."""

    def shutdown(self) -> None:
        self._is_stopping = True
        if self._is_answering():
            super().shutdown()
        elif self._unanswered == 0 and self.transport.get_write_buffer_size():
            self._close()
        else:
            self.transport.abort()  # Closing would wait for the rest of a request, or for a TLS client's goodbye.

    def _is_answering(self) -> bool:
        """As opposed to waiting for the client to send, or to read what it has been sent."""
        return self._unanswered > 0 and not self.flow.write_paused

    def _close(self) -> None:
        if not self.transport.is_closing():  # A TLS transport that is closed twice can no longer be aborted.
            self.transport.close()

    def _parse(self, data: bytes) -> bytes | None:
        """Returns what must be parsed again."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client offers HTTP/2 with every request, and httptools then drops the body.
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            if method != b"CONNECT":
                headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
                self.parser = httptools.HttpRequestParser(self)
                return b"%b %b HTTP/%b\r\n%b\r\n%b" % (method, self.url, version, headers, data[upgrade.args[0] :])
            self._refuse(HTTPStatus.BAD_REQUEST, "This server is not a proxy.")
        except httptools.HttpParserError:
            self._refuse(HTTPStatus.BAD_REQUEST, "This is not an HTTP/1.1 request. For https, serve with --tls-cert.")
        return None

    def _check_time(self) -> None:
        """One timer that looks now and then costs a request less than one that is set and cancelled for each."""
        now = self.loop.time()
        due_at = inf if self._is_answering() else self._give_up_at
        if due_at <= now:
            if self.transport.is_closing() or self._unanswered > 0:
                return self.transport.abort()  # The client does not even read.
            if self._is_receiving:
                self._refuse(HTTPStatus.REQUEST_TIMEOUT, f"The request did not arrive within {REQUEST_SECONDS:g} s.")
            else:
                self._close()
            due_at = inf
        self._timer = self.loop.call_at(min(due_at, now + REQUEST_SECONDS), self._check_time)
        return None

    def _refuse(self, status: HTTPStatus, detail: str) -> None:
        # An answer out of turn would be taken for that of another request.
        if self._unanswered == 0 and not self.transport.is_closing():
            body = to_json({"detail": detail})
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
        if self.cycle is not None and not self.cycle.response_complete:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self._close()
