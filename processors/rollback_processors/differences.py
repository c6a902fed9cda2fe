"""A case's evidence: the state before the action, after it and as last read, and where those differ."""

import json
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from rollback_processors.core import StepState
from rollback_processors.core.run import evidence
from rollback_processors.core.run.state import CaseState
from rollback_processors.file_words import Facts, facts_of
from rollback_schemas import events
from rollback_schemas.limits import clip
from rollback_schemas.reports import Difference, Values
from rollback_schemas.snapshots import CAPTURED_GONE, split, without
from rollback_schemas.vocabulary import UNKNOWN, CaseReason, Method, Seen

PROBE_WORDS: dict[object, str] = {
    Seen.APPLIED: "the change is there",
    Seen.REVERSED: "the change is not there",
    Seen.CHANGED: "someone else's change",
}
"""For people, to whom a state of `reversed` before the action says nothing."""

_REASONS = (CaseReason.CONFLICT, CaseReason.UNCONFIRMED, CaseReason.DRIFTED)
_MOMENTS = ("before", "after", "read")
_MOST_DIFFERENCES = 20
_LONGEST_TEXT = 200
_SHOWN_BEFORE_A_CHANGE = 40
_ABSENT, _UNKNOWN = object(), object()


class FileValues(NamedTuple):
    """The values of a step of the files connector, for people."""

    wholes: dict[str, Facts | None]
    """Before, after and read. `None` is not known."""
    differences: list[Difference]
    """Each text is plain, and not JSON."""


def values_of(step: StepState, case: CaseState) -> Values | None:
    if case.reason not in _REASONS or not step.can_probe:
        return None
    if step.intent.before == CAPTURED_GONE:
        return None  # The case's own words name the files or rows.
    states = _snapshots(step) if step.method is Method.SNAPSHOT else _probed(step)
    named = dict(zip(_MOMENTS, states, strict=True))
    if step.method is Method.SNAPSHOT:
        compared = [without(state, step.intent.ignore) for state in states]
    else:
        compared = [PROBE_WORDS.get(state, state) for state in states]
    found = sorted(_places("", compared), key=lambda place: _is_explained(*place[1])) or [("", compared)]
    of_file = file_values_of(step)
    return Values(
        **{name: split(state)[0] for name, state in named.items() if state is not _UNKNOWN},
        unknown=[name for name, state in named.items() if state is _UNKNOWN],
        differences=[_difference(path, parts) for path, parts in found[:_MOST_DIFFERENCES]],
        more_differences=max(0, len(found) - _MOST_DIFFERENCES),
        in_words=of_file.differences if of_file else None,
    )


def file_values_of(step: StepState) -> FileValues | None:
    moments = facts_of(step, [None if state is _UNKNOWN else state for state in _snapshots(step)])
    if moments is None:
        return None
    names = dict.fromkeys(name for facts in moments for name in facts or ())
    rows = {name: ["(unknown)" if f is None else f.get(name, "(absent)") for f in moments] for name in names}
    telling = [name for name, texts in rows.items() if _is_telling(*texts)]
    shown = sorted(telling, key=lambda name: _is_explained(*rows[name])) or list(rows)
    differences = [Difference(path=name, **dict(zip(_MOMENTS, rows[name], strict=True))) for name in shown]
    return FileValues(dict(zip(_MOMENTS, moments, strict=True)), differences)


def was_never_seen(step: StepState) -> bool:
    """Whether its case is open only because reads show no change, and none ever showed one. A retry cannot end that."""
    reading = _last_reading(step)
    if step.case is None or step.case.reason is not CaseReason.UNCONFIRMED or reading is None:
        return False
    doubt = evidence.doubt_about_absence(step, evidence.needs_result(step, reading))
    return reading.seen == Seen.REVERSED and doubt is not None


