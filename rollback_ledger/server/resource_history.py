"""Who changed a resource, when, and what stands by the record."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from operator import attrgetter

from pydantic import BaseModel, Field

from rollback_ledger.server.histories import Histories, History
from rollback_ledger.server.ledger_view import LedgerView
from rollback_processors.core import RunState, StepState
from rollback_processors.storage import Queries, resource_steps
from rollback_processors.storage.resource_steps import NOT_UNDONE, Turn
from rollback_producers.errors import UnknownRun
from rollback_schemas import events
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import clip, split_step_id, step_id
from rollback_schemas.listings import Entry
from rollback_schemas.vocabulary import CaseReason, Reversibility, StepStatus

_EVENTS_SHOWN = 10
_ROUTINE = (events.CaseClaimed.TYPE, events.CaseReleased.TYPE, events.CaseOverdue.TYPE)
_NOT_A_CURSOR = "cursor: it is not the `next` of an earlier page of this list."
_MEANINGS = {
    StepStatus.DEFERRED: "It is held back, and has not happened.",
    StepStatus.STARTED: "It has no result yet, so its change may be there.",
    StepStatus.APPLIED: "Its change stands.",
    StepStatus.IN_DOUBT: "It may or may not have happened, and is not undone.",
    StepStatus.NOT_APPLIED: "It did not happen.",
    StepStatus.UNCHANGED: "It changed nothing: it was already so.",
    StepStatus.REVERSING: "It is being undone, which is not confirmed yet.",
    StepStatus.REVERSED: "Its change was undone.",
    StepStatus.NEEDS_HUMAN: "It is not known to be undone, and waits for a person.",
    StepStatus.COMPENSATED: "A person says that they made up for it. The ledger has not confirmed an undo.",
    StepStatus.WAIVED: "A person waived it, so its change may still be there.",
}
_MEANINGS_OF_CASES = {
    CaseReason.IRREVERSIBLE: "It cannot be undone, and waits for a person.",
    CaseReason.UNCONFIRMED: "No undo is confirmed, so its change may still be there. It waits for a person.",
    CaseReason.CONFLICT: "The resource has been used since, so it was left alone. It waits for a person.",
    CaseReason.DRIFTED: "It was undone, but its change may be back. It waits for a person.",
}


class ResourceStep(BaseModel):
    id: str
    run_id: str
    step: int
    app: str
    labels: dict[str, str]
    action: str
    reversibility: Reversibility
    args: dict[str, object]
    site: str | None = Field(description="Where a file-state step's files live. Its resource's name begins with that.")
    time: datetime = Field(description="When it began, by its agent's clock.")
    status: StepStatus
    reason: CaseReason | None = Field(description="Of its case, if it has had one.")
    meaning: str = Field(description="What its status says of its change.")
    mismatch: str | None = Field(description="How the latest read contradicts that, if it does.")
    cause: str | None = Field(description="Why its run, or its part of that, is being or was rolled back.")
    events: list[Entry] = Field(description=f"Its last {_EVENTS_SHOWN} undo calls, verdicts and answers from people.")
    earlier_events: int = Field(description="How many more the run's timeline has.")


class Standing(BaseModel):
    """By the record, of the token's apps. It is no read of the real state."""

    steps: dict[StepStatus, int] = Field(description="How many steps have each status.")
    newest: ResourceStep | None = Field(
        description="The newest step that is not `reversed`, `unchanged`, `not_applied` or `deferred`."
    )
    order_is_unknown: bool = Field(description="Such a step of another run took the same turn, and may be newer.")
    used_since_by_another_app: bool = Field(description="Such a step of an app that the token lacks is no older.")


class ResourceHistory(BaseModel):
    name: str
    standing: Standing
    items: list[ResourceStep]
    next: str | None = Field(description="Pass this as `cursor` for the next page. It is null on the last.")


