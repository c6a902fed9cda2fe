"""A log that this process follows into a store, and so can answer questions about by itself."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

from rollback_processors.answers import Answers, awaits_snapshot, has_settled
from rollback_processors.case_queues.queue import CaseQueue
from rollback_processors.changes import Change
from rollback_processors.core import RunState
from rollback_processors.core.run.parts import Rewind
from rollback_processors.engine import Engine
from rollback_processors.families import Tree, report_of_part
from rollback_processors.outlines import status_of_part
from rollback_processors.resources import Resources
from rollback_processors.search.finder import Finder
from rollback_processors.storage import Queries
from rollback_processors.storage.conditions import Apps
from rollback_processors.views import command_of
from rollback_processors.waiters import Waiters
from rollback_producers.errors import UnknownRun
from rollback_producers.pending import Pending
from rollback_producers.ports import Log
from rollback_producers.waiting import Waits
from rollback_schemas import questions as q
from rollback_schemas.commands import Command
from rollback_schemas.errors import LedgerError
from rollback_schemas.reports import Report
from rollback_schemas.resources import Admission, Approach
from rollback_schemas.vocabulary import RunStatus

Watcher = Callable[[RunState], None]

_SECONDS_FOR_A_RELAY = 0.1


class LocalLog(Log):
    """`append` resolves once the event is durable and in the store."""

    case_queue: CaseQueue

    def __init__(self, engine: Engine) -> None:
        self.queries = Queries(engine.store.database, engine.store.stale.add)
        self.clock = engine.clock
        self.on_commands: Callable[[set[str] | None], None] | None = None
        """Told, on the log's thread, of the apps that have new commands. `None` stands for any. It must not block."""
        self.on_changes: Callable[[list[Change]], None] | None = None
        """Told of each committed batch, likewise."""
        self._resources = Resources(self.queries, engine)
        self.finder = Finder(self.queries, is_copy=self.needs_a_processor)
        self._answers = Answers(
            self.queries, self._resources, self.finder, lambda event: self.append(event), engine.store.committed
        )
        self._store = engine.store
        self._waiters = Waiters()
        self._watchers: dict[str, list[Watcher]] = {}
        self._watchers_lock = threading.Lock()

    @abstractmethod
    def sync(self) -> None:
        """Return once `queries` shows all that was in the log when this was called."""

    def catch_up(self) -> Pending[None] | None:
        """As `sync`, without blocking. `None` where the store is always caught up."""
        return None

    @abstractmethod
    def rebuild(self) -> int:
        """Derive the store again from the log. Returns the number of events."""

    async def ask(self, question: q.Question[q.Answer], waits: Waits, apps: Apps = None) -> q.Answer:
        """With `apps`, for someone who may see only those."""
        if question.NEEDS_CATCHING_UP and (catching_up := self.catch_up()) is not None:
            await waits.result(catching_up)
        answer: q.Answer = await self._answer(question, waits, apps)
        return answer

    def open_command(self, need: q.Need, command_id: str) -> tuple[Command, float] | None:
        """With the seconds that it allows for a claim or an answer, unless it has been claimed or closed."""
        run, step = self._resources.commanded(need.run_id, need.number, command_id)
        if step.command is None or step.command.id != command_id or step.command.worker is not None:
            return None
        return command_of(run, step, step.command), step.command.order.within

    async def _answer(self, question: q.Question[Any], waits: Waits, apps: Apps) -> Any:
        match question:
            case q.ApproachFor(entrant) | q.AdmissionFor(entrant) if question.seconds:
                return await self._after_a_move(entrant.resource, question, waits, apps)
            case q.ReportOnceSettled(run_id):
                return await self._report_once_settled(run_id, question.seconds, waits, apps)
            case q.ReportOfPart():
                return await self._report_of_part(question, waits, apps)
            case q.IsDone(work, run_id):
                is_done = has_settled if work is q.Work.ROLLBACK else lambda run: not awaits_snapshot(run)
                return await self._once(is_done, run_id, question.seconds, waits) is not None
        if question.IS_QUICK:
            return self._answers.to(question, apps)
        return await waits.call(lambda _: self._answers.to(question, apps), None, None)

    async def _after_a_move(self, resource: str, question: q.Waiting[Any], waits: Waits, apps: Apps) -> Any:
        with self._waiters.next_change(resource) as change:
            answer = self._answers.to(question, apps)
            if isinstance(answer, Approach) and answer.blocker is not None:
                await waits.for_ledger(change, min(question.seconds, answer.free_in or question.seconds))
            elif answer is Admission.WAIT:
                await waits.for_ledger(change, question.seconds)
            else:
                return answer
        return self._answers.to(question, apps)

    async def _report_once_settled(self, run_id: str, seconds: float, waits: Waits, apps: Apps) -> Report | None:
        give_up_at = monotonic() + seconds
        run = await self._once(has_settled, run_id, seconds, waits)
        if run is None or not run.family.children:
            return None if run is None else self._answers.report(Tree(run, {}), apps)
        tree: Tree = await waits.call(self._answers.tree, run_id, None)
        if not (unsettled := [each.id for each in tree.runs() if not has_settled(each)]):
            report: Report = await waits.call(lambda _: self._answers.report(tree, apps), None, None)
            return report
        for other in unsettled:
            await self._once(has_settled, other, max(0.0, give_up_at - monotonic()), waits)
        return None

    async def _report_of_part(self, question: q.ReportOfPart, waits: Waits, apps: Apps) -> Report | None:
        """It goes by the state in memory, so that it costs no more in a long run than in a short one."""
        run_id, reached = question.run_id, Pending[RunState]()

        def rewind_in(run: RunState) -> Rewind | None:
            return run.parts.rewinds.get(run.parts.by_event.get(question.rewind, 0))

        def offer(run: RunState) -> None:
            if (rewind := rewind_in(run)) is not None and status_of_part(run, rewind).settled:
                reached.set_result(run)

        with self._watching(run_id, offer):
            offer(run := self._store.committed(run_id) or await waits.call(self.queries.state, run_id, None))
            if question.seconds and not reached.done():
                await waits.for_ledger(reached, question.seconds)
                if not reached.done():
                    return None
        run = reached.result() if reached.done() else await waits.call(self.queries.state, run_id, None)
        if (rewind := rewind_in(run)) is None:
            raise UnknownRun(f"Run {run_id!r} has no such rewind.")
        of_part = partial(report_of_part, run, rewind, self.queries.state, apps, self._answers.labels(run))
        if not run.family.children:
            return of_part()
        report: Report = await waits.call(lambda _: of_part(), None, None)
        if question.seconds and not report.status.settled:
            await waits.sleep(min(question.seconds, _SECONDS_FOR_A_RELAY))  # A child has yet to tell that it reopened.
            return None
        return report

    async def _once(
        self, holds: Callable[[RunState], bool], run_id: str, seconds: float, waits: Waits
    ) -> RunState | None:
        reached: Pending[RunState] = Pending()

        def offer(run: RunState) -> None:
            if holds(run):
                reached.set_result(run)

        with self._watching(run_id, offer):
            # A run that is known to be rolling back need not be folded to see that it has not settled.
            cached = self._store.cached(run_id)
            is_rolling_back = seconds and cached is not None and cached.status is RunStatus.ROLLING_BACK
            if holds is not has_settled or (not is_rolling_back and self._answers.status(run_id).settled):
                offer(await waits.call(self.queries.state, run_id, None))
            if seconds and not reached.done():
                await waits.for_peer(reached, seconds)
        return reached.result() if reached.done() else None

    @contextmanager
    def _watching(self, run_id: str, watcher: Watcher) -> Iterator[None]:
        """`watcher` is called, on the log's thread, when the run's state changes."""
        with self._watchers_lock:
            self._watchers.setdefault(run_id, []).append(watcher)
        try:
            yield
        finally:
            with self._watchers_lock:
                if remaining := [other for other in self._watchers.pop(run_id) if other is not watcher]:
                    self._watchers[run_id] = remaining

    def _watched_runs(self) -> list[str]:
        with self._watchers_lock:
            return list(self._watchers)

    def _wake_undos(self, resources: set[str]) -> None:
        if not (resources and self._store.has_waiting_undos):
            return
        with suppress(LedgerError):  # Workers look for turns that have come, too.
            for event in self._resources.turns_that_have_come(sorted(resources)):
                self.append(event)

    def _announce(self, changes: list[Change], states: dict[str, RunState] | None = None) -> None:
        """Tell of a committed batch. `states` has the watched runs, if another process has written meanwhile."""
        if (on_changes := self.on_changes) is not None:
            on_changes(changes)
        if (on_commands := self.on_commands) is not None:
            apps = {change.after.agent.app for change in changes if change.may_issue_commands}
            if apps or states is not None:
                on_commands(apps if states is None else None)
        if not self._watchers:
            return
        latest = {**(states or {}), **{change.after.id: change.after for change in changes}}
        with self._watchers_lock:
            calls = [(watcher, run) for run in latest.values() for watcher in self._watchers.get(run.id, ())]
        for watcher, run in calls:
            watcher(run)
