"""Keeps each conversation as an open-ended run, and each of its turns as a savepoint."""

import time
from itertools import count

from rollback_ledger.hooks.journal import Journal, Turn
from rollback_ledger.reaching.client import Client
from rollback_producers.errors import UnknownRun
from rollback_producers.run import Run
from rollback_producers.session import Session
from rollback_producers.waiting import complete
from rollback_schemas.limits import MAX_SECONDS, MAX_STEPS, split_step_id
from rollback_schemas.questions import PastOf, StatusOf
from rollback_schemas.vocabulary import RunStatus

_GOING_ON = (RunStatus.RUNNING, RunStatus.PAUSED)
_NEARLY_FULL = MAX_STEPS - 100
_NO_PROMPT = "(no prompt was seen)"


class Conversations:
    """A conversation goes on in a further run, such as `NAME.2`, if its run is full or has been rolled back whole."""

    def __init__(self, session: Session, client: Client, journal: Journal, labels: dict[str, str]) -> None:
        self._session, self._client, self._journal, self._labels = session, client, journal, labels
        self._held: dict[str, Run] = {}
        self._last_steps: dict[str, int] = {}

    def begin_turn(self, conversation: str, prompt: str) -> Run:
        run = self._latest(conversation) or self._begin(conversation)
        name = next(name for number in count(1) if not run.parts.has_savepoint(name := f"turn {number}"))
        self._journal.add_turn(Turn(conversation, run.id, name, prompt, time.time()))
        run.savepoint(name)
        return run

    def run_for_a_step(self, conversation: str) -> Run:
        run = self._latest(conversation)
        if run is None or not run.parts.has_savepoint("turn 1"):
            return self.begin_turn(conversation, _NO_PROMPT)
        return run

    def note_step(self, step_id: str) -> None:
        run_id, number = split_step_id(step_id)
        self._last_steps[run_id] = number

    def take(self, run_id: str) -> Run:
        """From a pause, or from a helper that has ended. The steps which that one left open are then in doubt."""
        if run_id not in self._held:
            run = Run(self._session, run_id, resumes=True, open_ended=True)
            complete(run.begin(self._session.blocking))
            self._held[run_id] = run
        return self._held[run_id]

    def pause(self, conversation: str) -> None:
        """An open-ended run can stay paused for ever."""
        for run_id in [run_id for run_id in self._held if run_id.partition(".")[0] == conversation]:
            run = self._held.pop(run_id)
            if self._status(run_id) is RunStatus.RUNNING:
                run.pause(MAX_SECONDS)
            else:
                complete(run.end(RuntimeError("The conversation has left this run."), self._session.blocking))

    def held(self) -> set[str]:
        return {run_id.partition(".")[0] for run_id in self._held}

    def rolled_back_run(self, conversation: str) -> str | None:
        """Its latest run, if someone has rolled all of that back."""
        run_ids = self._runs_of(conversation)
        return run_ids[-1] if run_ids and self._status(run_ids[-1]) not in _GOING_ON else None

    def _latest(self, conversation: str) -> Run | None:
        """If it can take more."""
        run_ids = self._runs_of(conversation)
        if not run_ids or self._status(run_id := run_ids[-1]) not in _GOING_ON:
            return None
        if run_id not in self._last_steps:
            self._last_steps[run_id] = len(self._client.ask(PastOf(run_id)).steps)
        return self.take(run_id) if self._last_steps[run_id] < _NEARLY_FULL else None

    def _begin(self, conversation: str) -> Run:
        run_id = _run_id(conversation, len(self._runs_of(conversation)) + 1)
        run = Run(self._session, run_id, labels=self._labels, open_ended=True)
        complete(run.begin(self._session.blocking))
        self._held[run_id], self._last_steps[run_id] = run, 0
        return run

    def _runs_of(self, conversation: str) -> list[str]:
        run_ids: list[str] = []
        while self._status(run_id := _run_id(conversation, len(run_ids) + 1)) is not None:
            run_ids.append(run_id)
        return run_ids

    def _status(self, run_id: str) -> RunStatus | None:
        try:
            return self._client.ask(StatusOf(run_id))
        except UnknownRun:
            return None


def _run_id(conversation: str, number: int) -> str:
    return conversation if number == 1 else f"{conversation}.{number}"
