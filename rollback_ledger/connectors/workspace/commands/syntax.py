"""Parses a script with tree-sitter, and refuses the trees in which it is known to read bash wrongly."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from rollback_ledger.connectors.workspace.commands.findings import Doubt

MAX_SCRIPT_BYTES = 1 << 20

_BASH = Language(tree_sitter_bash.language())
_SPACE = re.compile(rb"(?!(\\\n)+\Z)([ \t\n]|\\\n)*")
_SPACE_IN_A_LINE = re.compile(rb"(?!(\\\n)+\Z)([ \t]|\\\n)*")
_END_OF_A_LINE = re.compile(rb"[ \t]*\n|[ \t]+#")
_MOST_REPAIRS, _LONGEST_TO_REPAIR = 30, 50_000
_ONE_LINE = ("command", "declaration_command", "unset_command", "file_redirect", "redirected_statement", "test_command")
_HOLDS_TEXT = ("string", "heredoc_body", "heredoc_redirect", "expansion")
_INERT = ("raw_string", "ansi_c_string", "comment")
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_ACTS = re.compile(rb"`|\$\(|\$\[|\$\{\w+:?=")


class Link(NamedTuple):
    """A statement within a chain such as `a && b | c > file`."""

    operator: str
    """The one before it."""
    node: Node | None
    redirects: list[Node]


def parse(script: str) -> Node:
    source = os.fsencode(script) + b"\n"
    if len(source) > MAX_SCRIPT_BYTES:
        raise Doubt("is over 1 MiB long, which is too long to be judged")
    root = Parser(_BASH).parse(source).root_node
    # After a pipeline of three commands, the tree can take the next line for more arguments.
    for _ in range(_MOST_REPAIRS if len(source) < _LONGEST_TO_REPAIR else 0):
        if (end := min(_missed_ends(root, source), default=None)) is None:
            break
        source = source[:end] + b";" + source[end:]
        root = Parser(_BASH).parse(source).root_node
    is_whole = not source[: root.start_byte].strip(b" \t\n")
    if root.has_error or not is_whole or not all(_is_sound(node, source) for node in descendants(root)):
        raise unparsable()
    return root


def unparsable() -> Doubt:
    return Doubt("cannot be parsed for certain")


def text_of(node: Node) -> str:
    return os.fsdecode(node.text or b"")


def descendants(top: Node) -> Iterator[Node]:
    pending = [top]
    while pending:
        yield (node := pending.pop())
        pending += node.children


def chain_of(statement: Node) -> list[Link]:
    """Flat, because the tree hangs a redirect on a whole chain, and the rest of a chain on a here-document."""
    links: list[Link] = []
    operator, pending = "", [statement]
    while pending:
        node = pending.pop()
        if node.type in ("list", "pipeline", "redirected_statement"):
            pending += reversed(node.children)
        elif node.type in ("&&", "||", "|", "|&"):
            operator = node.type
        elif node.type.endswith("_redirect"):
            if operator or not links:
                links.append(Link(operator, None, []))
                operator = ""
            links[-1].redirects.append(node)
            pending += reversed(_after_a_heredoc(node))
        elif node.type != "comment":
            if links and not operator:
                raise unparsable()
            links.append(Link(operator, node, []))
            operator = ""
    return links


def stray_arguments(redirect: Node) -> list[Node]:
    """Words after a redirect are the command's, though the tree gives them to the redirect."""
    return [*redirect.children_by_field_name("destination")[1:], *redirect.children_by_field_name("argument")]


def is_quoted_heredoc(redirect: Node) -> bool:
    return any(
        child.type == "heredoc_start" and re.search(r"""['"\\]""", text_of(child)) for child in redirect.children
    )


def _after_a_heredoc(redirect: Node) -> list[Node]:
    fields = (redirect.field_name_for_child(index) for index in range(redirect.child_count))
    return [
        child
        for child, field in zip(redirect.children, fields, strict=True)
        if redirect.type == "heredoc_redirect"
        and (field in ("redirect", "operator", "right") or child.type == "pipeline")
    ]


def _missed_ends(root: Node, source: bytes) -> Iterator[int]:
    for node in (node for node in descendants(root) if node.type in ("command", "file_redirect")):
        for one, other in pairwise(child for child in node.children if child.type != "comment"):
            if _END_OF_A_LINE.match(source, one.end_byte, other.start_byte):
                yield one.end_byte


def _is_sound(node: Node, source: bytes) -> bool:
    if node.type == "heredoc_redirect":
        return _is_a_sound_heredoc(node, source)
    if node.type in _HOLDS_TEXT or node.type in _INERT or node.type.startswith("heredoc_"):
        return True
    text = source[node.start_byte : node.end_byte] if not node.children or node.type == "command_substitution" else b""
    if not node.children:
        is_split = node.type == "word" and b"\n" in _ESCAPE.sub(b"", text)
        return not node.is_named or not (is_split or _ACTS.search(_ESCAPE.sub(b"", text)))
    if text.startswith(b"`") and b"\\" in text:
        return False
    space = _SPACE_IN_A_LINE if node.type in _ONE_LINE else _SPACE
    for one, other in pairwise(node.children):
        if not space.fullmatch(source, one.end_byte, other.start_byte):
            return False
        is_glued = one.end_byte == other.start_byte and not other.type.endswith("_redirect")
        if is_glued and node.type == "command":
            return False
    return node.type != "program" or bool(_SPACE.fullmatch(source, node.children[-1].end_byte))


def _is_a_sound_heredoc(redirect: Node, source: bytes) -> bool:
    """It ends at the line where bash ends it, and the tree has all that it would run."""
    parts = {child.type: child for child in redirect.children}
    if not {"heredoc_start", "heredoc_body", "heredoc_end"} <= parts.keys():
        return False
    start, body, end = parts["heredoc_start"], parts["heredoc_body"], parts["heredoc_end"]
    delimiter = re.sub(rb"""['"\\]""", b"", source[start.start_byte : start.end_byte])
    indent = rb"\t*" if "<<-" in parts else b""
    last_line = re.compile(rb"\n" + indent + re.escape(delimiter) + rb"(?=[\n)])").search(source, start.end_byte)
    if last_line is None or last_line.end() != end.end_byte:
        return False
    if is_quoted_heredoc(redirect):
        return True
    position, unparsed = source.index(b"\n", start.end_byte), []
    for child in (child for child in body.children if child.type != "heredoc_content"):
        unparsed.append(source[position : child.start_byte])
        position = child.end_byte
    return not any(_ACTS.search(_ESCAPE.sub(b"", part)) for part in (*unparsed, source[position : end.start_byte]))
