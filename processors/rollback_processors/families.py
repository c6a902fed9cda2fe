"""A run together with its descendants.

A parent's own state has what its children last reported, which can lag. A reader goes by the children's own states.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from rollback_processors.core import RunState
from rollback_processors.core.run.family import Child
from rollback_processors.core.run.parts import Rewind
from rollback_processors.core.run.state import replace
from rollback_processors.outlines import child_reports, children_in, status_of_part, unplaced_children
from rollback_processors.storage.conditions import Apps
from rollback_processors.views import report_of, step_report
from rollback_schemas.base import utc
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import WHOLE_RUN, RunStatus

Load = Callable[[str], RunState]
"""The state's `phase` is `None` if there is no such run."""


class Tree(NamedTuple):
    run: RunState
    children: dict[str, "Tree"]
    """Those that the ledger has."""

    def report(self, apps: Apps = None, inherited: Mapping[str, str] | None = None) -> Report:
        """`inherited` has the labels of the run's ancestors."""
        labels = {**(inherited or {}), **(self.run.agent.labels or {})}
        report = report_of(self.run, self.reports_of_children(apps, labels))
        return report.model_copy(update={"labels": labels}) if labels else report

    def reports_of_children(self, apps: Apps, labels: Mapping[str, str]) -> dict[str, Report]:
        return {
            child_id: tree.report(apps, labels) for child_id, tree in self.children.items() if tree.is_shown_to(apps)
        }

    def is_shown_to(self, apps: Apps) -> bool:
        return apps is None or self.run.agent.app in apps

    def shown_to(self, apps: Apps) -> Iterator["Tree"]:
        """Itself and its descendants, but for those below one that is hidden."""
        if self.is_shown_to(apps):
            yield self
            for child in self.children.values():
                yield from child.shown_to(apps)

    def runs(self) -> Iterator[RunState]:
        """Children before their parents."""
        for tree in self.children.values():
            yield from tree.runs()
        yield self.run


def tree_of(run: RunState, load: Load, only: Iterable[Child] | None = None) -> Tree:
    children: dict[str, Tree] = {}
    family = run.family
    for child in family.children_after() if only is None else only:
        its = load(child.id)
        # Anyone with the handle can name any run. It is a child only if it says so too.
        parent = its.family.parent
        if parent is not None and parent.run_id == run.id and parent.depth == family.depth:
            its = (tree := tree_of(its, load)).run
            children[child.id] = tree
            given_up = child.given_up and not its.failed
            family = family.with_child(
                replace(child, status=its.status or child.status, failed=its.failed, given_up=given_up)
            )
    return Tree(replace(run, family=family) if children else run, children)


def report_of_part(run: RunState, rewind: Rewind, load: Load, apps: Apps, labels: dict[str, str]) -> Report:
    """It costs what the part holds, whatever came before."""
    tree = tree_of(run, load, children_in(run, rewind))
    run, parts = tree.run, run.parts
    numbers = sorted(
        s.number for s in run.steps_after(rewind.since) if s.number != WHOLE_RUN and parts.covers(rewind, s)
    )
    status = status_of_part(run, rewind)
    if WHOLE_RUN in run.steps and status is not RunStatus.ROLLED_BACK:
        numbers.append(WHOLE_RUN)
    return Report(
        run_id=run.id,
        app=run.agent.app,
        status=status,
        started_at=utc(run.agent.started_at),
        failure=rewind.cause,
        steps=[step_report(run, run.steps[number]) for number in numbers],
        unreadable=[hole.data.account for hole in run.holes],
        part=rewind.part,
        labels=labels,
        children=child_reports(children_in(run, rewind), tree.reports_of_children(apps, labels)),
        not_covered=sorted(each.run_id for each in run.family.nested.values() if parts.covers(rewind, each)),
        unplaced=list(unplaced_children(run, rewind, lambda child: tree_of(load(child.id), load).run.status)),
    )
