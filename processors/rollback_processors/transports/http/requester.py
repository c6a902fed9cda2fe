"""One try at a request, over connections that are kept open."""

import ssl
import threading
from contextlib import suppress
from http.client import HTTPException

from msgspec import DecodeError, Struct
from msgspec.json import Decoder

from rollback_processors.transports.http.connection import Connection, Response
from rollback_processors.transports.http.server import PREFIX, Server
from rollback_producers.certificates import explain_tls_failure
from rollback_producers.errors import AccessDenied, LedgerUnavailable
from rollback_schemas.exchange import Reply
from rollback_schemas.limits import clip
from rollback_schemas.reports import printable

_IDLE_CONNECTIONS = 8
_SECONDS_TO_CONNECT = 5.0
_PASSING = (408, 500, 502, 503, 504)
_LONGEST_RETRY_AFTER = 60


class TryAgain(Exception):
    """The request may or may not have been carried out, and another try may work."""

    def __init__(self, why: str, after: float = 0.0) -> None:
        super().__init__(why)
        self.after = after


class _Problem(Struct):
    detail: str


_REPLY, _PROBLEM = Decoder(Reply), Decoder(_Problem)


class Requester:
    """Safe from any thread."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._closed = False

    def exchange(self, body: bytes, timeout: float) -> Reply:
        """Raises `TryAgain`, or a `LedgerError` if that would not help."""
        try:
            response = self._post(body, timeout)
        except ssl.SSLError as error:
            if isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError):
                raise TryAgain("it broke off the TLS connection") from None
            cause = explain_tls_failure(error, f"`ca_file=` or {PREFIX}CA_FILE")
            raise LedgerUnavailable(f"Cannot reach the server at {self._server.url}: {cause}") from None
        except TimeoutError:
            raise TryAgain("it did not answer in time") from None
        except (OSError, HTTPException) as error:
            raise TryAgain(printable(clip(getattr(error, "strerror", None) or str(error), 200))) from None
        if response.status == 200:
            with suppress(DecodeError, UnicodeError):
                return _REPLY.decode(response.content)
        raise self._failure(response)

    def close(self) -> None:
        """Requests that are under way end at once."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
            for connection in self._busy:
                connection.break_off()

    def _post(self, body: bytes, timeout: float) -> Response:
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        connection = connection or Connection(self._server, min(timeout, _SECONDS_TO_CONNECT))
        is_reusable = False
        try:
            with self._lock:
                if self._closed:
                    raise TryAgain("the ledger is closed")
                self._busy.add(connection)
            response = connection.post(body, timeout)
            is_reusable = response.keeps_alive and response.status == 200
            return response
        finally:
            with self._lock:
                self._busy.discard(connection)
                if is_reusable and not self._closed and len(self._idle) < _IDLE_CONNECTIONS:
                    self._idle.append(connection)
                else:
                    connection.close()

    def _failure(self, response: Response) -> Exception:
        status, server = response.status, self._server
        try:
            said = printable(clip(_PROBLEM.decode(response.content).detail, 500))
        except (DecodeError, UnicodeError):
            said = ""
        answered = f"it answered {status}" + (f": {said.rstrip('.')}" if said else "")
        if status == 429:
            after = response.header(b"retry-after")
            return TryAgain(answered, min(int(after), _LONGEST_RETRY_AFTER) if after.isdecimal() else 1)
        if status in _PASSING:
            return TryAgain(answered)
        if status == 401:
            problem = "needs a token" if server.token is None else "does not know this token, which may be revoked"
            return AccessDenied(f"The server at {server.url} {problem}. Give one in `token=` or {PREFIX}TOKEN.")
        if 300 <= status < 400:
            remedy = f"Use the address that it leads to: {printable(clip(response.header(b'location'), 200))}"
        elif status == 413 and not said:
            remedy = "Let the proxy in front of it take bodies of 1 MiB."
        elif status in (403, 421) and said:
            remedy = ""
        else:
            remedy = "Check that the URL leads to `rollback-ledger serve`, of this release or a later one."
        return LedgerUnavailable(f"Cannot use the server at {server.url}: {answered}. {remedy}".rstrip())
