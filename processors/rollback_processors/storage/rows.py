"""Writes many rows in few statements."""

import sqlite3
from collections.abc import Sequence
from functools import cache
from itertools import chain

_MOST_ROWS = 64


def execute_for_rows(connection: sqlite3.Connection, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
    """`statement` has `{rows}` where its values go. `executemany` would hand the GIL over for each row."""
    done = 0
    while done < len(rows):
        # Powers of two, so that few statements need preparing.
        count = min(_MOST_ROWS, 1 << ((len(rows) - done).bit_length() - 1))
        values = list(chain.from_iterable(rows[done : done + count]))
        connection.execute(_expand(statement, len(rows[0]), count), values)
        done += count


@cache
def _expand(statement: str, columns: int, rows: int) -> str:
    return statement.format(rows=", ".join([f"({', '.join('?' * columns)})"] * rows))
