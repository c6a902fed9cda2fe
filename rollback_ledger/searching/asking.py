"""Reads what a person asks for into a search, and says how it was read."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rollback_ledger.searching.times import When, Zone, read_time, read_zone, time_in_words
from rollback_schemas.errors import InvalidInput
from rollback_schemas.labels import check_labels
from rollback_schemas.limits import check_name
from rollback_schemas.searches import RunSearch, check_search
from rollback_schemas.vocabulary import RunStatus

Labels = Mapping[str, str] | Sequence[str]
"""The latter as `name=value`."""


class Asked(NamedTuple):
    wanted: RunSearch
    reading: str
    """A sentence on how the times were read. It is empty if there are none."""
    in_words: str
    """The whole filter, with absolute times."""

    @property
    def is_empty(self) -> bool:
        return self.wanted == RunSearch()


def read_search(
    *,
    labels: Labels | None = None,
    search: str | None = None,
    since: When | None = None,
    until: When | None = None,
    status: str | None = None,
    app: str | None = None,
    zone: str | None = None,
    now: float | None = None,
) -> Asked:
    """Only `None` leaves a filter out. An empty text is refused: it is mostly a shell variable that was not set.

    `zone` is for times that name none, and is this machine's by default. Times such as `2h` count back from `now`.
    """
    now = time.time() if now is None else now
    default_zone = None if zone is None else read_zone(zone)
    wanted = RunSearch(
        labels=() if labels is None else _read_labels(labels),
        text=search.strip() if isinstance(search, str) else search,
        since=_read_bound("since", since, default_zone, now),
        until=_read_bound("until", until, default_zone, now),
        status=None if status is None else _read_status(status),
        app=None if app is None else check_name(app, "app"),
    )
    check_search(wanted)
    bounds = [
        (name, typed, moment, time_in_words(moment, default_zone))
        for name, typed, moment in (("since", since, wanted.since), ("until", until, wanted.until))
        if moment is not None
    ]
    read = " and ".join(
        f"{name} {str(typed).strip()!r} as {words}{' (in the future)' * (moment > now)}"
        for name, typed, moment, words in bounds
    )
    if wanted.since is not None and wanted.until is not None and wanted.since >= wanted.until:
        raise InvalidInput(f"`since` must be earlier than `until`, but this reads {read}.")
    parts = [f"label {name}={value}" for name, value in wanted.labels]
    parts += [] if wanted.text is None else [f"text {wanted.text!r}"]
    parts += [f"{name} {value}" for name, value in (("status", wanted.status), ("app", wanted.app)) if value]
    parts += [f"{name} {words}" for name, _, _, words in bounds]
    where = f", for the zone {default_zone}" if isinstance(default_zone, ZoneInfo) else ""
    return Asked(wanted, read and f"Read {read}{where}.", ", ".join(parts))


def _read_labels(labels: Labels) -> tuple[tuple[str, str], ...]:
    if not isinstance(labels, list | tuple):
        return tuple(check_labels(labels).items())
    pairs: dict[str, str] = {}
    for text in labels:
        name, sign, value = (part.strip() for part in str(text).partition("="))
        if not (name and sign and value):
            raise InvalidInput(f"label: write a name and a value, as in version=7, not {str(text)[:80]!r}.")
        if pairs.setdefault(name, value) != value:
            raise InvalidInput(f"label: {name[:80]!r} is given two values, and no run has both.")
    return tuple(check_labels(pairs).items())


def _read_bound(name: str, when: When | None, zone: Zone, now: float) -> float | None:
    if isinstance(when, str) and not when.strip():
        raise InvalidInput(f"{name}: it is empty. Give a time such as 2h, or leave it out.")
    try:
        return None if when is None else read_time(when, zone, now)
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None


def _read_status(status: str) -> RunStatus:
    try:
        return RunStatus(str(status).lower())
    except ValueError:
        raise InvalidInput(f"status: {str(status)[:80]!r} is none of {', '.join(RunStatus)}.") from None
