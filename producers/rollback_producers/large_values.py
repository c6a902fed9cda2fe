"""Arguments and snapshots that no event has room for. The site keeps them, and the event says where."""

from hashlib import sha256
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from rollback_producers import disk
from rollback_producers.site import NO_ROOM, Site
from rollback_producers.snapshots import Snapshots
from rollback_producers.step import Step
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.limits import MAX_EVENT_BYTES
from rollback_schemas.records import Payload, replace
from rollback_schemas.snapshots import split, with_types

_PayloadType = TypeVar("_PayloadType", bound=Payload)

_KEPT = "kept"
"""In a value's types: the SHA-256 of the file that has its data and its real types."""
_ROOM_IN_AN_EVENT = MAX_EVENT_BYTES // 4
_SHORTEST_KEPT = 256


class LargeValues:
    """For one step."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._site = disk.site_of(step)

    def moved_out_of(self, payload: _PayloadType) -> _PayloadType | None:
        """An intent or a step's end with its largest values at the site, or `None` if it has no large ones."""
        args, types = dict(getattr(payload, "args", {})), dict(getattr(payload, "types", None) or {})
        snapshots = [getattr(payload, "before", None), *getattr(payload, "expected", ())]
        values: dict[str | int, Any] = {name: (data, types.get(name)) for name, data in args.items()}
        values |= dict(enumerate(map(split, snapshots)))
        bodies = {place: to_json(value) for place, value in values.items()}
        size = whole_size = sum(map(len, bodies.values()))
        for place, body in sorted(bodies.items(), key=lambda entry: -len(entry[1])):
            if size <= _ROOM_IN_AN_EVENT or len(body) < _SHORTEST_KEPT:
                break
            size -= len(body)
            if isinstance(place, str):
                args[place], types[place] = self._keep(body)
            else:
                snapshots[place] = with_types(*self._keep(body))
        if size == whole_size:
            return None
        moved = {
            "kept_at": self._site.id,
            "args": args,
            "types": types,
            "before": snapshots[0],
            "expected": tuple(snapshots[1:]),
        }
        changes: dict[str, Any] = {name: moved[name] for name in moved.keys() & payload.__struct_fields__}
        return replace(payload, **changes)

    def keep_snapshot(self, snapshot: Any) -> Any:
        return with_types(*self._keep(to_json(split(snapshot))))

    def _keep(self, body: bytes) -> tuple[str, dict[str, str]]:
        digest = sha256(body).hexdigest()
        try:
            Snapshots(self._site).store([body], digest, self._step)
        except OSError as error:
            trouble = NO_ROOM.get(error.errno, "cannot be used")
            raise InvalidInput(f"The site's folder {self._site.directory} {trouble}: {error.strerror}.") from None
        return f"({len(body):,} bytes, kept at the site in snapshots/{digest}/content)", {_KEPT: digest}


def is_kept(types: Any) -> bool:
    return isinstance(types, dict) and _KEPT in types


def whole_command(command: Command, site: Site) -> Command:
    if command.site is None or command.types is None:
        return command
    args, types = whole_arguments(command.args, command.types, site)
    before, *expected = (whole_snapshot(snapshot, site) for snapshot in (command.before, *command.expected))
    return replace(command, args=args, types=types, before=before, expected=tuple(expected))


def whole_arguments(
    args: dict[str, Any], types: dict[str, Any] | None, site: Site
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    if not types or not any(map(is_kept, types.values())):
        return args, types
    args, types = dict(args), dict(types)
    for name, its in types.items():
        if is_kept(its):
            args[name], types[name] = _fetch(its[_KEPT], site)
    return args, types


def whole_snapshot(snapshot: Any, site: Site) -> Any:
    _, types = split(snapshot)
    return with_types(*_fetch(types[_KEPT], site)) if is_kept(types) else snapshot


def _fetch(digest: str, site: Site) -> tuple[Any, Any]:
    body = Snapshots(site).find(digest).read_bytes() if digest.isalnum() else b""
    if sha256(body).hexdigest() != digest:
        raise LedgerError(f"A large value is damaged in {site.directory}. Restore it: its SHA-256 was {digest}.")
    data, types = from_json(body)
    return data, types
