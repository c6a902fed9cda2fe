"""Answers questions from a store, as it stands. This is the one place where they are answered, for every transport."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rollback_processors.audit import audit
from rollback_processors.bulk.answers import answer_about_bulk
from rollback_processors.core import RunState
from rollback_processors.core.run.fold_family import objection_to_child
from rollback_processors.core.run.fold_parts import usable_savepoint
from rollback_processors.core.run.state import NEVER, Refused
from rollback_processors.differences import was_never_seen
from rollback_processors.families import Load, Tree, tree_of
from rollback_processors.preview import preview_of, preview_of_rewind
from rollback_processors.resources import Resources
from rollback_processors.search.finder import Finder
from rollback_processors.search.lineage import Lineage
from rollback_processors.storage import Queries
from rollback_processors.storage.case_search import case_keys
from rollback_processors.storage.conditions import Apps
from rollback_processors.storage.lookups import runs_of_conversations
from rollback_processors.timeline import timeline_of
from rollback_processors.views import case_of
from rollback_producers.errors import UnknownRun
from rollback_schemas import bulk
from rollback_schemas import questions as q
from rollback_schemas.envelope import Event
from rollback_schemas.handles import read_handle
from rollback_schemas.limits import MAX_ANCESTORS
from rollback_schemas.listings import CaseInFull
from rollback_schemas.records import replace
from rollback_schemas.reports import Report
from rollback_schemas.searches import BuildSearchIndex, FindCaseKeys, FindRuns
from rollback_schemas.vocabulary import Method, RunStatus

_FINISHED = (RunStatus.COMPLETED, RunStatus.ROLLED_BACK, RunStatus.RESOLVED)


class Answers:
    """Safe from any thread."""

    def __init__(
        self,
        queries: Queries,
        resources: Resources,
        finder: Finder,
        append: Callable[[Event], object],
        committed: Callable[[str], RunState | None],
    ) -> None:
        self._queries = queries
        self._resources = resources
        self._finder = finder
        self._append = append
        self._committed = committed

    def to(self, question: q.Question[Any], apps: Apps = None) -> Any:
        """It keeps apps other than `apps` out of lists and reasons. Whoever lets a question in checks its `run_id`."""
        queries, resources = self._queries, self._resources
        match question:
            case q.ApproachFor(entrant):
                return resources.approach(entrant, apps)
            case q.AdmissionFor(entrant, turn, history):
                return resources.admit(entrant, turn, history)
            case q.ClearanceFor():
                return resources.clearance(question, apps)
            case q.SightFor():
                return resources.sight(question, apps)
            case q.CheckOnOlder():
                if (check := resources.check_on_older(question)) is not None:
                    self._append(check)
                return None
            case q.StalledSteps(app):
                for event in resources.turns_that_have_come(queries.resources_waited_for(app)):
                    self._append(event)
                return q.Stalled(queries.cases_awaiting_workers(app), queries.held_undos(app))
            case q.StatusOf(run_id):
                return self.status(run_id)
            case q.ReportOf(run_id):
                return self.report(self.tree(run_id), apps)
            case q.PastOf(run_id):
                return _past_of(self._state(run_id))
            case q.PausedRuns(app, key):
                return queries.paused_runs(app, key)
            case q.StillAtWork(work, run_ids):
                return [run_id for run_id in run_ids if self._is_at_work(work, run_id, apps)]
            case q.KeysOfFinished(run_id):
                run = self._state(run_id)
                return _keys_of_finished(run) if self._has_finished_ancestors(run) else {}
            case q.Runs(status, app, limit):
                return queries.runs(status=status, app=app, apps=apps, limit=-1 if limit is None else limit)
            case FindRuns(wanted, after, limit):
                return self._finder.runs(wanted, apps, after, limit)
            case FindCaseKeys(wanted, narrowed, limit):
                return self._finder.case_keys(wanted._replace(apps=apps), narrowed, limit)
            case BuildSearchIndex(seconds):
                return self._finder.index.catch_up(seconds)
            case q.TimelineOf(run_id):
                self.status(run_id)
                return timeline_of(queries.timeline(run_id))
            case q.PreviewOf(run_id):
                return preview_of(self.tree(run_id), queries, apps)
            case q.PreviewOfRewind(run_id, to):
                return preview_of_rewind(self.tree(run_id), to, queries, apps)
            case q.ObjectionToRewind(run_id, to, by_its_agent):
                return self._objection(run_id, partial(_objection_to_rewind, to, by_its_agent), self._state)
            case q.ObjectionToChild(text):
                handle = read_handle(text)
                return self._objection(handle.run_id, partial(objection_to_child, handle=handle), queries.state)
            case q.RunsOfConversation(app, conversations):
                return runs_of_conversations(queries, app, conversations)
            case q.CaseKeys(wanted, limit):
                return case_keys(queries, wanted._replace(apps=apps), limit)
            case q.CasesAt(steps):
                return [case for case in queries.cases(steps) if apps is None or case.app in apps]
            case q.CaseOf(run_id, number):
                return _case_in_full(self._state(run_id), number)
            case q.AuditOf(app, runs):
                return audit(queries, app=app, runs=runs)
        if isinstance(question, bulk.QUESTIONS):
            return answer_about_bulk(question, queries, partial(self.to, apps=apps), apps)
        raise TypeError(f"A store cannot answer {type(question).__name__}.")

    def status(self, run_id: str) -> RunStatus:
        status = self._queries.status(run_id)
        if status is None:
            raise _unknown(run_id)
        return status

    def tree(self, run_id: str) -> Tree:
        return tree_of(self._state(run_id), self._queries.state)

    def report(self, tree: Tree, apps: Apps) -> Report:
        return tree.report(apps, self.labels(tree.run))

    def labels(self, run: RunState) -> dict[str, str]:
        if run.family.parent is None:
            return dict(run.agent.labels or {})
        return Lineage(self._queries).labels_of(run)

    def _objection(self, run_id: str, to: Callable[[RunState], str | None], load: Load) -> str | None:
        """Memory spares folding a long run, but may lack another process's last events.

        A wrong yes is put right by the append that follows. A wrong no would be final, so the log has the last word.
        """
        in_memory = self._committed(run_id)
        return None if in_memory is not None and to(in_memory) is None else to(load(run_id))

    def _has_finished_ancestors(self, run: RunState) -> bool:
        """Until then, a completed child may be rolled back at any moment."""
        for _ in range(MAX_ANCESTORS):
            if run.family.parent is None or run.failed:
                break
            if (run := self._queries.state(run.family.parent.run_id)).status not in (None, *_FINISHED):
                return False
        return True

    def _state(self, run_id: str) -> RunState:
        run = self._queries.state(run_id)
        if run.phase is None:
            raise _unknown(run_id)
        return run

    def _is_at_work(self, work: q.Work, run_id: str, apps: Apps) -> bool:
        status = self._queries.status(run_id)
        if status is None or (apps is not None and self._queries.app_of(run_id) not in apps):
            return False
        return not status.settled if work is q.Work.ROLLBACK else awaits_snapshot(self._queries.state(run_id))


def has_settled(run: RunState) -> bool:
    return (status := run.status) is not None and status.settled and not run.importing


def awaits_snapshot(run: RunState) -> bool:
    steps = (run.steps[number] for number in run.sets.busy)
    return bool(run.sets.in_flight) or any(step.snapshot_due_at not in (None, NEVER) for step in steps)


def _objection_to_rewind(to: str, by_its_agent: bool, run: RunState) -> str | None:
    try:
        usable_savepoint(run, to, by_its_agent=by_its_agent)
    except Refused as refusal:
        return str(refusal)
    return None


def _unknown(run_id: str) -> UnknownRun:
    return UnknownRun(f"There is no run {run_id!r}.")


def _past_of(run: RunState) -> q.Past:
    steps = [
        q.PastStep(
            replace(step.intent, owner="withheld", before=None, expected=(), prior_error=None),
            step.status,
            step.finish is not None,
            step.finish and step.finish.result,
        )
        for _, step in sorted(run.steps.items())
    ]
    parts = run.parts
    return q.Past(
        run.agent.app,
        steps,
        tuple(parts.savepoints),
        max(parts.attempts, default=0),
        len(parts.rewinds),
        run.family.depth,
    )


def _keys_of_finished(run: RunState) -> dict[int, str | None]:
    # A verdict that is still watched can be withdrawn, and then the undo is needed again.
    if run.status not in _FINISHED or run.importing or run.sets.active or run.sets.in_flight:
        return {}
    return {number: step.intent.idempotency_key for number, step in run.steps.items()}


def _case_in_full(run: RunState, number: int) -> CaseInFull | None:
    step = run.steps.get(number)
    if step is None or step.case is None:
        return None
    meaning = step.method is Method.SNAPSHOT, step.witnessed, bool(step.intent.expected), was_never_seen(step)
    return CaseInFull(case_of(run, step, step.case), *meaning)
