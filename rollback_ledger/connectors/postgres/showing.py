"""Rows in words, for a conflict. This is all of them that ever reaches the ledger, so it shows little."""

import re
from collections.abc import Iterable

from rollback_ledger.connectors.postgres.tables import Table
from rollback_producers.secrets import MASK
from rollback_schemas.limits import clip
from rollback_schemas.reports import printable

Values = list[str | None]

_LONGEST_VALUE = 60
_MOST_COLUMNS = 6
_SECRET = re.compile(
    r"pass(word|wd|phrase|code)|secret|token|credential|cookie|digest|hash|salt|private|encrypted|card_?n|iban"
    r"|(api|access|session|signing|license|licence)_?key|(\b|_)(pass|pwd?|pin|ssn|otp|totp|cvv|cvc|jwt|auth)(\b|_)",
    re.IGNORECASE,
)


def values_of(table: Table, row: str) -> str:
    """SQL for a row's `Values`."""
    return f"ARRAY[{', '.join(f'{row}.{name}::text' for name in table.names)}]"


def which_row(table: Table, values: Values, also: Iterable[str] = ()) -> str:
    row = dict(zip(table.names, values, strict=True))
    names = dict.fromkeys([*(table.key or table.names[:_MOST_COLUMNS]), *also])
    return f"{table.name} ({', '.join(f'{name} = {_shown(name, row[name])}' for name in names)})"


def differences(table: Table, before: Values | None, left: Values, now: Values) -> str:
    parts = []
    for place, name in enumerate(table.names):
        if left[place] != now[place]:
            found = "" if before is None or before[place] == left[place] else f" (was {_shown(name, before[place])})"
            parts.append(f"{name} is now {_shown(name, now[place])}, not {_shown(name, left[place])}{found}")
    more = len(parts) - _MOST_COLUMNS
    return "; ".join(parts[:_MOST_COLUMNS]) + (f"; and {more} more columns" if more > 0 else "")


def _shown(column: str, value: str | None) -> str:
    if value is None:
        return "null"
    # A document, such as one in JSON, can hold a secret under a name of its own.
    is_secret = _SECRET.search(column) or (_SECRET.search(value) and re.search("[:=]", value))
    return MASK if is_secret else printable(clip(value, _LONGEST_VALUE)) or "''"
