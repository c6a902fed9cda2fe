"""What agents recorded of a run, read without folding it, which would take twenty times as long."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import DecodeError, Raw, Struct
from msgspec.json import Decoder

from rollback_producers.large_values import is_kept
from rollback_producers.secrets import MASK
from rollback_schemas import events

_STEP_EVENTS = (events.StepStarted.TYPE, events.StepDeferred.TYPE, events.StepFinished.TYPE)
_WANTED = frozenset([events.RunStarted.TYPE, events.RunResumed.TYPE, *_STEP_EVENTS])
_NAMES_A_SECRET = re.compile(
    r"(?i)(pass(word|wd|phrase)|secret|token|(api|access|private|secret)[_-]?key|authorization|credentials?|cookie)$"
)


class _Envelope(Struct):
    type: str
    data: Raw


class Recorded(Struct):
    """The fields of an agent's event that a search has any use for. Snapshots and errors are not among them."""

    owner: str
    labels: dict[str, str | int] | None = None
    parent: str | None = None
    action: str | None = None
    resource: str | None = None
    args: dict[str, Any] = {}
    types: dict[str, Any] | None = None
    result: Any = None


_read_envelope, _read_data = Decoder(_Envelope).decode, Decoder(Recorded).decode


class Record(Struct):
    start: Recorded
    owners: set[str]
    steps: list[Recorded]
    """Their intents and their ends."""


def record_of(bodies: Iterable[bytes]) -> Record | None:
    """`None` until the run has started. A second agent that tried the same run id adds nothing."""
    record = None
    for kind, data in _readable(bodies):
        if record is None:
            record = Record(data, {data.owner}, []) if kind == events.RunStarted.TYPE else None
        elif kind == events.RunResumed.TYPE:
            record.owners.add(data.owner)
        elif kind in _STEP_EVENTS and data.owner in record.owners:
            record.steps.append(data)
    return record


def steps_without_a_start(bodies: Iterable[bytes]) -> list[Recorded]:
    """Of a run whose first event was set aside as unreadable."""
    return [data for kind, data in _readable(bodies) if kind in _STEP_EVENTS]


def texts_of(steps: Iterable[Recorded]) -> Iterator[str]:
    for step in steps:
        found: list[str] = []
        _collect([step.action, step.resource, step.result], found)
        for name, value in step.args.items():
            if not (_names_a_secret(name) or is_kept((step.types or {}).get(name))):
                _collect(value, found)
        for text in found:
            yield from text.split(MASK)


def _readable(bodies: Iterable[bytes]) -> Iterator[tuple[str, Recorded]]:
    for body in bodies:
        try:
            envelope = _read_envelope(body)
            if envelope.type in _WANTED:
                yield envelope.type, _read_data(envelope.data)
        except (DecodeError, UnicodeError, RecursionError):
            continue  # The fold has opened a case for it.


def _collect(value: Any, found: list[str]) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            found.append(key)
            if not _names_a_secret(key):
                _collect(item, found)
    elif isinstance(value, list):
        for item in value:
            _collect(item, found)
    elif value is not None and not isinstance(value, bool):
        found.append(str(value))


@lru_cache(maxsize=1_024)
def _names_a_secret(name: str) -> bool:
    """A value is masked only from the step that marks it as secret, so an earlier step may have it in the open."""
    return _NAMES_A_SECRET.search(name) is not None
