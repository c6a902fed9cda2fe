"""Undoes all that a thread has done since one of its checkpoints."""

from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from rollback_ledger.integrations.langchain.history import History
from rollback_ledger.integrations.langchain.marks import marks_in
from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.calls import fit_name
from rollback_ledger.tools.conversation import Conversation
from rollback_ledger.tools.parts import part_after
from rollback_ledger.tools.summary import family_of
from rollback_producers.errors import NotRolledBack, Refusal
from rollback_producers.run import CURRENT_RUN, Run
from rollback_producers.waiting import complete
from rollback_schemas.questions import RUNS_PER_CONVERSATION, PausedRuns
from rollback_schemas.reports import Report, SavepointReport
from rollback_schemas.vocabulary import GONE, WHOLE_RUN, RunStatus


class _Part(NamedTuple):
    run: Report
    since: SavepointReport
    to: str | None
    """The first savepoint from there on that no rewind has passed."""


class GoingBack:
    """It blocks. `key` is both the thread's conversation and what its runs are paused with."""

    def __init__(self, ledger: Ledger, key: str, pause_for: float, seconds: float) -> None:
        self._ledger = ledger
        self._runtime = ledger._runtime
        self._waits = self._runtime.session.blocking
        self._key = fit_name(key)
        self._conversation = Conversation(self._runtime.session, key)
        self._pause_for = pause_for
        self._give_up_at = monotonic() + seconds

    def to(self, history: History) -> list[Report]:
        checkpoint, time = history.start, history.time
        runs = [self._ledger.report(run.run_id) for run in reversed(complete(self._conversation.runs(self._waits)))]
        if len(runs) == RUNS_PER_CONVERSATION and runs[-1].started_at > time:
            raise Refusal(
                f"Nothing was undone: more than {RUNS_PER_CONVERSATION:,} runs may have followed that checkpoint."
            )
        parts = [part for run in runs if (part := self._part_of(run, checkpoint)) is not None]
        reports: list[Report] = []
        for part in parts:
            reports.append(self._undo(part, f"Its thread went back to checkpoint {checkpoint}."))
            if reports[-1].status is RunStatus.ROLLING_BACK:
                break  # Older steps have to wait for newer ones.
        troubled = [report for report in reports if report.status is not RunStatus.ROLLED_BACK]
        covered = {one.run_id for run in runs for one in family_of(run) if one is not run or marks_in(run)}
        independent = [run for run in runs if run.run_id not in covered and run.started_at > time]
        troubled += [run for run in independent if any(step.status not in GONE for step in run.steps)]
        if troubled:
            raise _not_rolled_back(troubled, [part.run for part in parts[len(reports) :]])
        return reports

    def _part_of(self, run: Report, checkpoint: str) -> _Part | None:
        """Raises before anything has been undone, if the part cannot be."""
        marks = [mark for its_checkpoint, mark in marks_in(run) if its_checkpoint >= checkpoint]
        if not marks:
            return None
        after = part_after(run, marks[0])
        if run.failure is not None or after.status is RunStatus.ROLLED_BACK:
            return _Part(run, marks[0], None)
        keys = complete(self._conversation.keys_of_steps(run.run_id, self._waits))
        standing = (step.number for step in after.steps if step.number != WHOLE_RUN and step.status not in GONE)
        if others := [number for number in standing if keys.get(number) != self._key]:
            raise Refusal(
                f"Nothing was undone: step {others[0]} of run {run.run_id!r} came after that checkpoint, and is not "
                f"this thread's. To undo it too, first roll that run back to the savepoint {marks[0].name!r}."
            )
        if run.status in (RunStatus.RUNNING, RunStatus.PAUSED) and not self._may_take_up(run):
            raise Refusal(
                f"Nothing was undone: run {run.run_id!r} of this thread is {run.status} elsewhere. "
                "Wait for its end, or roll it back."
            )
        return _Part(run, marks[0], next((mark.name for mark in marks if mark.usable), None))

    def _may_take_up(self, run: Report) -> bool:
        if run.status is RunStatus.PAUSED:
            return run.run_id in self._runtime.client.ask(PausedRuns(run.app, self._key))
        return (current := CURRENT_RUN.get()) is not None and current.id == run.run_id

    def _undo(self, part: _Part, cause: str) -> Report:
        run_id, client = part.run.run_id, self._runtime.client
        if part.to is None:
            if part.run.status not in (RunStatus.RUNNING, RunStatus.PAUSED):
                with suppress(TimeoutError):
                    client.wait(run_id, self._seconds_left)
        elif part.run.status is RunStatus.PAUSED:
            with self._ledger.resume(run_id) as run:
                self._rewind(run, part.to, cause)
                complete(run.pause_with(self._pause_for, self._waits, self._key))
        elif part.run.status is RunStatus.RUNNING and (current := CURRENT_RUN.get()) is not None:
            self._rewind(current, part.to, cause)
        else:
            rewind = client.rewind(run_id, part.to, reason=cause)
            self._runtime.follow_rollback(run_id)
            client.part(run_id, rewind, self._seconds_left)
        # The whole record has the last word, since an earlier rewind may have left something there.
        return part_after(self._ledger.report(run_id), part.since)

    def _rewind(self, run: Run, to: str, cause: str) -> None:
        with suppress(NotRolledBack):
            complete(run.parts.rollback_to(to, self._seconds_left, self._waits, cause))

    @property
    def _seconds_left(self) -> float:
        return max(0.0, self._give_up_at - monotonic())


def _not_rolled_back(troubled: list[Report], not_begun: list[Report]) -> NotRolledBack:
    first, *others = troubled
    left = [f"what run {one.run_id} did after the checkpoint, or some of it." for one in (*others, *not_begun)]
    if first.part is None:
        left.insert(0, f"all of run {first.run_id}, which is independent of the thread's own runs.")
    return NotRolledBack(first.model_copy(update={"unplaced": left}))
