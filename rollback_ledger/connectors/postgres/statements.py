"""Reads enough of SQL to tell a statement's kind, and the names in it. What it really wrote is checked afterwards."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rollback_ledger.connectors.postgres.errors import StatementRefused

_TOKEN = re.compile(
    r"""(?P<comment>--[^\r\n]*|/\*)
    | [eE]'(?P<escaped>(?:[^'\\]|\\.|'')*+)'
    | '(?P<text>(?:[^']|'')*+)'
    | (?P<tag>\$(?:[^\W\d]\w*)?\$)(?P<body>.*?)(?:(?P=tag)|\Z)
    | "(?P<quoted>(?:[^"]|"")*+)"
    | (?P<word>[^\W\d][\w$]*)
    | (?P<sign>\S)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")

_WRITES = {"insert", "update", "delete", "merge"}
_QUERIES = {"select", "with", "values", "table"}
_ALLOWED = {*_WRITES, *_QUERIES, "show", "explain", "call", "do"}
_IN_A_BLOCK = {"set", "reset", "lock"}
_TRANSACTION_CONTROL = {"begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release"}
_OUTWARD = {"notify", "copy", "load"}
_STATEMENT_STARTS_AFTER = {";", "begin", "then", "else", "loop", "instead", "do"}


class Token(NamedTuple):
    kind: str
    value: str


class Source(NamedTuple):
    """What a statement, or the body of a function, mentions."""

    names: set[str]
    calls: set[str]
    outward_commands: set[str]
    texts: list[str]
    runs_text: bool
    """Then any string, its own or its caller's, may be code."""


def check(statement: str, *, in_a_block: bool) -> None:
    """Raise `StatementRefused` unless this is one statement, of a kind whose writes can be captured."""
    tokens = list(_tokens(statement))
    while tokens and tokens[-1] == ("sign", ";"):
        tokens.pop()
    kind = _kind(tokens)
    if not tokens:
        why = "it is empty"
    elif ("sign", ";") in tokens:
        why = "it holds several statements. Send one at a time"
    elif kind in _TRANSACTION_CONTROL:
        why = f"{kind.upper()} is not allowed, since each step is one transaction. Use `with sql.transaction():`"
    elif kind in _IN_A_BLOCK and not in_a_block:
        why = f"{kind.upper()} would end with its own step. Use it in a transaction block, or put settings in the DSN"
    elif kind == "truncate":
        why = "TRUNCATE cannot be undone. Use DELETE"
    elif kind == "select" and ("word", "into") in tokens:
        why = "SELECT INTO makes a table, and DDL cannot be undone"
    elif kind == "do" and any(
        word == ("word", "language") and name.value != "plpgsql" for word, name in pairwise(tokens)
    ):
        why = "only in PL/pgSQL can it be told what a DO block does"
    elif kind not in _ALLOWED | _IN_A_BLOCK:
        why = (
            f"{kind.upper()[:40]!r} starts no statement that can be undone. Use SELECT, INSERT, UPDATE, DELETE or MERGE"
        )
    elif any(name.value == "rollback_ledger" and dot == ("sign", ".") for name, dot in pairwise(tokens)):
        why = "the schema rollback_ledger holds what undoes other steps, and is not for statements to use"
    else:
        return
    raise StatementRefused(f"The statement was not run: {why}.")


def is_query(statement: str) -> bool:
    """Whether it is sure to return rows."""
    tokens = list(_tokens(statement))
    return _kind(tokens) in _QUERIES and not any(("word", word) in tokens for word in _WRITES)


def read_source(text: str) -> Source:
    tokens = list(_tokens(text))
    names = {token.value for token in tokens if token.kind in ("word", "quoted")}
    calls = {name.value for name, after in pairwise(tokens) if name.value in names and after == ("sign", "(")}
    padded = [Token("sign", ";"), *tokens, Token("text", "")]
    commands = {
        word.value.upper()
        for before, word, after in zip(padded, tokens, padded[2:], strict=False)
        if word.kind == "word" and word.value in _OUTWARD and before.value in _STATEMENT_STARTS_AFTER
        if after.kind != "sign" or after.value in "(%"
    }
    texts = [token.value for token in tokens if token.kind == "text"]
    return Source(names, calls, commands, texts, _kind(tokens) == "do" or ("word", "execute") in tokens)


def _kind(tokens: list[Token]) -> str:
    return next((token.value for token in tokens if token != ("sign", "(")), "")


def _tokens(text: str) -> Iterator[Token]:
    position = 0
    while match := _TOKEN.search(text, position):
        kind, position = match.lastgroup or "", match.end()
        if match[0] == "/*":
            position = _end_of_comment(text, position)
        elif kind == "word":
            yield Token(kind, match[kind].lower())
        elif kind == "quoted":
            yield Token(kind, match[kind].replace('""', '"'))
        elif kind == "sign":
            yield Token(kind, match[kind])
        elif kind != "comment":
            yield Token("text", match[kind] if kind == "body" else match[kind].replace("''", "'"))


def _end_of_comment(text: str, position: int) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, position):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(text)
