"""One invocation of a graph, on its thread if it has one."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from typing import Any, NamedTuple
from uuid import uuid4

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.errors import GraphBubbleUp, ParentCommand

from rollback_ledger.integrations.langchain.history import History
from rollback_ledger.integrations.langchain.marks import marking_checkpoints, marks_in
from rollback_ledger.integrations.langchain.server_tools import recording_server_tools
from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.invocation import CURRENT_INVOCATION, Invocation
from rollback_ledger.tools.parts import part_after
from rollback_producers.waiting import Waits
from rollback_schemas.questions import ReportOf
from rollback_schemas.vocabulary import RunStatus

_STAMP = "rollback_ledger_conversation"


class Thread(NamedTuple):
    id: Any
    key: str
    """For its conversation, and for its paused run."""
    is_saved: bool
    history: History | None
    replays: bool
    """It is to go on, with no new input, from a checkpoint that the caller named."""


class GraphInvocation(Invocation):
    def __init__(self, ledger: Ledger, thread: Thread | None, **options: Any) -> None:
        key = thread and thread.key
        super().__init__(ledger, key=key, conversation=key or f"langgraph {uuid4().hex}", **options)
        self._thread: Thread | None = thread
        outer = CURRENT_INVOCATION.get()
        if thread and isinstance(outer, GraphInvocation) and outer._thread and outer._thread.id == thread.id:
            self.conversation = outer.conversation

    def stamp(self, answer: object) -> None:
        """With no thread, the messages that the caller hands back are all that ties one invocation to the next."""
        if self._thread is None and isinstance(answer, ToolMessage):
            answer.response_metadata[_STAMP] = self.conversation.key

    def follow(self, messages: Iterable[BaseMessage]) -> None:
        self.conversation.include(message.response_metadata.get(_STAMP) for message in messages)

    @contextmanager
    def as_current(self) -> Iterator[None]:
        with super().as_current(), recording_server_tools(), ExitStack() as stack:
            if self._thread is not None and self._thread.is_saved:
                stack.enter_context(marking_checkpoints(self.run))
            yield

    async def begin(self, waits: Waits) -> None:
        if self._thread and self._thread.history and self._thread.history.has_branches:
            turn_stands = await self._compare_with(self._thread.history, waits)
            if self._thread.replays and turn_stands and not self.conversation.left_behind:
                self._resuming = False
        await super().begin(waits)

    async def end(self, error: BaseException | None, waits: Waits) -> None:
        # In a graph that is a node of another, control flow arrives as exceptions.
        if isinstance(error, GraphBubbleUp):
            if not isinstance(error, ParentCommand):
                self.pause()
            error = None
        elif isinstance(error, GeneratorExit) and self._pausing:
            error = None  # The stream's reader stopped at the interrupt.
        await super().end(error, waits)

    async def _compare_with(self, history: History, waits: Waits) -> bool:
        """Note the runs that it has left behind. Returns whether no run of its latest turn has failed."""
        turn_stands = True
        for run in await self.conversation.runs(waits):
            report = await self._runtime.log.ask(ReportOf(run.run_id), waits)
            marks = marks_in(report)
            for (checkpoint, mark), until in zip_longest(marks, [mark for _, mark in marks[1:]]):
                if history.shows(checkpoint):
                    turn_stands &= report.failure is None or checkpoint < history.last_input
                elif part_after(report, mark, until).status is not RunStatus.ROLLED_BACK:
                    self.conversation.left_behind.add(run.run_id)
        return turn_stands
