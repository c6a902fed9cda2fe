"""What a command's redirects write, and what they do to its input and output."""

import re
from collections.abc import Callable
from dataclasses import replace

from tree_sitter import Node

from rollback_ledger.connectors.workspace.commands.calls import Call
from rollback_ledger.connectors.workspace.commands.state import State
from rollback_ledger.connectors.workspace.commands.syntax import is_quoted_heredoc, text_of, unparsable
from rollback_ledger.connectors.workspace.commands.texts import Lines
from rollback_ledger.connectors.workspace.commands.words import Words


def redirect(nodes: list[Node], words: Words, call: Call, run: Callable[[Node, State], Lines]) -> tuple[Lines, bool]:
    """Returns the command's input, and whether its output is still what it prints."""
    given = call.given
    for node in nodes:
        operator = next(child.type for child in node.children if not child.is_named)
        targets = node.children_by_field_name("destination")[:1]
        if operator.startswith("<"):
            given = None
        if node.type == "herestring_redirect":
            if sum(child.type != "file_descriptor" for child in node.named_children) > 1:
                raise unparsable()
            words.look_through(node)
        elif node.type == "heredoc_redirect":
            for body in (child for child in node.children if child.type == "heredoc_body"):
                if not is_quoted_heredoc(node):
                    words.look_through(body)
        elif operator.endswith("-") and targets:
            raise unparsable()
        elif node.children[0].type == "<" and targets[0].type == "process_substitution":
            given = run(targets[0], words.state)
        else:
            for path in words.fields(targets):
                _open(replace(call, name=operator), path)
    return given, all(re.fullmatch(r"2> ?/dev/null", text_of(node)) for node in nodes)


def _open(call: Call, path: str) -> None:
    operator = call.name
    if path.startswith(("/dev/tcp/", "/dev/udp/")):
        call.goes_beyond("opens a network connection")
    elif ">" in operator and not (operator == ">&" and re.fullmatch(r"\d+-?|-", path)):
        call.fills(path)
