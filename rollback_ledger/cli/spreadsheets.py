"""CSV that a spreadsheet shows as it was written."""

import csv
import io
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from rollback_schemas.reports import printable

_REINTERPRETED = re.compile(
    r"""
      [=+\-@'].*                                                     # a formula, or our own mark
    | (?=.*\d) [\d\s.,:/%$€£()+\-e]+ (am?|pm?)?                      # a number, date or time, such as the id 42:3
    | (?=.*\d) [\d\s.,/-]* (jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) [a-z]{0,6} [\d\s.,:/-]*
    | true | false
    """,
    re.IGNORECASE | re.VERBOSE,
)


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    writer.writerow(headings)
    writer.writerows([_cell(value) for value in row] for row in rows)
    text = buffer.getvalue()
    # Without a byte order mark, Excel reads anything beyond ASCII in a local code page.
    sys.stdout.buffer.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def as_text(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run or convert."""
    text = printable(text)
    return f"'{text}" if _REINTERPRETED.fullmatch(unicodedata.normalize("NFKC", text).strip()) else text


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return as_text(value) if isinstance(value, str) else value
