"""One SQL tool for a model, whose answers are short and whose errors are answers too."""

import json
from collections.abc import Callable
from typing import Any

import psycopg

from rollback_ledger.connectors.postgres.errors import StatementRefused, cause_of
from rollback_ledger.connectors.postgres.transactions import Result
from rollback_ledger.tools.calls import own_tool
from rollback_producers.errors import NotApproved
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import clip

_LONGEST_VALUE = 1_000
_LONGEST_ANSWER = 20_000


def sql_tool(name: str, run: Callable[[str], Result]) -> Callable[[str], str]:
    def run_sql(statement: str) -> str:
        """Run one PostgreSQL statement: SELECT, INSERT, UPDATE, DELETE or MERGE. It is committed at once.

        Schema changes, TRUNCATE and transaction commands are refused. Long results are cut short.

        Args:
            statement: One statement, with its values written into it.
        """
        try:
            return _answer(run(statement))
        except (StatementRefused, NotApproved, InvalidInput) as refusal:
            return f"Error: {refusal}"
        except psycopg.Error as error:
            notes = filter(None, [cause_of(error), error.diag.message_detail, error.diag.message_hint])
            return "\n".join(["Error: the statement failed, and changed nothing.", *map(clip, notes)])

    run_sql.__name__ = run_sql.__qualname__ = name
    return own_tool(run_sql)


def _answer(result: Result) -> str:
    if not result.columns:
        return json.dumps({"rowcount": max(result.rowcount, 0)})
    rows, room = [], _LONGEST_ANSWER
    for row in result.rows:
        shown = [_shown(value) for value in row]
        room -= len(json.dumps(shown, ensure_ascii=False))
        if room < 0:
            break
        rows.append(shown)
    answer = {"rowcount": result.rowcount, "columns": result.columns, "rows": rows}
    if len(rows) < max(result.rowcount, len(result.rows)):
        answer["note"] = f"Only the first {len(rows)} rows are shown."
    return json.dumps(answer, ensure_ascii=False)


def _shown(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, bytes):
        value = f"\\x{value[:_LONGEST_VALUE].hex()}"
    is_document = isinstance(value, dict | list)
    return clip(json.dumps(value, default=str, ensure_ascii=False) if is_document else str(value), _LONGEST_VALUE)
