"""Connections to one database, whose password is never shown."""

import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from pydantic import SecretStr

from rollback_producers.forks import in_each_process
from rollback_producers.secrets import scrub
from rollback_schemas.errors import InvalidInput

Connection = psycopg.Connection[tuple[Any, ...]]

_IDLE_KEPT = 4
_DEFAULTS = {
    "connect_timeout": 10,
    "fallback_application_name": "rollback-ledger",
    "keepalives_idle": 30,
    "tcp_user_timeout": 60_000,
}
_BAD_DSN = (
    "The DSN cannot be read. Write it as postgresql://user:password@host:5432/database, with any @, /, % or space in "
    "the password percent-encoded, or as key=value pairs. It is not shown here, since it may hold a password."
)


class Address:
    def __init__(self, dsn: str | SecretStr) -> None:
        text = dsn.get_secret_value() if isinstance(dsn, SecretStr) else dsn
        if not isinstance(text, str):
            raise InvalidInput(f"The DSN must be a string, not {type(text).__name__}.")
        given = None
        with suppress(psycopg.Error, UnicodeError):  # Their messages quote the text.
            given = conninfo_to_dict(text.strip())
        if given is None or _has_strayed_password(given):
            raise InvalidInput(_BAD_DSN)
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self._passwords = [str(value) for name, value in given.items() if name.endswith("password") and value]

    def masked(self, text: str) -> str:
        return scrub(text, self._passwords)

    def connect(self) -> Connection:
        try:
            # Nothing is prepared, since a pooler may give each transaction another server.
            return psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        except psycopg.Error as error:
            problem = self.masked(str(error))
        raise psycopg.OperationalError(problem)  # A new error, since psycopg's holds on to the password.


def _has_strayed_password(given: dict[str, Any]) -> bool:
    """With an unescaped @ or / in a URL, part of the password is taken for a name, which errors would show."""
    host, port, database = (given.get(name, "") for name in ("host", "port", "dbname"))
    return bool(re.match(r"[^/].*@", host) or re.search(r"[^\d, ]", port) or re.search(r"@.*[/:]", database))


class Pool:
    """Making one does no I/O. With `most`, borrowers beyond that number wait."""

    def __init__(self, address: Address, most: int | None = None) -> None:
        self._address = address
        self._most = most
        in_each_process(self, Pool._start_empty)

    def _start_empty(self) -> None:
        if inherited := getattr(self, "_closing", None):
            inherited.detach()  # Closing them here would close them for the parent too.
        self._idle: list[Connection] = []
        self._places: AbstractContextManager[object] = threading.Semaphore(self._most) if self._most else nullcontext()
        self._closing = weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        """A transaction that the borrower leaves open is rolled back."""
        with self._places:
            connection = self._working_connection()
            try:
                yield connection
            finally:
                roll_back(connection)
                if connection.info.transaction_status is TransactionStatus.IDLE and len(self._idle) < _IDLE_KEPT:
                    self._idle.append(connection)
                else:
                    connection.close()

    def close(self) -> None:
        _close_all(self._idle)

    def _working_connection(self) -> Connection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                break
            try:
                connection.execute("DISCARD ALL")  # It also shows whether the connection still works.
                return connection
            except psycopg.Error:
                connection.close()
        return self._address.connect()


def _close_all(connections: list[Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


def roll_back(connection: Connection) -> None:
    try:
        connection.rollback()
    except psycopg.Error:
        connection.close()


def one_row(connection: Connection, query: str, params: Any = None) -> tuple[Any, ...]:
    (row,) = connection.execute(query, params).fetchall()
    return row


def set_locally(connection: Connection, settings: dict[str, str]) -> None:
    query = "SELECT set_config(name, value, true) FROM unnest(%s::text[], %s::text[]) AS given (name, value)"
    connection.execute(query, [list(settings), list(settings.values())])
