"""One HTTP/1.1 connection to the server.

Every action waits for two requests, and a general client takes longer over each than the commit does. So `http.client`
only connects, and httptools reads the answers.
"""

import socket
from base64 import b64encode
from contextlib import suppress
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from rollback_processors.transports.http.server import Server
from rollback_schemas.exchange import PATH

_BYTES_PER_READ = 64 * 1024


class Response:
    """The parser fills it in."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.content = bytearray()
        self.is_whole = self.keeps_alive = False
        self.parser = HttpResponseParser(self)

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status, self.keeps_alive = self.parser.get_status_code(), self.parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self.content += body

    def on_message_complete(self) -> None:
        self.is_whole = self.status >= 200


class Connection:
    def __init__(self, server: Server, timeout: float) -> None:
        client = _client_for(server, timeout)
        try:
            client.connect()
        except BaseException:
            client.close()
            raise
        self._socket: socket.socket = client.sock
        login = "" if server.token is None else f"Authorization: Bearer {server.token}\r\n"
        self._head = (
            f"POST {server.path}{PATH} HTTP/1.1\r\nHost: {server.authority}\r\nUser-Agent: rollback-ledger\r\n"
            f"{login}Content-Type: application/json\r\nContent-Length: "
        ).encode()

    def post(self, body: bytes, timeout: float) -> Response:
        """`timeout` is for each wait on the network."""
        self._socket.settimeout(timeout)
        # One that is refused for its size or its token can be answered, and cut off, before all of it is sent.
        with suppress(BrokenPipeError):
            self._send(memoryview(b"%b%d\r\n\r\n%b" % (self._head, len(body), body)))
        response = Response()
        try:
            while not response.is_whole and (data := self._socket.recv(_BYTES_PER_READ)):
                response.parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            raise ConnectionError("it does not answer in HTTP") from None
        finally:
            del response.parser  # They refer to each other.
        ends_with_the_connection = not response.headers.keys() & {b"content-length", b"transfer-encoding"}
        if not (response.is_whole or (response.status >= 200 and ends_with_the_connection)):
            raise ConnectionError("it closed the connection without an answer")
        return response

    def break_off(self) -> None:
        """From another thread."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Beneath TLS, which the waiting thread is using.

    def close(self) -> None:
        self._socket.close()

    def _send(self, unsent: memoryview) -> None:
        """`sendall` has one timeout for the whole, which a large request on a slow link would never meet."""
        while unsent:
            unsent = unsent[self._socket.send(unsent[:_BYTES_PER_READ]) :]


def _client_for(server: Server, timeout: float) -> HTTPConnection:
    if not server.uses_tls:
        return HTTPConnection(server.host, server.port, timeout)
    address = getproxies().get("https")
    if address is None or server.is_on_loopback or proxy_bypass(server.host):
        return HTTPSConnection(server.host, server.port, timeout=timeout, context=server.tls)
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    login = b64encode(f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()).decode()
    client = HTTPSConnection(proxy.hostname or "", proxy.port or 80, timeout=timeout, context=server.tls)
    client.set_tunnel(server.host, server.port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {})
    return client
