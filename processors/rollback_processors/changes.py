"""What one folded event changed, and the messages that follow from it."""

from collections.abc import Iterator

from msgspec import Struct

from rollback_processors.core import RunState, StepState
from rollback_processors.views import case_of, command_of
from rollback_schemas import events
from rollback_schemas.cases import CaseUpdate
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.vocabulary import Obstacle

_CASE_CHANGES: dict[type, str] = {
    events.Verdict: "opened",
    events.CaseClaimed: "claimed",
    events.CaseReleased: "released",
    events.CaseCommented: "commented",
    events.CaseOverdue: "overdue",
}


class Change(Struct, frozen=True, gc=False):
    position: int
    """The event's place in the local `events` table."""
    event: Event
    before: RunState
    after: RunState
    arrived_at: float = 0.0

    def steps(self) -> Iterator[tuple[StepState | None, StepState]]:
        """Each step that the event touched, before and after."""
        for number in self.after.touched:
            yield self.before.steps.get(number), self.after.steps[number]

    @property
    def may_issue_commands(self) -> bool:
        data = self.event.data
        passes_one_on = type(data) is events.Confirmation and data.obstacle == Obstacle.NO_COPY
        return type(data) is events.CommandIssued or passes_one_on or self.before.importing

    def commands(self) -> Iterator[Command]:
        """Commands to send: new ones, those that a poller has passed on, and after an import the open ones."""
        if self.after.importing:
            return
        for before, step in self.steps():
            command = step.command
            if command is None or command.worker is not None:
                continue
            earlier = None if before is None or self.before.importing else before.command
            if earlier is None or (earlier.id, earlier.kind) != (command.id, command.kind):
                yield command_of(self.after, step, command)

    def changed_cases(self) -> Iterator[tuple[str, StepState]]:
        """Changes for the compensation queue. Of imported history, only the cases that are still open appear."""
        if self.after.importing:
            return
        for before, step in self.steps():
            case = step.case
            if case is None:
                continue
            earlier = before.case if before else None
            if self.before.importing:
                if case.outcome is None:
                    yield "opened", step
            elif earlier is None or earlier.revision != case.revision:
                closed_now = case.outcome is not None and (earlier is None or earlier.outcome is None)
                opened_now = case.outcome is None and (earlier is None or earlier.outcome is not None)
                change = "opened" if opened_now else _CASE_CHANGES.get(type(self.event.data), "updated")
                yield "closed" if closed_now else change, step

    def case_updates(self) -> Iterator[CaseUpdate]:
        for change, step in self.changed_cases():
            if step.case is not None:
                yield CaseUpdate(change=change, case=case_of(self.after, step, step.case))
