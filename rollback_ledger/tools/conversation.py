"""A model's conversation, whose runs any process can find by the keys that their steps were recorded with."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rollback_ledger.tools.calls import fit_name
from rollback_ledger.tools.notices import UNREADABLE, News, has_undone
from rollback_ledger.tools.summary import family_of
from rollback_producers.contexts import holding
from rollback_producers.session import Session
from rollback_producers.step import CONVERSATION
from rollback_producers.waiting import Waits
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.questions import CONVERSATIONS_PER_QUESTION, ConversationRun, PastOf, ReportOf, RunsOfConversation
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import WHOLE_RUN, RunStatus

logger = logging.getLogger("rollback_ledger")

_RUNS_TOLD = 8
_RUNS_READ = 40
_LATER_RUNS_READ = 8
_UNSETTLED = (RunStatus.NEEDS_HUMAN, RunStatus.ROLLING_BACK)
_SHARED_CAUSE = "Not shown, since the run served other conversations too."


def checked_conversation(conversation: str | None) -> str | None:
    if conversation is not None and (not isinstance(conversation, str) or not conversation):
        raise InvalidInput("`conversation` must be text that only this conversation has, such as its id.")
    return conversation


class Conversation:
    """As one invocation sees it. Nothing is kept between notices, since any verdict can change."""

    def __init__(self, session: Session, key: str | None) -> None:
        self.key = key and fit_name(key)
        self.left_behind: set[str] = set()
        """The ids of runs with changes that stand, though the history has gone back past them."""
        self._session = session
        self._keys: dict[str, None] = {}
        # A step has one key. A sub-agent's go under its caller's, whose model has to learn of them.
        self._callers_key = CONVERSATION.get()

    def include(self, keys: Iterable[str | None]) -> None:
        """Other keys under which its history was recorded."""
        self._keys.update((fit_name(key), None) for key in keys if key)

    @contextmanager
    def recording(self, key_of_call: str | None = None) -> Iterator[None]:
        """`key_of_call` serves where the conversation has no key of its own."""
        key = self._callers_key or self.key or CONVERSATION.get() or key_of_call
        if key is not None and key == key_of_call:
            self.include([key])
        with holding(CONVERSATION, key):
            yield

    async def notice(self, waits: Waits) -> str | None:
        try:
            return (await self.news(waits)).text
        except LedgerError as error:
            # An agent that only reads goes on working while the ledger is down.
            logger.warning("Could not find out what was rolled back in a conversation. %s", error)
            return UNREADABLE

    async def news(self, waits: Waits) -> News:
        runs = await self.runs(waits)
        wanted = [run for run in reversed(runs) if run.has_undone or run.run_id in self.left_behind]
        wanted.sort(key=lambda run: run.status not in _UNSETTLED)
        told: dict[str, Report] = {}
        read = 0
        while read < min(len(wanted), _RUNS_READ) and len(told) < _RUNS_TOLD:
            report = await self.own_part(await self.report(wanted[read].run_id, waits), waits)
            read += 1
            if has_undone(report) or report.run_id in self.left_behind:
                told[report.run_id] = report
        within_others = {one.run_id for report in told.values() for one in family_of(report) if one is not report}
        news, later = News(left_out=len(wanted) - read), []
        for run in (run for run in runs if run.run_id not in within_others):
            if run.run_id in told:
                (news.undone if has_undone(told[run.run_id]) else news.left_behind).append(told[run.run_id])
            elif news.undone and not run.has_undone:
                later.append(run.run_id)
        for run_id in later[-_LATER_RUNS_READ:]:
            news.later.append(await self.own_part(await self.report(run_id, waits), waits))
        return news

    async def runs(self, waits: Waits) -> list[ConversationRun]:
        """Oldest first."""
        keys = self._all_keys()[-CONVERSATIONS_PER_QUESTION:]
        return await self._session.log.ask(RunsOfConversation(self._session.app, keys), waits) if keys else []

    async def own_part(self, report: Report, waits: Waits) -> Report:
        """One run can serve several conversations, and none may read another's calls."""
        keys = await self.keys_of_steps(report.run_id, waits)
        own = {*self._all_keys(), self._callers_key or self.key}
        if set(keys.values()) <= {None, *own}:
            return report
        own.discard(None)
        shown = {
            "steps": [step for step in report.steps if step.number == WHOLE_RUN or keys.get(step.number) in own],
            "children": [child.model_copy(update={"report": None}) for child in report.children],
            "failure": report.failure and _SHARED_CAUSE,
        }
        return report.model_copy(update=shown)

    async def keys_of_steps(self, run_id: str, waits: Waits) -> dict[int, str | None]:
        past = await self._session.log.ask(PastOf(run_id), waits)
        return {step.intent.step: step.intent.conversation for step in past.steps}

    async def report(self, run_id: str, waits: Waits) -> Report:
        return await self._session.log.ask(ReportOf(run_id), waits)

    def _all_keys(self) -> list[str]:
        return [*self._keys, *filter(None, [self.key])]
