"""How long the processor waits, in seconds, between the things that it does for a step."""

from typing import TYPE_CHECKING
from zlib import crc32

from rollback_processors.core.run.phases import Watch
from rollback_schemas.events import Terms

if TYPE_CHECKING:
    from rollback_processors.core.run.state import StepState

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 60.0
_SHORTEST_POLL = 0.05
_LONGEST_BASE_POLL = 900.0
_LONGEST_PICKUP = 60.0
_SHORTEST_DEADLINE = 2.0
_DELIVERY_ALLOWANCE = 10.0
_SHORTEST_LOOSE_WATCH = 60.0
_SNAPSHOT_ALLOWANCE = 30.0
_SECONDS_FOR_EACH_TURN_AHEAD = 5.0
_LONGEST_PAUSE_IN_LINE = 600.0

ASK_AGAIN_SECONDS = 30.0
"""A waiting undo is woken. It also asks by itself this often, in case every worker that could wake it has gone."""
LONGEST_WAIT_FOR_TURN = 86_400.0
"""Each step ahead has a deadline of its own, so only turns that agents gave out wrongly can take this long."""
LONGEST_WAIT_FOR_A_CHILD = 600.0
"""For its first answer, which takes only a processor."""


def pause_in_line(turns_ahead: int) -> float:
    """Far back in a line, it asks less often. Thousands that all asked would leave no time for the undos."""
    return min(max(ASK_AGAIN_SECONDS, turns_ahead * _SECONDS_FOR_EACH_TURN_AHEAD), _LONGEST_PAUSE_IN_LINE)


def backoff(step: "StepState") -> float:
    """Between two calls of an undo. The jitter comes from the step's identity, so a replay gives the same."""
    tries = max(1, step.round.attempts + step.round.lost_workers)
    jitter = 0.5 + crc32(f"{step.trail[0].id}/{tries}".encode()) / 2**33
    return min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2.0 ** min(tries - 1, 16)) * jitter


def poll_interval(terms: Terms, fruitless_reads: int, window: float) -> float:
    """Between two reads: a quarter of `settle`, growing with each read that brought nothing new."""
    if terms.poll_every is not None:
        return terms.poll_every
    base = min(max(terms.settle / 4, _SHORTEST_POLL), _LONGEST_BASE_POLL)
    return min(base * 1.5 ** min(fruitless_reads, 40), max(base, window / 20))


def pickup_deadline(terms: Terms) -> float:
    """For a worker to claim an undo command."""
    return max(_SHORTEST_DEADLINE, min(terms.confirm_within, _LONGEST_PICKUP))


def probe_deadline(terms: Terms) -> float:
    """For a poller to answer a probe command."""
    return max(_SHORTEST_DEADLINE, min(terms.confirm_within, terms.timeout + _DELIVERY_ALLOWANCE))


def snapshot_window(terms: Terms) -> float:
    """After an action, for a snapshot to be taken as that action's work."""
    return 2 * terms.settle + _SNAPSHOT_ALLOWANCE


def watch_window(step: "StepState") -> float:
    """For probing after `reversed`. A call that is not known to have ended can still land, so it is always watched."""
    if not step.can_probe:
        return 0.0
    terms = step.terms
    if (step.in_doubt and not step.result_is_lost) or step.undo_may_be_running:
        return max(terms.watch_for, _SHORTEST_LOOSE_WATCH, 2 * terms.timeout + terms.settle)
    return terms.watch_for


def next_read_of(watch: Watch, step: "StepState") -> float:
    """The last falls at the watch's end."""
    due = max(watch.answered_at + poll_interval(step.terms, watch.reads, watch_window(step)), watch.not_before)
    return min(due, watch.until) if watch.answered_at < watch.until else due
