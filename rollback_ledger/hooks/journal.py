"""What the hooks keep beside the ledger: the order of turns, the calls in flight, and what a model is yet to hear."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rollback_ledger.hooks.reach import Reach
from rollback_producers import disk
from rollback_schemas.errors import LedgerError

_VERSION = 1


@dataclass(frozen=True)
class Turn:
    conversation: str
    run_id: str
    savepoint: str
    prompt: str
    """Its beginning, with secrets masked. No prompt goes to the ledger, which others may read."""
    began_at: float


@dataclass(frozen=True)
class Claim:
    """The changes that one call's step took, while another call was open."""

    step_id: str
    began_at: float
    before: str
    after: str
    paths: list[str]


@dataclass
class OpenCall:
    key: str
    agent: str
    conversation: str
    subagent: str
    tool: str
    call_id: str
    fingerprint: str
    began_at: float
    reach: Reach
    before: str | None = None
    """The look at the project. A call that only reads has none, and nor has one whose hook was missed."""
    step_id: str = ""
    idempotency_key: str = ""
    claims: list[Claim] = field(default_factory=list)
    disputed: list[str] = field(default_factory=list)
    """Paths that someone else is known to have been at, such as a call of another conversation."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self._turns, self._calls, self._untold = folder / "turns.jsonl", folder / "calls", folder / "untold"
        for each in (self._calls, self._untold):
            disk.make_private_folder(each)

    def add_turn(self, turn: Turn) -> None:
        with self._turns.open("a") as file:
            # The line end comes first, so that a line which a crash cut short spoils no other.
            file.write(f"\n{_written(asdict(turn))}")
            file.flush()
            os.fsync(file.fileno())

    def turns(self) -> Iterator[Turn]:
        """Newest first."""
        lines = self._turns.read_bytes().splitlines() if self._turns.exists() else []
        return (Turn(**fields) for line in reversed(lines) if (fields := self._read(line)))

    def keep(self, call: OpenCall) -> None:
        """Not durably. If this is lost, the call's step is in doubt, and all that has changed since is left alone."""
        (self._calls / call.key).write_text(_written(asdict(call)))

    def forget(self, call: OpenCall) -> None:
        (self._calls / call.key).unlink(missing_ok=True)

    def open_calls(self) -> list[OpenCall]:
        calls = []
        for fields in filter(None, (self._read(path.read_bytes()) for path in self._calls.iterdir())):
            fields |= {"reach": Reach(**fields["reach"]), "claims": [Claim(**claim) for claim in fields["claims"]]}
            calls.append(OpenCall(**fields))
        return sorted(calls, key=lambda call: call.began_at)

    def untold(self, conversation: str) -> list[str]:
        """The ids of the steps that were rewound since the conversation's last prompt."""
        with suppress(FileNotFoundError):
            return list(self._read((self._untold / conversation).read_bytes()).get("steps", ()))
        return []

    def add_untold(self, conversation: str, step_ids: list[str]) -> None:
        content = _written({"steps": [*self.untold(conversation), *step_ids]})
        with disk.private_draft(draft := self._untold / ".draft") as descriptor:
            disk.write_at(descriptor, 0, [content.encode()])
        disk.rename(draft, self._untold / conversation)

    def mark_told(self, conversation: str) -> None:
        (self._untold / conversation).unlink(missing_ok=True)

    def _read(self, content: bytes) -> dict[str, Any]:
        """Empty for what a crash cut short."""
        try:
            fields: dict[str, Any] = json.loads(content)
        except ValueError:
            return {}
        if fields.pop("version") > _VERSION:
            raise LedgerError(f"{self._turns.parent} was written by a newer release of Rollback Ledger. Upgrade it.")
        return fields


def _written(fields: dict[str, Any]) -> str:
    return json.dumps({"version": _VERSION, **fields})
