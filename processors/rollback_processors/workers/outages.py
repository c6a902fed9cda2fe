"""What one worker has seen of each action's health, and the undos that it holds back for that (rule 7)."""

import logging
import threading
from collections.abc import Sequence

from rollback_processors.core.outage import Outage
from rollback_processors.workers.job import Answer, Job
from rollback_producers.clock import Clock
from rollback_schemas.commands import Command
from rollback_schemas.events import UndoReported
from rollback_schemas.limits import clip, step_id
from rollback_schemas.questions import Need
from rollback_schemas.records import replace
from rollback_schemas.vocabulary import CommandKind, Purpose, UndoOutcome

logger = logging.getLogger("rollback_ledger")

# Apart, since a system often answers reads while it refuses writes.
_READS, _UNDOS = "reads", "undos"


class Outages:
    def __init__(self, clock: Clock) -> None:
        self.has_ended = False
        """One has, and its undos are yet to be resumed."""
        self._clock = clock
        self._lock = threading.Lock()
        self._outages: dict[tuple[str, str], Outage] = {}

    def holding(self, command: Command) -> str | None:
        """Why the command must wait. One that need not, during an outage, is its trial."""
        if (
            not self._outages
            or command.purpose != Purpose.ROLLBACK
            or command.kind == CommandKind.LOOK
            or command.final
        ):
            return None
        with self._lock:
            now = self._clock.monotonic()
            outages = self._on(command.action, with_undos=command.kind == CommandKind.UNDO)
            for (action, calls), outage in outages.items():
                if outage.holds(now):
                    return clip(f"The {calls} of {action} are failing, so it is held until one works. {outage.error}")
            self._outages.update({key: outage.after_trial_began(now) for key, outage in outages.items()})
        return None

    def note(self, job: Job, answer: Answer) -> Answer:
        """Learn from a job's answer, and mark that if it failed through no fault of its step."""
        if job.command.purpose != Purpose.ROLLBACK:
            return answer
        in_outage = False
        if job.handlers.has_read:
            error = job.handlers.first_read_error
            in_outage = self._note(job, _READS, None if error is None else (error.detail or "", error.retry_after))
        if not isinstance(answer, UndoReported):
            return answer
        if job.handlers.has_called_undo and job.covered_by is None:
            failed = answer.outcome in (UndoOutcome.RAISED, UndoOutcome.TIMED_OUT)
            in_outage = self._note(job, _UNDOS, (answer.error or "", answer.retry_after) if failed else None)
        return replace(answer, in_outage=True) if in_outage else answer

    def to_resume(self, held: Sequence[Need]) -> Sequence[Need]:
        """Of one action's commands of one kind: all if it works, and otherwise one for each trial."""
        with self._lock:
            outages = list(self._on(held[0].action, with_undos=held[0].kind == CommandKind.UNDO).values())
        if not outages:
            return held
        if any(outage.holds(self._clock.monotonic()) for outage in outages):
            return ()
        # A step may fail for a reason of its own, so each trial is another's.
        untried = [need for need in held if step_id(need.run_id, need.number) not in outages[-1].failed_steps] or held
        return [untried[outages[-1].trials % len(untried)]]

    def _on(self, action: str, *, with_undos: bool) -> dict[tuple[str, str], Outage]:
        keys = [(action, _READS), (action, _UNDOS)] if with_undos else [(action, _READS)]
        return {key: outage for key in keys if (outage := self._outages.get(key)) is not None and outage.is_on}

    def _note(self, job: Job, calls: str, failure: tuple[str, float | None] | None) -> bool:
        key = (job.command.action, calls)
        if failure is None and key not in self._outages:
            return False
        with self._lock:
            before = self._outages.pop(key, Outage())
            if failure is None:
                after = before.after_success(job.began_at)
            else:
                after = before.after_failure(job.command.step_id, *failure, self._clock.monotonic())
            if after.failed_steps:
                self._outages[key] = after
        if after.is_on and not before.is_on:
            logger.warning("The %s of %r are failing, so its rollbacks are held. Last: %r", calls, key[0], after.error)
        elif before.is_on and not after.is_on:
            logger.warning("The %s of %r are no longer held, so its rollbacks go on.", calls, key[0])
            self.has_ended = True
        return after.is_on and failure is not None