class ResourceHistories:
    """A cursor is a step's id, and no answer holds a turn: gaps between those would count other apps' steps."""

    def __init__(self, queries: Queries, histories: Histories, view: LedgerView) -> None:
        self._queries = queries
        self._histories = histories
        self._view = view

    def page(self, name: str, cursor: str | None, limit: int) -> ResourceHistory:
        queries, apps = self._queries, self._view.apps
        counts = resource_steps.count_by_status(queries, name, apps)
        if not counts:
            whose = "" if apps is None else f" of {', '.join(sorted(apps))}"
            raise UnknownRun(f"No step{whose} has used a resource called {clip(name, 200)!r}. Names are exact.")
        turns = resource_steps.newest_turns(queries, name, apps, limit=limit + 1, before=self._turn_at(name, cursor))
        standing = resource_steps.newest_turns(queries, name, apps, limit=1, stages=NOT_UNDONE)
        steps = dict(self._steps({*turns[:limit], *standing}))
        items = [steps[turn] for turn in turns[:limit]]
        return ResourceHistory(
            name=name,
            standing=Standing(
                steps=counts,
                newest=steps[standing[0]] if standing else None,
                order_is_unknown=bool(standing) and resource_steps.is_shared(queries, name, apps, standing[0]),
                used_since_by_another_app=self._is_used_by_another_app(name, standing),
            ),
            items=items,
            next=items[-1].id if turns[limit:] else None,
        )

    def _turn_at(self, name: str, cursor: str | None) -> Turn | None:
        if cursor is None:
            return None
        try:
            turn = resource_steps.turn_of(self._queries, name, self._view.apps, *split_step_id(cursor))
        except InvalidInput:
            turn = None
        if turn is None:
            raise InvalidInput(_NOT_A_CURSOR)
        return turn

    def _is_used_by_another_app(self, name: str, standing: list[Turn]) -> bool:
        """That much a case or a comparison tells too."""
        queries, apps = self._queries, self._view.apps
        if apps is None:
            return False
        ours = standing or resource_steps.newest_turns(queries, name, apps, limit=1)
        return bool(ours) and resource_steps.is_used_by_others_since(queries, name, apps, ours[0].turn)

    def _steps(self, turns: Iterable[Turn]) -> Iterator[tuple[Turn, ResourceStep]]:
        """Run by run, since a long run is too large to keep beside another."""
        by_run = attrgetter("run_id")
        for run_id, its_turns in groupby(sorted(turns, key=by_run), by_run):
            history, labels = self._histories.of(run_id), self._view.labels(run_id)
            wanted = {turn.number: turn for turn in its_turns}
            told: dict[int | None, list[Entry]] = {number: [] for number in wanted}
            for entry in history.timeline:
                if entry.step in told and _is_an_undo_or_an_answer(entry):
                    told[entry.step].append(entry)
            for number, turn in wanted.items():
                yield turn, self._step(history, history.run.steps[number], labels, told[number])

    def _step(self, history: History, step: StepState, labels: dict[str, str], told: list[Entry]) -> ResourceStep:
        run, intent = history.run, step.intent
        mismatch = self._histories.mismatch(history, step)
        return ResourceStep(
            id=step_id(run.id, step.number),
            run_id=run.id,
            step=step.number,
            app=run.agent.app,
            labels=labels,
            action=intent.action,
            reversibility=step.reversibility,
            args=intent.args,
            site=intent.site,
            time=step.trail[0].time,
            status=step.status,
            reason=step.case.reason if step.case else None,
            meaning=_meaning(run, step),
            mismatch=mismatch.explanation if mismatch else None,
            cause=run.failure if step.rewind is None else run.parts.rewinds[step.rewind].cause,
            events=told[-_EVENTS_SHOWN:],
            earlier_events=len(told[:-_EVENTS_SHOWN]),
        )


def _is_an_undo_or_an_answer(entry: Entry) -> bool:
    is_an_answer = entry.type.startswith("rollback.case.") and entry.type not in _ROUTINE
    return entry.counted and (is_an_answer or entry.type in (events.UndoReported.TYPE, events.Verdict.TYPE))


def _meaning(run: RunState, step: StepState) -> str:
    if step.status is StepStatus.NEEDS_HUMAN and step.case is not None and step.case.reason in _MEANINGS_OF_CASES:
        return _MEANINGS_OF_CASES[step.case.reason]
    if step.status is StepStatus.APPLIED and (run.failed or run.undoes(step)):
        return "Its change stands, and is yet to be undone."
    return _MEANINGS[step.status]
