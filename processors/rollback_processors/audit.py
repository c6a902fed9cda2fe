"""Looks through recent history for tags that the evidence does not bear out. It changes nothing."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from math import ceil
from typing import NamedTuple

from rollback_processors.core import RunState, StepState
from rollback_processors.storage import Queries
from rollback_processors.views import evidence_of
from rollback_schemas import events
from rollback_schemas.listings import Audit, Finding, Suspicion
from rollback_schemas.vocabulary import UNKNOWN, CaseReason, Method, Reversibility, RunStatus, Seen, StepStatus

_FAILED = (RunStatus.ROLLING_BACK, RunStatus.ROLLED_BACK, RunStatus.NEEDS_HUMAN, RunStatus.RESOLVED)
_EVENTS_PER_RUN = 100
"""On average. Reading stops early if runs are longer than this."""
_SEARCHED_PER_RUN = 100
"""How far back to look for one app's runs among those of others."""
_FEWEST_STEPS = 3
"""One or two bad outcomes are more likely an outage than a wrong tag."""
_CLOSE_TO_DEADLINE = 0.8
_EXAMPLES = 3
_DOUBTED_PRIOR = " had written "
"""In the error of a prior read that worked, but came too soon after another step's write to be trusted."""


class _Use(NamedTuple):
    """What one step says about its action's tag."""

    run_id: str
    untagged: bool
    confirmed: bool
    """Its `reversed` verdict stands."""
    gave_up: bool
    retractions: int
    was_read: bool
    unreadable: bool
    reads: frozenset[str]
    confirm_seconds: float | None
    confirm_within: float


class _Doubt(NamedTuple):
    suspicion: Suspicion
    shown_by: list[_Use]
    """A step is here once for each time that it showed it."""
    out_of: int
    summary: str
    suggestion: str


def audit(queries: Queries, *, app: str | None = None, runs: int = 500) -> Audit:
    """Read the newest `runs` runs and the newest `runs` failed ones, so the cost does not grow with the ledger.

    An action that has been given another class since is judged by its steps of the newest class alone.
    """
    uses: dict[tuple[str, str], list[_Use]] = {}
    tags: dict[tuple[str, str], tuple[Reversibility, bool]] = {}
    runs_read = 0
    for run in _recent_runs(queries, app, runs):
        runs_read += 1
        for step in sorted(run.steps.values(), key=lambda step: -step.number):
            action, tag = (run.agent.app, step.intent.action), (step.reversibility, step.intent.untagged)
            if tags.setdefault(action, tag) == tag:
                uses.setdefault(action, []).append(_use_of(run, step))
    findings = [
        Finding(
            app=action[0],
            action=action[1],
            reversibility=tags[action][0],
            suspicion=doubt.suspicion,
            count=len(doubt.shown_by),
            out_of=doubt.out_of,
            example_runs=list(dict.fromkeys(use.run_id for use in doubt.shown_by))[:_EXAMPLES],
            summary=f"{len(doubt.shown_by)} of {doubt.out_of} {doubt.summary}",
            suggestion=doubt.suggestion,
        )
        for action in sorted(uses)
        for check in _CHECKS
        for doubt in check(uses[action])
    ]
    return Audit(runs_read=runs_read, findings=findings)


def _recent_runs(queries: Queries, app: str | None, limit: int) -> Iterator[RunState]:
    """Newest first."""

    searched = limit if app is None else limit * _SEARCHED_PER_RUN

    def newest(status: RunStatus | None) -> list[tuple[int, str]]:
        return queries.newest_runs(status, app, searched=searched, limit=limit)

    failed = sorted((row for status in _FAILED for row in newest(status)), reverse=True)[:limit]
    chosen: set[tuple[int, str]] = set()
    for sample in (failed, newest(None)):
        events_left = limit * _EVENTS_PER_RUN
        for position, run_id in sample:
            events_left -= queries.event_count(run_id)
            chosen.add((position, run_id))
            if events_left <= 0:
                break
    return (queries.state(run_id) for _, run_id in sorted(chosen, reverse=True))


def _use_of(run: RunState, step: StepState) -> _Use:
    verdicts = [event.data for event in step.trail if isinstance(event.data, events.Verdict)]
    # What went wrong before a reversal was put right by it. A withdrawn reversal has a finding of its own.
    since_reversed = list(takewhile(lambda verdict: verdict.status != StepStatus.REVERSED, reversed(verdicts)))
    reasons = {verdict.reason for verdict in since_reversed}
    evidence = evidence_of(step)
    prior = {each.outcome for each in evidence if each.kind == "prior"}
    if _DOUBTED_PRIOR in (step.intent.prior_error or ""):
        prior.clear()
    later = {each.outcome for each in evidence if each.kind == "read"}
    if step.method is Method.EXTERNAL and any(each.kind == "expired" for each in evidence):
        later.add(UNKNOWN)
    if step.finish is not None and step.finish.seen == Seen.APPLIED:
        later.add(Seen.APPLIED)  # The agent's own snapshot.
    reads = (prior | later) - {UNKNOWN}
    unreadable = later <= {UNKNOWN} and (prior == {UNKNOWN} or (bool(later) and CaseReason.UNCONFIRMED in reasons))
    tried = step.calls > 0
    certainly_applied = step.finish is not None and step.finish.outcome == StepStatus.APPLIED
    # Such a case says nothing about the undo, and has a finding of its own.
    never_seen = certainly_applied and reads == {Seen.REVERSED} and step.needs_witness and not unreadable
    gave_up = (tried or unreadable) and not reasons.isdisjoint((CaseReason.UNCONFIRMED, CaseReason.UNDO_FAILED))
    # Only a step that surely happened, and whose rollback has ended, gave its probe a fair chance.
    had_a_chance = certainly_applied and verdicts and not unreadable and (tried or Seen.APPLIED in reads)
    return _Use(
        run_id=run.id,
        untagged=step.intent.untagged,
        confirmed=step.status is StepStatus.REVERSED,
        gave_up=gave_up and not never_seen,
        retractions=step.retractions,
        was_read=bool(prior or later),
        unreadable=unreadable,
        reads=frozenset(reads if had_a_chance else ()),
        confirm_seconds=step.confirm_seconds,
        confirm_within=step.terms.confirm_within,
    )


