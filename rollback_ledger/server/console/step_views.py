"""A step as a page shows it."""

from typing import NamedTuple

from rollback_ledger.server.comparison import Comparison
from rollback_ledger.server.histories import History
from rollback_ledger.server.services import SOURCE, Services
from rollback_processors.core import StepState, evolve
from rollback_processors.core.run.state import replace
from rollback_processors.differences import FileValues, file_values_of, was_never_seen
from rollback_processors.file_words import arguments_in_words
from rollback_processors.views import case_of, waiting_reason
from rollback_schemas.cases import Case
from rollback_schemas.envelope import wrap
from rollback_schemas.events import CaseRetried, CheckRequested
from rollback_schemas.events.people import StepRequest
from rollback_schemas.limits import step_id


class StepView(NamedTuple):
    id: str
    state: StepState
    """With its arguments as people read them."""
    comparison: Comparison
    case: Case | None
    file_values: FileValues | None
    """In place of its case's values, for a step of the files connector."""
    can_check: bool
    can_retry: bool
    never_seen: bool
    waiting: str | None
    part: str | None
    """The rewound part that it lies in."""


def step_view(services: Services, history: History, step: StepState) -> StepView:
    run = history.run

    def would_count(request: type[StepRequest]) -> bool:
        by = (step.case and step.case.claimed_by) or "anyone"
        event = wrap(request(step=step.number, by=by), id="trial", source=SOURCE, run_id=run.id, time=0)
        return evolve(run, event, 0).refusal is None

    case = case_of(run, step, step.case) if step.case else None
    return StepView(
        id=step_id(run.id, step.number),
        state=with_plain_arguments(step),
        comparison=services.histories.comparison(history, step),
        case=case,
        file_values=file_values_of(step) if case and case.values else None,
        can_check=would_count(CheckRequested),
        can_retry=would_count(CaseRetried),
        never_seen=was_never_seen(step),
        waiting=waiting_reason(step),
        part=None if step.rewind is None else run.parts.rewinds[step.rewind].part,
    )


def with_plain_arguments(step: StepState) -> StepState:
    args = arguments_in_words(step.intent.action, step.reversibility, step.intent.args)
    return replace(step, intent=replace(step.intent, args=args))
