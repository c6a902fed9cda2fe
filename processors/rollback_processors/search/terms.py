"""The terms under which a run is filed, and those that a search looks up.

Terms only narrow a search down: each run that has them is then checked against its own text. Any part of a text can be
found by its pieces of three characters. But there are few such pieces, so each one's list of runs grows with the
ledger. Names, paths and other short texts are therefore filed under their pieces of six as well.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b

from rollback_processors.storage.conditions import Apps

_SHORT, _LONG = 3, 6
_LONGEST_NAME = 256
_MOST_CHARACTERS_FILED = 200_000
_MOST_PIECES_LOOKED_UP = 12

# Each is longer than any piece.
_ANY_RUN = "everyrun"
_HAS_PROSE = "hasprose"
_IS_NOT_FILED = "isnotfiled"
"""It has too much text to cut up again whenever it grows, so every search reads it."""

# SQLite's `ascii` tokenizer would split a piece at these.
_SIGNS_AS_LETTERS = {code: 0x100 + code for code in range(128) if not chr(code).isalnum()}


def terms_of(app: str, status: str, labels: Mapping[str, str], texts: str) -> str:
    """`texts` has one folded text on each line."""
    terms = {_ANY_RUN, _exact("app", app), _exact("status", status), *_of_labels(labels.items())}
    if len(texts) > _MOST_CHARACTERS_FILED:
        return " ".join([*terms, _IS_NOT_FILED])
    for text in texts.split("\n"):
        terms.update(_of_name(text) if len(text) <= _LONGEST_NAME else [_HAS_PROSE, *_of_any_text(text)])
    return " ".join(terms)


def query_for(labels: Iterable[tuple[str, str]], needle: str | None, status: str | None, apps: Apps) -> str:
    """In the syntax of FTS5. No user's text is in it but as letters within a quoted term."""
    parts = [_all(_of_labels(labels))]
    if status is not None:
        parts.append(_exact("status", status))
    if apps is not None:
        parts.append(f"({' OR '.join(_exact('app', app) for app in apps)})")
    if needle is not None and (short := _pieces(needle, _SHORT) or _rare_letters(needle)):
        long = _pieces(needle, _LONG)
        fits = f"{_all(_spread(long))} OR {_all([_HAS_PROSE, *_spread(short)])}" if long else _all(short)
        parts.append(f"({fits} OR {_IS_NOT_FILED})")
    return " AND ".join(filter(None, parts)) or _ANY_RUN


@lru_cache(maxsize=1_024)
def _of_name(text: str) -> list[str]:
    return [*_of_any_text(text), *_pieces(text, _LONG)]


def _of_any_text(text: str) -> list[str]:
    return _pieces(text, _SHORT) + _rare_letters(text)


def _pieces(text: str, length: int) -> list[str]:
    letters = text.translate(_SIGNS_AS_LETTERS)
    return [letters[start : start + length] for start in range(len(letters) - length + 1)]


def _rare_letters(text: str) -> list[str]:
    """One or two characters are a whole word in Chinese."""
    return [] if text.isascii() else [letter for letter in text if not letter.isascii()]


def _spread(pieces: list[str]) -> list[str]:
    """From the end, where names mostly differ."""
    return pieces[:: -(1 + len(pieces) // _MOST_PIECES_LOOKED_UP)]


def _of_labels(labels: Iterable[tuple[str, str]]) -> list[str]:
    return [_exact(f"label {name}", value) for name, value in labels]


@lru_cache(maxsize=1_024)
def _exact(kind: str, value: str) -> str:
    return blake2b(f"{kind}={value}".encode(), digest_size=6).hexdigest()


def _all(terms: list[str]) -> str:
    return "({})".format(" AND ".join(f'"{term}"' for term in terms)) if terms else ""
