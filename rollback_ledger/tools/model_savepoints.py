"""The two tools with which a model sets a savepoint and goes back to it. Neither is a step."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from rollback_ledger.tools.calls import off_the_loop
from rollback_ledger.tools.conversation import Conversation
from rollback_ledger.tools.summary import one_line, summary_for_model
from rollback_producers.errors import LedgerUnavailable, NotRolledBack, RunLost
from rollback_producers.run import REWIND_SECONDS, Run
from rollback_producers.session import Session
from rollback_producers.waiting import Waits, complete
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.questions import ReportOf
from rollback_schemas.reports import Report

SAVEPOINT, REWIND = "rollback_ledger_savepoint", "rollback_ledger_rewind"
DESCRIPTIONS = {
    SAVEPOINT: (
        "Names the present state, so that the changes which you make after it can be undone with "
        f"{REWIND}. Call it before a plan that you may want to back out of, as the first call of its turn. "
        "Each savepoint needs a new name, and lasts until this task ends."
    ),
    REWIND: (
        "Undoes the changes made since the savepoint with this name, where that is possible, and says what was "
        "undone and what was not. The task goes on. Call it alone, with no other call in the same turn."
    ),
}

_PREFIX = "model:"
"""Keeps the model from going back to the program's savepoints, past steps that the program counts on."""
_LONGEST_NAME = 100
_NAMES_LISTED = 10
_NOT_FIRST = (
    "No savepoint was set: the calls before it in this turn run at the same time, so its place would be unknown. "
    "Call it again, as the first call of a turn."
)
_NOT_ALONE = "Nothing was undone: the other calls of this turn run at the same time. Call it again, alone."


class Answer(NamedTuple):
    text: str
    is_error: bool = False
    part: Report | None = None
    """The report that the text tells of."""


Calls = Sequence[tuple[str, Any]]
"""The tools and arguments of one turn, in the model's order."""
Answers = dict[tuple[str, str], Answer]
"""By the tool and the savepoint's name."""


class ModelSavepoints:
    """Those of one run."""

    def __init__(self, run: Run, session: Session) -> None:
        self._run = run
        self._session = session
        self._lock = threading.Lock()
        self._turns: dict[object, Answers] = {}

    async def call(
        self, tool: str, name: object, conversation: Conversation, waits: Waits, seconds: float = REWIND_SECONDS
    ) -> Answer:
        return await (self._set(name, waits) if tool == SAVEPOINT else self._rewind(name, conversation, waits, seconds))

    async def _set(self, name: object, waits: Waits) -> Answer:
        try:
            if self._run.parts.has_savepoint(full_name := _full_name(name)):
                return Answer(f"No savepoint was set: the name {name!r} has been used. Choose another.", is_error=True)
            await self._run.parts.savepoint(full_name, waits)
        except LedgerError as error:
            return Answer(one_line(str(error)), is_error=True)
        return Answer(f"The savepoint {name!r} is set.")

    async def _rewind(self, name: object, conversation: Conversation, waits: Waits, seconds: float) -> Answer:
        try:
            if not self._run.parts.has_savepoint(full_name := _full_name(name)):
                return Answer(await self._unknown(name, waits), is_error=True)
            try:
                report = await self._run.parts.rollback_to(full_name, seconds, waits, cause="The model asked for it.")
            except NotRolledBack as failure:
                summary = await _summary(failure.report, conversation, waits)
                return Answer(
                    f"NOT everything since the savepoint {name!r} was undone.\n{summary}", True, failure.report
                )
            return Answer(await _summary(report, conversation, waits), part=report)
        except (RunLost, LedgerUnavailable) as error:
            return Answer(one_line(f"It is not known what has been undone. {error}"), is_error=True)
        except LedgerError as error:
            return Answer(one_line(f"Nothing was undone. {error}"), is_error=True)

    async def open_turn(self, turn: object, calls: Calls, waits: Waits) -> Answers:
        """For frameworks that run a turn's calls at once. Await it before each of them, or once before all.

        It sets the savepoints that come first, and turns down the calls whose place among the others is unknown.
        """
        if len(calls) < 2 or not any(tool in DESCRIPTIONS for tool, _ in calls):
            return {}
        return await off_the_loop(lambda: self._open_turn_once(turn, calls), waits)

    def _open_turn_once(self, turn: object, calls: Calls) -> Answers:
        with self._lock:
            if turn not in self._turns:
                self._turns[turn] = complete(self._answers(calls))
            return self._turns[turn]

    async def _answers(self, calls: Calls) -> Answers:
        answers: Answers = {}
        is_first = True
        for tool, args in calls:
            is_first = is_first and tool == SAVEPOINT
            if tool not in DESCRIPTIONS or (key := key_of(tool, args)) in answers:
                continue
            if is_first:
                answers[key] = await self._set(_name_in(args), self._session.blocking)
            else:
                answers[key] = Answer(_NOT_FIRST if tool == SAVEPOINT else _NOT_ALONE, is_error=True)
        return answers

    async def _unknown(self, name: object, waits: Waits) -> str:
        run = self._run
        savepoints = (await self._session.log.ask(ReportOf(run.id), waits)).savepoints if run.is_recorded else []
        names = [one.name.removeprefix(_PREFIX) for one in savepoints if one.usable and one.name.startswith(_PREFIX)]
        known = ", ".join(map(repr, names[-_NAMES_LISTED:])) or "none"
        return f"Nothing was undone: this task has no savepoint {name!r}. Its savepoints are: {known}."


def _name_in(args: Any) -> object:
    return args.get("name") if isinstance(args, dict) else None


def key_of(tool: str, args: Any) -> tuple[str, str]:
    return tool, str(_name_in(args))


def _full_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > _LONGEST_NAME or not name.isprintable():
        raise InvalidInput(f"A savepoint's `name` must be one line of text, of at most {_LONGEST_NAME} characters.")
    return _PREFIX + name.strip().removeprefix(_PREFIX)


async def _summary(part: Report, conversation: Conversation, waits: Waits) -> str:
    return summary_for_model(await conversation.own_part(part, waits))
