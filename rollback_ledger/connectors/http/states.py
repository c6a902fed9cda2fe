"""What a read found at a URL, and how that is kept as a snapshot."""

from dataclasses import dataclass
from typing import Any

from rollback_ledger.connectors.http.errors import HttpError
from rollback_ledger.connectors.http.records import Record

# A snapshot is the record itself, so that `ignore` and a case's differences spell its fields as the server does.
URL, GONE, REWRITTEN, UNSHOWN, NOTES = "(url)", "(gone)", "(written again)", "(never shown)", "(notes)"
"""The connector's own fields. `NOTES` is left out of comparisons."""

_FORMAT = 1


@dataclass(frozen=True)
class State:
    fields: Record
    """A JSON record, or the hash, size and type of raw content. One that is marked as deleted still has them."""
    is_gone: bool = False
    etag: str | None = None
    content: bytes | None = None

    def as_snapshot(self, url: str, **notes: Any) -> Record:
        shown = {GONE: True} if self.is_gone else self.fields
        return {**shown, URL: url, NOTES: {"format": _FORMAT, "etag": self.etag, **notes}}

    @classmethod
    def from_snapshot(cls, snapshot: Record) -> "State":
        notes = snapshot[NOTES]
        if notes["format"] > _FORMAT:
            raise HttpError("A newer release of Rollback Ledger recorded this step. Upgrade this worker.")
        fields = {key: value for key, value in snapshot.items() if key not in (URL, GONE, REWRITTEN, NOTES)}
        return cls(fields, GONE in snapshot, notes["etag"], notes.get("content"))


NOTHING = State({}, is_gone=True)
