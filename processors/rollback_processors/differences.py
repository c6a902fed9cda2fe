"""A case's evidence: the state before the action, after it and as last read, and where those differ."""

import json
from collections.abc import Iterator
from typing import Any

from rollback_processors.core import StepState
from rollback_processors.core.run.state import CaseState
from rollback_schemas import events
from rollback_schemas.limits import clip
from rollback_schemas.reports import Difference, Values
from rollback_schemas.snapshots import without
from rollback_schemas.vocabulary import UNKNOWN, CaseReason, Method, Seen

_REASONS = (CaseReason.CONFLICT, CaseReason.UNCONFIRMED, CaseReason.DRIFTED)
_MOST_DIFFERENCES = 20
_LONGEST_TEXT = 200
_SHOWN_BEFORE_A_CHANGE = 40
_ABSENT, _UNKNOWN = object(), object()


def values_of(step: StepState, case: CaseState) -> Values | None:
    if case.reason not in _REASONS or not step.can_probe:
        return None
    states = _snapshots(step) if step.method is Method.SNAPSHOT else _probed(step)
    named = dict(zip(("before", "after", "read"), states, strict=True))
    found = list(_places("", [without(state, step.intent.ignore) for state in states])) or [("", states)]
    return Values(
        **{name: state for name, state in named.items() if state is not _UNKNOWN},
        unknown=[name for name, state in named.items() if state is _UNKNOWN],
        differences=[_difference(path, parts) for path, parts in found[:_MOST_DIFFERENCES]],
        more_differences=max(0, len(found) - _MOST_DIFFERENCES),
    )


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
    if all(state == known[0] for state in known):
        return
    keys: list[Any]
    if all(isinstance(state, dict) for state in known):
        keys = list(dict.fromkeys(key for state in known for key in state))
    elif all(isinstance(state, list) and len(state) == len(known[0]) for state in known):
        keys = list(range(len(known[0])))
    else:
        yield path, states
        return
    for key in keys:
        yield from _places(f"{path}.{key}" if path else str(key), [_part(state, key) for state in states])


def _part(state: Any, key: Any) -> Any:
    if state is _UNKNOWN:
        return state
    return state.get(key, _ABSENT) if isinstance(state, dict) else state[key]


def _difference(path: str, states: list[Any]) -> Difference:
    words = {id(_ABSENT): "(absent)", id(_UNKNOWN): "(unknown)"}
    texts = [json.dumps(state, ensure_ascii=False) for state in states if id(state) not in words]
    # Long values are shown from where they part.
    shared = next((at for at, column in enumerate(zip(*texts, strict=False)) if len(set(column)) > 1), None)
    shared = min(map(len, texts), default=0) * (len(set(texts)) > 1) if shared is None else shared
    start = max(0, shared - _SHOWN_BEFORE_A_CHANGE) if any(len(text) > _LONGEST_TEXT for text in texts) else 0
    shown = iter(clip(f"…{text[start:]}" if start else text, _LONGEST_TEXT) for text in texts)
    before, after, read = (words.get(id(state)) or next(shown) for state in states)
    return Difference(path=clip(path, _LONGEST_TEXT), before=before, after=after, read=read)
