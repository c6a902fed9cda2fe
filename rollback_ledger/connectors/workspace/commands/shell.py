"""Follows a script's control flow, to know the folder and the variables that each of its commands may have."""

from collections.abc import Callable
from itertools import groupby

from tree_sitter import Node

from rollback_ledger.connectors.workspace.commands import programs
from rollback_ledger.connectors.workspace.commands.builtins import BUILTINS
from rollback_ledger.connectors.workspace.commands.calls import Call
from rollback_ledger.connectors.workspace.commands.findings import Doubt, Findings
from rollback_ledger.connectors.workspace.commands.redirects import redirect
from rollback_ledger.connectors.workspace.commands.state import Outcome, State, merged
from rollback_ledger.connectors.workspace.commands.syntax import (
    Link,
    chain_of,
    parse,
    stray_arguments,
    text_of,
    unparsable,
)
from rollback_ledger.connectors.workspace.commands.texts import UNKNOWN, Lines, certain, shown
from rollback_ledger.connectors.workspace.commands.words import Words

_SAME_SHELL = ("command", "builtin", "time")
_NEVER = Outcome(None, None)


class Shell:
    def __init__(self, found: Findings, *, is_vouched_for: bool = False) -> None:
        self._found, self._is_vouched_for = found, is_vouched_for
        self._jumps: list[State] = []
        """The states at each `break` and `continue`."""

    def run_script(self, script: str, state: State) -> None:
        self._sequence(parse(script).children, state, None)

    def _sequence(self, nodes: list[Node], state: State | None, given: Lines = None) -> Outcome:
        outcome = Outcome(state, None)
        statements = [node for node in nodes if node.is_named and node.type != "comment"]
        for node in statements:
            before = outcome.either
            outcome = self._chain(chain_of(node), before, given if len(statements) == 1 else None)
            if node.next_sibling is not None and node.next_sibling.type == "&":
                outcome = Outcome(before, before)
                if not any(text_of(later) == "wait" and later.start_byte > node.start_byte for later in statements):
                    self._found.add("It starts a command in the background, and does not wait for it.")
        return outcome if len(statements) == 1 else outcome._replace(printed=None)

    def _chain(self, links: list[Link], state: State | None, given: Lines) -> Outcome:
        pipelines: list[list[Link]] = []
        for link in links:
            if link.operator.startswith("|") and link.operator != "||":
                pipelines[-1].append(link)
            else:
                pipelines.append([link])
        outcome = self._pipeline(pipelines[0], state, given)
        for pipeline in pipelines[1:]:
            if pipeline[0].operator == "&&":
                then = self._pipeline(pipeline, outcome.succeeded, None)
                outcome = Outcome(then.succeeded, merged(then.failed, outcome.failed))
            else:
                then = self._pipeline(pipeline, outcome.failed, None)
                outcome = Outcome(merged(then.succeeded, outcome.succeeded), then.failed)
        return outcome

    def _pipeline(self, links: list[Link], state: State | None, given: Lines) -> Outcome:
        if state is None:
            return _NEVER
        for link in links:
            ends = [
                self._link(link, state.in_folder(folder), None if link.operator == "|&" else given)
                for folder in sorted(state.folders)
            ]
            given = ends[0].printed if all(end.printed == ends[0].printed for end in ends) else None
        if len(links) > 1:
            return Outcome(state, state, given)
        return Outcome(merged(*(end.succeeded for end in ends)), merged(*(end.failed for end in ends)), given)

    def _link(self, link: Link, state: State, given: Lines) -> Outcome:
        self._found.count_a_command()
        node, words = link.node, self._words(state)
        is_a_command = node is not None and node.type == "command"
        redirects = [*(node.children_by_field_name("redirect") if node and is_a_command else ()), *link.redirects]
        stray = [word for one in redirects for word in stray_arguments(one)]
        if stray and not is_a_command:
            raise unparsable()
        given, is_heard = redirect(redirects, words, self._call(">", [], words, given), self._substitute)
        if node is None:
            return Outcome(state, state)
        outcome = self._command(node, stray, words, given) if is_a_command else self._compound(node, words, given)
        # A redirect that fails keeps the command from running.
        failed = merged(outcome.failed, None if is_heard else state)
        return Outcome(outcome.succeeded, failed, outcome.printed if is_heard else None)

    def _command(self, node: Node, stray: list[Node], words: Words, given: Lines) -> Outcome:
        named = [*node.children_by_field_name("name"), *node.children_by_field_name("argument"), *stray]
        if any(child.type == "subshell" for child in node.children):
            raise unparsable()
        fields = words.fields(named)
        while len(fields) > 1 and fields[0] in _SAME_SHELL and not fields[1].startswith("-"):
            del fields[0]
        state = words.state
        for assignment in (child for child in node.children if child.type == "variable_assignment"):
            if fields[:1] != ["read"] or text_of(assignment) != "IFS=":
                self._assign(assignment, words)
        if not fields:
            return Outcome(words.state, words.state)
        call = self._call(fields[0], fields[1:], words, given)
        if call.name in ("break", "continue"):
            self._jumps.append(state)
        if call.name in BUILTINS and f"BASH_FUNC_{call.name}%%" not in self._found.env:
            return BUILTINS[call.name](call, state)
        return Outcome(state, state, programs.judge(call))

    def _compound(self, node: Node, words: Words, given: Lines) -> Outcome:
        state = words.state
        match node.type:
            case "subshell":
                return Outcome(state, state, self._sequence(node.children, state, given).printed)
            case "compound_statement" if node.children[0].type == "{":
                return self._sequence(node.children, state, given)
            case "negated_command":
                outcome = self._sequence(node.children, state, given)
                return Outcome(outcome.failed, outcome.succeeded)
            case "if_statement":
                return _either_way(self._branches(node, state))
            case "case_statement":
                return _either_way(self._cases(node, words))
            case "for_statement" | "c_style_for_statement" | "while_statement":
                return _either_way(self._loop(node, words, given))
            case "variable_assignment" | "variable_assignments" | "declaration_command" | "unset_command":
                self._declare(node, words)
            case "test_command" if any(symbol in text_of(node) for symbol in "<>") and node.children[0].type == "[":
                raise unparsable()
            case "test_command" | "compound_statement":
                words.look_through(node)
            case "function_definition":
                raise Doubt("defines a function, whose calls are not followed")
            case _:
                raise unparsable()
        return Outcome(words.state, words.state)

    def _branches(self, node: Node, state: State | None) -> State | None:
        clauses = [child for child in node.children if child.type in ("elif_clause", "else_clause")]
        ends = []
        for parts in ([child for child in node.children if child not in clauses], *(one.children for one in clauses)):
            *condition, body = (list(group) for is_then, group in groupby(parts, _is_then) if not is_then)
            test = self._sequence(condition[0] if condition else [], state)
            ends.append(self._sequence(body, test.succeeded).either)
            state = test.failed
        return merged(state, *ends)

    def _cases(self, node: Node, words: Words) -> State | None:
        items = [child for child in node.children if child.type == "case_item"]
        for value in (value for one in (node, *items) for value in one.children_by_field_name("value")):
            words.look_through(value)
        state: State | None = words.state
        for item in items:
            # One item can fall through to the next.
            values = item.children_by_field_name("value")
            state = merged(state, self._sequence([one for one in item.children if one not in values], state).either)
        return state

    def _loop(self, node: Node, words: Words, given: Lines) -> State | None:
        (body,) = node.children_by_field_name("body")
        if node.type == "while_statement":
            condition = node.children[: node.children.index(body)]

            def after_the_test(state: State, line: str) -> State | None:
                test = self._sequence(condition, state, [line])
                self._jumps += filter(None, [test.either])
                return test.succeeded if node.children[0].type == "while" else test.failed

            return self._repeat(body, words.state, given or [UNKNOWN], after_the_test)
        if node.type == "c_style_for_statement":
            for part in (child for child in node.named_children if child != body):
                words.calculate(part)
                words.look_through(part)
            return self._repeat(body, words.state, [""], lambda state, _: state)
        (variable,), values = node.children_by_field_name("variable"), node.children_by_field_name("value")
        fields = words.fields(values) if values else [UNKNOWN]
        return self._repeat(body, words.state, fields, lambda state, value: state.setting(text_of(variable), value))

    def _repeat(
        self, body: Node, state: State, values: list[str], enter: Callable[[State, str], State | None]
    ) -> State:
        """Until another round shows nothing new, since each may undo what the one before relied on."""
        first_jump, is_first = len(self._jumps), True
        while True:
            ends = [self._sequence(body.children, enter(state, certain(value))).either for value in values]
            after = merged(state, *ends, *self._jumps[first_jump:]) or state
            if after == state and not is_first:
                return state
            state, is_first = after, False

    def _declare(self, node: Node, words: Words) -> None:
        for child in [node] if node.type == "variable_assignment" else node.named_children:
            if child.type == "variable_assignment":
                self._assign(child, words)
            elif child.type != "variable_name":
                raise Doubt(f"has `{shown(text_of(node))}`, whose effect cannot be told")
            elif node.type == "unset_command":
                words.state = words.state.setting(text_of(child), UNKNOWN)
        if node.children[0].type in ("readonly", "local"):
            raise Doubt(f"has `{node.children[0].type}`, with which an assignment may fail")

    def _assign(self, node: Node, words: Words) -> None:
        name, operator = node.children[:2]
        value = words.value(node.child_by_field_name("value"))
        words.look_through(name)
        is_plain = name.type == "variable_name" and operator.type == "="
        words.state = words.state.setting(text_of(name).partition("[")[0], value if is_plain else UNKNOWN)

    def _words(self, state: State) -> Words:
        return Words(state, self._found, self._substitute)

    def _substitute(self, node: Node, state: State) -> Lines:
        if node.children[0].type == ">(":
            self._found.add("It starts a command with `>(…)`, which bash does not wait for.")
        return self._sequence(node.children, state).printed

    def _call(self, name: str, arguments: list[str], words: Words, given: Lines) -> Call:
        about = words.folder, words.state.variables, given, self._found
        return Call(name, arguments, *about, programs.judge, _judge_script, self._is_vouched_for)


def _judge_script(call: Call, script: str, arguments: list[str]) -> None:
    """Of `bash -c`. Which of the outer shell's variables it gets is not followed."""
    variables = dict.fromkeys(call.variables, UNKNOWN) | {str(number): one for number, one in enumerate(arguments)}
    Shell(call.found, is_vouched_for=call.is_vouched_for).run_script(script, State(frozenset([call.folder]), variables))


def _either_way(state: State | None) -> Outcome:
    return Outcome(state, state)


def _is_then(node: Node) -> bool:
    return node.type == "then"