def _snapshots(step: StepState) -> list[Any]:
    intent, reading = step.intent, _last_reading(step)
    before = _UNKNOWN if intent.prior == UNKNOWN and intent.before is None else intent.before
    after = step.after[-1] if step.after else _UNKNOWN
    if not step.after and step.finish is not None and step.finish.seen == Seen.REVERSED:
        after = before
    if reading is None:
        return [before, after, _UNKNOWN]
    by_word: dict[str, Any] = {Seen.REVERSED: before, Seen.APPLIED: after}
    return [before, after, reading.value[0] if reading.value else by_word.get(reading.seen, _UNKNOWN)]


def _probed(step: StepState) -> list[Any]:
    prior, reading = step.intent.prior, _last_reading(step)
    before = _UNKNOWN if prior in (None, UNKNOWN) else prior
    return [before, str(Seen.APPLIED) if step.witnessed else _UNKNOWN, _UNKNOWN if reading is None else reading.seen]


def _last_reading(step: StepState) -> events.Reading | None:
    for event in reversed(step.trail):
        data = event.data
        for reading in (data.after, data.before) if isinstance(data, events.UndoReported) else (data,):
            if isinstance(reading, events.Reading) and reading.seen != UNKNOWN:
                return reading
    return None


def _places(path: str, states: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    known = [state for state in states if state is not _UNKNOWN]
    if _are_equal(known):
        return
    # What did not exist at one of the three moments can still be compared part by part at the other two.
    present = [state for state in known if state is not None and state is not _ABSENT]
    keys: list[Any] = []
    if all(isinstance(state, dict) for state in present):
        keys = list(dict.fromkeys(key for state in present for key in state))
    elif all(isinstance(state, list) and len(state) == len(present[0]) for state in present):
        keys = list(range(len(present[0])))
    if not keys or _are_equal(present):
        yield path, states
        return
    for key in keys:
        yield from _places(f"{path}.{key}" if path else str(key), [_part(state, key) for state in states])


def _are_equal(states: list[Any]) -> bool:
    return all(state == states[0] for state in states)


def _part(state: Any, key: Any) -> Any:
    if isinstance(state, dict):
        return state.get(key, _ABSENT)
    if isinstance(state, list):
        return state[key]
    return state if state is _UNKNOWN else _ABSENT


def _is_explained(before: Any, after: Any, read: Any) -> bool:
    """The other places are someone else's work. They come first, so that a list that is cut short still has them."""
    return read in (before, after)


def _is_telling(before: str, after: str, read: str) -> bool:
    """A file that has come or gone differs in everything, and one row is enough to say so."""
    present = {before, after, read} - {"(unknown)", "(absent)"}
    return len(present) > 1 or (read in present and not _is_explained(before, after, read))


def _difference(path: str, states: list[Any]) -> Difference:
    words = {id(_ABSENT): "(absent)", id(_UNKNOWN): "(unknown)"}
    texts = [json.dumps(state, ensure_ascii=False) for state in states if id(state) not in words]
    partings = sorted({_parting(*pair) for pair in combinations(texts, 2) if pair[0] != pair[1]})
    shown = (_excerpt(text, partings or [0]) for text in texts)
    before, after, read = (words.get(id(state)) or next(shown) for state in states)
    return Difference(path=clip(path, _LONGEST_TEXT), before=before, after=after, read=read)


def _parting(one: str, other: str) -> int:
    unequal = (at for at, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs)
    return next(unequal, min(len(one), len(other)))


def _excerpt(text: str, partings: list[int]) -> str:
    """A long text around each place where two of the three part, so that unequal values never look alike."""
    if len(text) <= _LONGEST_TEXT:
        return text
    shown, reached = "", 0
    for parting in partings:
        start = max(reached, parting - _SHOWN_BEFORE_A_CHANGE)
        if start < len(text):
            end = start + _LONGEST_TEXT // len(partings)
            shown, reached = shown + "…" * (start > reached) + text[start:end], end
    return shown + "…" * (reached < len(text))
