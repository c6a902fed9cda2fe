"""The arguments and snapshots of the files connector's steps, in plain words."""

import stat
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from rollback_processors.core import StepState
from rollback_schemas.snapshots import split
from rollback_schemas.vocabulary import Method, Reversibility

Facts = dict[str, str]
"""What is at a step's paths at one moment. A fact that does not apply, such as a link's permissions, is left out."""

_ARGUMENTS = {
    "files.write": {"path", "content", "sha256", "mode"},
    "files.copy": {"source", "path", "sha256", "mode"},
    "files.delete": {"path"},
    "files.move": {"source", "path"},
    "files.make_directory": {"path", "mode"},
}
_KINDS = {
    "absent": "nothing",
    "file": "a file",
    "link": "a symbolic link",
    "empty folder": "an empty folder",
    "folder": "a folder with something in it",
    "special file": "a device, pipe or socket",
    "lost folder": "nothing: its folder is gone",
}
_ENDS_OF_A_MOVE = ("source: ", "destination: ")
_OF_NO_BYTES = sha256().hexdigest()
_CHECKSUM_SHOWN = 12


class _Entry(NamedTuple):
    """As the connector records it. Format 1 had no attributes or inode."""

    kind: str
    sha256: str = ""
    mode: int = 0
    target: str = ""
    owner: tuple[int, int] | None = None
    attributes: str | None = None
    inode: str = ""


_ENTRIES = TypeAdapter(list[_Entry])


def is_the_connectors(action: str, reversibility: Reversibility, args: dict[str, Any]) -> bool:
    """An app's own action can have any name, and a field called `mode` that means something else."""
    return reversibility is Reversibility.FILE_STATE and args.keys() == _ARGUMENTS.get(action)


def arguments_in_words(action: str, reversibility: Reversibility, args: dict[str, Any]) -> dict[str, Any]:
    """Any other action's are as they were recorded."""
    if not is_the_connectors(action, reversibility, args):
        return args
    return dict(_argument(action, name, value) for name, value in args.items())


def facts_of(step: StepState, snapshots: Sequence[Any]) -> list[Facts | None] | None:
    """Of the snapshots before the action, after it and as read, each of which is `None` if it is not known."""
    if step.method is not Method.SNAPSHOT or not is_the_connectors(
        step.intent.action, step.reversibility, step.intent.args
    ):
        return None
    moments = [None if snapshot is None else _entries(step, snapshot) for snapshot in snapshots]
    if moments.count(None) > list(snapshots).count(None):
        return None  # They are not what this version of the connector records.
    before, after, _ = (entries or [] for entries in moments)
    return [None if entries is None else dict(_facts(entries, before, after)) for entries in moments]


def _entries(step: StepState, snapshot: Any) -> list[_Entry] | None:
    try:
        entries = _ENTRIES.validate_python(split(snapshot)[0])
    except ValidationError:
        return None
    paths = 2 if step.intent.action == "files.move" else 1
    fits = len(entries) == paths and all(entry.kind in _KINDS and _is_a_mode(entry.mode) for entry in entries)
    return entries if fits else None


def _argument(action: str, name: str, value: Any) -> tuple[str, Any]:
    if name == "mode" and _is_a_mode(value):
        # The umask takes from a new folder's.
        return "permissions" + " at most" * (action == "files.make_directory"), _permissions(value)
    if name == "sha256" and isinstance(value, str):
        return "checksum", value[:_CHECKSUM_SHOWN]
    return name, "not recorded" if name == "content" else value


def _facts(entries: list[_Entry], before: list[_Entry], after: list[_Entry]) -> Iterator[tuple[str, str]]:
    for index, entry in enumerate(entries):
        end = _ENDS_OF_A_MOVE[index] if len(entries) > 1 else ""
        yield f"{end}what is there", _KINDS[entry.kind]
        if entry.kind == "file":
            yield f"{end}content", _content(entry, index, before, after)
            yield f"{end}permissions", _permissions(entry.mode)
        if entry.kind == "link":
            yield f"{end}points to", entry.target
        if entry.owner is not None:
            yield f"{end}owner", "user {}, group {}".format(*entry.owner)
        if entry.attributes is not None:
            some = f"some (checksum {entry.attributes[:_CHECKSUM_SHOWN]})"
            yield f"{end}access list and extra attributes", some if entry.attributes else "none"
            yield f"{end}shared with other names", f"yes, as file number {entry.inode}" if entry.inode else "no"


def _content(entry: _Entry, index: int, before: list[_Entry], after: list[_Entry]) -> str:
    if entry.sha256 == _OF_NO_BYTES:
        return "empty"
    if before and entry.sha256 == before[index].sha256:
        whose = "the original"
    elif after and entry.sha256 == after[index].sha256:
        whose = "what the action put there"
    else:
        whose = "something else" if before and after else "some content"
    return f"{whose} (checksum {entry.sha256[:_CHECKSUM_SHOWN]})"


def _is_a_mode(value: object) -> bool:
    return type(value) is int and 0 <= value <= 0o7777


def _permissions(mode: int) -> str:
    return stat.filemode(mode)[1:]
