"""The lock file: the tags as they were last reviewed, with when that was and why any of them was loosened."""

import json
import re
from collections.abc import Collection
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import ValidationError

from rollback_ledger.review.differences import Difference
from rollback_ledger.review.entries import Entry, Strict, Tags
from rollback_ledger.user_files.text import decode_text, parse_json
from rollback_schemas.envelope import explain
from rollback_schemas.errors import InvalidInput

FORMAT_VERSION = 2

_DAY = 86_400


class Loosening(Strict):
    on: date
    changes: list[str]
    reason: str


class Lock(Tags):
    format: int
    reviewed_on: dict[str, date]
    loosenings: tuple[Loosening, ...] = ()

    def due_for_review(self, today: date) -> list[str]:
        return [name for name, entry in self.actions.items() if self._is_due(name, entry, today)]

    def _is_due(self, name: str, entry: Entry, today: date) -> bool:
        age = today - self.reviewed_on.get(name, date.min)
        return entry.review_every is not None and age.days * _DAY >= entry.review_every


def default_path(app: str) -> Path:
    return Path(("-".join(re.findall(r"\w+", app)) or "catalog") + ".lock.json")


def relock(
    tags: Tags, old: Lock | None, found: list[Difference], *, today: date, reason: str, reviewed: Collection[str]
) -> Lock:
    """The lock that accepts `found`. A tag counts as reviewed today if it changed, or if `reviewed` names it."""
    loosenings = list(old.loosenings) if old else []
    if loosened := [f"{each.action or '(catalog)'}: {each.change}" for each in found if each.loosens]:
        if not reason.strip():
            raise InvalidInput('Nothing was written. To accept a loosening, say why it is safe with --reason "...".')
        loosenings.append(Loosening(on=today, changes=loosened, reason=reason.strip()))
    fresh = {difference.action for difference in found}
    for pattern in reviewed:
        named = [name for name in tags.actions if name == pattern or fnmatchcase(name, pattern)]
        if not named:
            raise InvalidInput(f"Nothing was written: no tag is named {pattern!r}. `catalog show` lists them.")
        fresh.update([pattern] if pattern in named else named)
    earlier = old.reviewed_on if old else {}
    reviewed_on = {name: today if name in fresh else earlier.get(name, today) for name in tags.actions}
    return Lock(**dict(tags), format=_format_for(tags), reviewed_on=reviewed_on, loosenings=tuple(loosenings))


def _format_for(tags: Tags) -> int:
    """The oldest that can hold them, so that an older release refuses only a file that it cannot judge."""
    is_newer = any(
        entry.ignore or entry.independent or entry.require_snapshot or entry.learns_its_effect
        for entry in tags.actions.values()
    )
    return 2 if is_newer else 1


def read_lock(path: Path) -> Lock | None:
    """`None` if there is no such file."""
    try:
        text = decode_text(path.read_bytes())
    except FileNotFoundError:
        return None
    except UnicodeError as error:
        raise _unreadable(path, str(error)) from None
    try:
        # Given bytes, this also copes with UTF-16 that has no byte order mark.
        raw = parse_json(text.encode())
    except (ValueError, RecursionError) as error:
        conflicted = re.search(r"^<{7}", text, re.MULTILINE)
        raise _unreadable(path, "it has an unresolved merge conflict" if conflicted else str(error)) from None
    version = raw.get("format") if isinstance(raw, dict) else None
    if version is None:
        raise _unreadable(path, "it has no `format` number")
    if type(version) is not int or version < 1:
        raise _unreadable(path, "its `format` must be a whole number from 1, with no quotes or decimal point")
    if version > FORMAT_VERSION:
        raise InvalidInput(
            f"{path} has lock format {version}, which is newer than this version's {FORMAT_VERSION}. "
            "It was left as it is. Upgrade rollback-ledger."
        )
    try:
        return Lock.model_validate(raw)
    except ValidationError as error:
        raise _unreadable(path, explain(error)) from None


def write_lock(path: Path, lock: Lock) -> None:
    fields = {"format": lock.format, **lock.model_dump(mode="json", by_alias=True, exclude_defaults=True)}
    text = json.dumps(fields, indent=2, ensure_ascii=False) + "\n"
    path = path.resolve()
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_bytes(text.encode(errors="backslashreplace"))
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InvalidInput(f"Cannot write {path}: {error.strerror}. Choose another place with --file.") from None


def _unreadable(path: Path, cause: str) -> InvalidInput:
    return InvalidInput(
        f"{path} is not a readable lock file: {cause}. It was left as it is. "
        "Restore it from version control, then run `rollback-ledger catalog lock` again."
    )
