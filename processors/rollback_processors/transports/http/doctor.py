"""What `doctor` can tell from outside a server."""

from contextlib import closing

from rollback_processors.doctor import Finding
from rollback_processors.transports.http.log import HttpLog
from rollback_processors.transports.http.server import Server
from rollback_producers.errors import LedgerUnavailable
from rollback_schemas.exchange import Hello


def examine_server(server: Server) -> Finding:
    try:
        with closing(HttpLog(server, Hello())) as log:
            access = "It needs no token." if log.user is None else f"It knows the token {log.user}."
    except LedgerUnavailable as error:
        return Finding("error", "server", str(error))
    return Finding("ok", "server", f"{server.url} answers. {access} To check its log, run doctor beside it.")
