"""Chooses the runs of a bulk rollback, and counts what it would make of their steps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from rollback_processors.core import StepState
from rollback_processors.families import Tree, tree_of
from rollback_processors.foresight import Fate, foresee
from rollback_processors.preview import line_of, steps_in
from rollback_processors.storage import Queries
from rollback_processors.storage.bulk_rows import parents_of
from rollback_processors.storage.conditions import Apps
from rollback_schemas.base import utc
from rollback_schemas.bulk import ActionOutlook, BulkPreview, KnownConflict, Outlook
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.limits import MAX_RUNS_IN_BULK, step_id
from rollback_schemas.questions import Question
from rollback_schemas.searches import RUNS_PER_PAGE, FindRuns, RunSearch, RunSummary
from rollback_schemas.vocabulary import RunStatus

Ask = Callable[[Question[Any]], Any]

MAX_STEPS_IN_BULK = 50_000
_MOST_PASSED_OVER = 100_000
_CONFLICTS_NAMED = 20
_DONE = (RunStatus.ROLLED_BACK, RunStatus.RESOLVED)


def preview_of_bulk(wanted: RunSearch, queries: Queries, ask: Ask, apps: Apps) -> BulkPreview:
    if wanted == RunSearch():
        raise InvalidInput("A bulk rollback needs a filter: a label, a search, a time, a status or an app.")
    found, left_out = _choose(wanted, ask)
    ids = {run.run_id for run in found}
    # A child goes with its parent, in its turn.
    roots = [run.run_id for run in found if ids.isdisjoint(parents_of(queries, run.run_id))]
    trees = [tree_of(queries.state(run_id), queries.state) for run_id in roots]
    # A run can name a parent that does not have it as a child.
    strays = ids.difference(run.id for tree in trees for run in tree.runs())
    trees += [tree_of(queries.state(run.run_id), queries.state) for run in found if run.run_id in strays]
    return _preview(trees, left_out, queries, apps)


def _choose(wanted: RunSearch, ask: Ask) -> tuple[list[RunSummary], int]:
    """The runs that fit and are not done, and how many are."""
    found: list[RunSummary] = []
    left_out = steps = 0
    for run in _all_that_fit(wanted, ask):
        if run.status in _DONE:
            left_out += 1
        else:
            found.append(run)
            steps += sum(run.steps.values())
        if len(found) > MAX_RUNS_IN_BULK or steps > MAX_STEPS_IN_BULK or left_out > _MOST_PASSED_OVER:
            raise LimitExceeded(
                f"That is too much for one bulk rollback, which is limited to {MAX_RUNS_IN_BULK:,} runs and "
                f"{MAX_STEPS_IN_BULK:,} steps. Take it in slices, newest first: those that started after "
                f"{run.started_at.isoformat()} fit into one. Use `since` and `until`."
            )
    return found, left_out


def _all_that_fit(wanted: RunSearch, ask: Ask) -> Iterator[RunSummary]:
    after = None
    while True:
        page: list[RunSummary] = ask(FindRuns(wanted, after))
        yield from page
        if len(page) < RUNS_PER_PAGE:
            return
        after = page[-1].run_id


def _preview(trees: list[Tree], left_out: int, queries: Queries, apps: Apps) -> BulkPreview:
    lines = [list(line_of(tree, apps)) for tree in trees]
    foreseen = foresee(map(steps_in, lines), queries)
    by_action: dict[tuple[str, str], Counter[Fate]] = defaultdict(Counter)
    conflicts: list[KnownConflict] = []
    hidden_children = 0
    for run, step, _ in (each for line in lines for each in line if each.is_shown):
        if not isinstance(step, StepState):
            hidden_children += 1
            continue
        fate, detail = foreseen[run.id, step.number]
        action, resource = step.intent.action, step.intent.resource
        by_action[run.agent.app, action][fate] += 1
        if fate == "conflict" and len(conflicts) < _CONFLICTS_NAMED:
            conflicts.append(
                KnownConflict(step=step_id(run.id, step.number), action=action, resource=resource, detail=detail)
            )
    shown = [run for tree in trees for run in tree.shown_to(apps)]
    nested = {each.run_id for tree in shown for each in tree.run.family.nested.values()}
    left_alone = nested.difference(tree.run.id for tree in shown)
    return BulkPreview(
        run_ids=[tree.run.id for tree in trees],
        newest_start=max((utc(tree.run.agent.started_at) for tree in trees), default=None),
        steps=Outlook.model_validate(sum(by_action.values(), Counter())),
        actions=[
            ActionOutlook.model_validate({"app": app, "action": action} | {str(fate): n for fate, n in counts.items()})
            for (app, action), counts in sorted(by_action.items())
        ],
        conflicts=conflicts,
        running=sum(tree.run.phase in (RunStatus.RUNNING, RunStatus.PAUSED) for tree in trees),
        already_failed=sum(tree.run.failed for tree in trees),
        children=len(shown) - len(trees),
        hidden_children=hidden_children,
        left_out=left_out,
        not_covered=sum(queries.status(run_id) not in _DONE for run_id in left_alone),
    )
