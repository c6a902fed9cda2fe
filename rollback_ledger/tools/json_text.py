"""Snapshots that are JSON text. Comparisons need their fields, and a restore needs their very characters."""

from collections.abc import Collection, Iterator
from typing import Any

from rollback_ledger.tools.calls import from_text
from rollback_schemas.snapshots import without

TEXT_FIELD = "$text"
"""Keeps the text beside its fields. It is always ignored."""


def with_fields(value: Any) -> Any:
    """JSON text as data that also holds the text. Anything else stays as it is."""
    if not isinstance(value, str) or isinstance(data := from_text(value), str):
        return value
    text = {TEXT_FIELD: str(value)}
    return data | text if isinstance(data, dict) else [*data, text]


def text_in(snapshot: Any) -> str | None:
    """The text that `with_fields` made this from, if it did."""
    holder = snapshot[-1] if isinstance(snapshot, list) and snapshot else snapshot
    return holder.get(TEXT_FIELD) if isinstance(holder, dict) else None


def for_templates(snapshot: Any) -> Any:
    """So that `{before}` is the text and `{before[title]}` is a field of it, with or without `ignore`."""
    text = text_in(with_fields(snapshot))
    return snapshot if text is None else _Text(text)


def out_of_reach(snapshot: Any, ignore: Collection[str]) -> str | None:
    """Why `ignore` would silently do nothing. A field that is merely absent is no reason: it may come later."""
    if isinstance(snapshot, str):
        return "it is text, and not a JSON object or list" if snapshot.strip() else None
    for path, text in _texts(without(snapshot, [*ignore, TEXT_FIELD]), ""):
        data = from_text(text)
        if data != without(data, ignore) or data != without(data, ignore, path):
            return f"the fields are inside the text of `{path[:-1]}`. Pick that with the snapshot's `field`"
    return None


def _texts(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, f"{path}{key}.")


class _Text(str):
    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, slice) else from_text(str(self))[key]