def _with_failing_probe(uses: list[_Use]) -> list[_Use]:
    """The steps that could not be read, if they are at least half of those that were tried, or the newest of them."""
    read = [use for use in uses if use.was_read]
    failed = [use for use in read if use.unreadable]
    is_the_rule = 2 * len(failed) >= len(read) or all(use.unreadable for use in read[:_FEWEST_STEPS])
    return failed if len(failed) >= _FEWEST_STEPS and is_the_rule else []


def _failing_probe(uses: list[_Use]) -> Iterator[_Doubt]:
    if failed := _with_failing_probe(uses):
        summary = "steps could not be read: the probe or snapshot failed, or gave no usable answer."
        suggestion = (
            "Such a step cannot be confirmed as undone. An example run has the error: mend it, and run the drill. "
            "If nothing can read the effect, tag it true_side_effect."
        )
        # Not a suspicion of its own, since released clients refuse an audit with a word that they do not know.
        yield _Doubt(Suspicion.EFFECT_NEVER_SEEN, failed, sum(use.was_read for use in uses), summary, suggestion)


def _unconfirmed(uses: list[_Use]) -> Iterator[_Doubt]:
    if _with_failing_probe(uses):
        uses = [use for use in uses if not use.unreadable]  # One cause, one finding.
    ended = [use for use in uses if use.confirmed or use.gave_up]
    failed = [use for use in ended if not use.confirmed]
    summary = "undos ended in a case, without being confirmed."
    if len(failed) >= _FEWEST_STEPS and len(failed) == len(ended):
        suggestion = "Tag it true_side_effect, with next steps, unless its undo or probe has a fault that you can fix."
        yield _Doubt(Suspicion.NEVER_CONFIRMED, failed, len(ended), summary, suggestion)
    elif len(failed) >= _FEWEST_STEPS and 2 * len(failed) >= len(ended):
        suggestion = (
            f"If the system is only slow, raise confirm_within to {2 * failed[0].confirm_within:g} s. "
            "If the undo works only sometimes, tag it true_side_effect."
        )
        yield _Doubt(Suspicion.RARELY_CONFIRMED, failed, len(ended), summary, suggestion)


def _retracted(uses: list[_Use]) -> Iterator[_Doubt]:
    if retracted := [use for use in uses for _ in range(use.retractions)]:
        suggestion = (
            "Raise settle to the longest that the system takes to show a change, and timeout to the longest that the "
            "action takes. If something else puts the effect back, tag it true_side_effect."
        )
        given = len(retracted) + sum(use.confirmed for use in uses)
        yield _Doubt(Suspicion.RETRACTED, retracted, given, "reversed verdicts were withdrawn.", suggestion)


def _blind_probe(uses: list[_Use]) -> Iterator[_Doubt]:
    read = [use for use in uses if use.reads]
    if len(read) >= _FEWEST_STEPS and not any(Seen.APPLIED in use.reads for use in read):
        summary = "steps were applied and undone, and no read ever showed the effect."
        suggestion = (
            "Run the drill on it: the probe may be reading the wrong thing, or settle may be shorter than the system "
            "takes to show a change. If nothing can read the effect, tag it true_side_effect."
        )
        yield _Doubt(Suspicion.EFFECT_NEVER_SEEN, read, len(read), summary, suggestion)


def _near_deadline(uses: list[_Use]) -> Iterator[_Doubt]:
    timed = [(use, use.confirm_seconds) for use in uses if use.confirm_seconds is not None]
    allowed = uses[0].confirm_within  # The newest, so that raising it clears the finding.
    if close := [(use, seconds) for use, seconds in timed if seconds >= _CLOSE_TO_DEADLINE * allowed]:
        slowest = max(seconds for _, seconds in close)
        summary = f"confirmations used most of the {allowed:g} s allowed. The slowest took {slowest:.1f} s."
        suggestion = f"Raise confirm_within to {ceil(2 * slowest)} s."
        yield _Doubt(Suspicion.NEAR_DEADLINE, [use for use, _ in close], len(timed), summary, suggestion)


def _untagged(uses: list[_Use]) -> Iterator[_Doubt]:
    if uses[0].untagged:
        summary = "calls had no tag, and so were recorded as true side effects."
        suggestion = "Give the tool a class, or list it as read-only."
        yield _Doubt(Suspicion.UNTAGGED, uses, len(uses), summary, suggestion)


_CHECKS: tuple[Callable[[list[_Use]], Iterator[_Doubt]], ...] = (
    _unconfirmed,
    _retracted,
    _failing_probe,
    _blind_probe,
    _near_deadline,
    _untagged,
)
