"""Runs each task through a `ToolCatalog` and a SQLite `Ledger`, rolls it back, and counts what the judge finds."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rollback_ledger import Ledger, Report, StepStatus
from rollback_ledger.tools import Invocation, ToolCatalog, ToolRefused
from tests.replay import judge, snapshots
from tests.replay.tasks import BackEnds, Call, Task, parse_call

_PATIENCE_SECONDS = 120
_COUNTS = (
    "tasks",
    "tasks that write",
    "tasks that write and were restored",
    "false successes",
    "cases",
    "calls",
    "calls that raised",
    "write calls",
    "write calls that changed something",
    "write calls that changed something and ended reversed",
    "write calls that changed nothing",
    "write calls that changed nothing and ended unchanged",
    "write calls that changed nothing and ended reversed",
)


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([*self.problems, *(f"{self.counts[name]:6}  {name}" for name in _COUNTS)])


def replay(tasks: Sequence[Task], settle: float) -> Outcome:
    outcome, writers = Outcome(), _tools_that_write(tasks)
    for task in tasks:
        with TemporaryDirectory() as folder:
            _replay_task(task, writers, settle, Path(folder), outcome)
    if not outcome.counts["tasks that write"]:
        outcome.problems.append("No task wrote anything, so nothing was checked.")
    return outcome


def _tools_that_write(tasks: Sequence[Task]) -> set[str]:
    """Found by a dry run, since names mislead: a getter may fill a cache or draw a random number."""
    writers = set()
    for task in tasks:
        back_ends = task.new_back_ends()
        for source in task.calls:
            call, before = parse_call(source, back_ends), deepcopy(back_ends)
            with suppress(Exception):
                call.perform(back_ends)
            if judge.differences(before, back_ends):
                writers.add(call.tool)
    return writers


def _catalog(calls: Sequence[Call], back_ends: BackEnds, writers: Collection[str], settle: float) -> ToolCatalog:
    tools = ToolCatalog("replay", strict=True)
    for tool, name in {call.tool: call.back_end for call in calls}.items():
        if tool not in writers:
            tools.tag(tool, "read_only")
            continue
        tools.tag(
            tool,
            "stateful_external",
            snapshot=lambda step, name=name: snapshots.take(back_ends[name]),
            restore=lambda step, name=name: snapshots.restore(back_ends[name], step.before),
            resource=name,
            settle=settle,
            confirm_within=settle + 30,
        )
    return tools


def _replay_task(task: Task, writers: Collection[str], settle: float, folder: Path, outcome: Outcome) -> None:
    back_ends = task.new_back_ends()
    start, calls = deepcopy(back_ends), [parse_call(source, back_ends) for source in task.calls]
    changed: list[bool] = []
    with Ledger(_catalog(calls, back_ends, writers, settle), f"sqlite:///{folder}/ledger.db") as ledger:
        with Invocation(ledger) as invocation:
            for call in calls:
                before = deepcopy(back_ends)
                try:
                    invocation.call(call.tool, call.args, partial(call.perform, back_ends))
                except ToolRefused:
                    raise
                except Exception:
                    outcome.counts["calls that raised"] += 1  # An agent would be told, and go on.
                if call.tool in writers:
                    changed.append(bool(judge.differences(before, back_ends)))
        ledger.rollback(invocation.run.id)
        report = ledger.wait(invocation.run.id, _PATIENCE_SECONDS)
    outcome.counts.update({"tasks": 1, "calls": len(calls), "write calls": len(changed)})
    problems = _judge_task(report, changed, judge.differences(start, back_ends), settle, outcome.counts)
    outcome.problems += [f"{task.id}: {problem}" for problem in problems]


def _judge_task(report: Report, changed: list[bool], left: list[str], settle: float, counts: Counter[str]) -> list[str]:
    problems = [f"{place} was not restored, and the run is {report.status}." for place in left[:3]]
    is_false = bool(left) and report.status == "rolled_back"
    for step, has_changed in zip(report.steps, changed, strict=True):
        kind = "something" if has_changed else "nothing"
        counts[f"write calls that changed {kind}"] += 1
        counts[f"write calls that changed {kind} and ended {step.status}"] += 1
        if step.status is StepStatus.NEEDS_HUMAN:
            counts["cases"] += 1
            problems.append(f"step {step.number}, {step.action}, is a case ({step.reason}). {step.detail}")
        elif has_changed and step.status is not StepStatus.REVERSED:
            is_false = True
            problems.append(f"step {step.number}, {step.action}, changed something but is {step.status}.")
        # With a `settle`, a neighbouring write can hide whether a call changed anything, so it is undone to be safe.
        elif not (has_changed or settle) and step.status is not StepStatus.UNCHANGED:
            problems.append(f"step {step.number}, {step.action}, changed nothing but is {step.status}.")
    counts["false successes"] += is_false
    counts["tasks that write"] += any(changed)
    counts["tasks that write and were restored"] += any(changed) and not left
    return problems
