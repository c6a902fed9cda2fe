"""A site's copies of overwritten and deleted files, and of values too large for an event.

Each is `snapshots/SHA256/content`, beside one small file for each step that holds it. Holders are named here, and not
worked out from the log, because several ledgers may share a site. What a step keeps that is not content has a
folder like these to itself, so that it is pruned in the same way.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rollback_producers import disk
from rollback_producers.site import Site
from rollback_producers.step import Step
from rollback_schemas.errors import LedgerError


class Holder(NamedTuple):
    step_id: str
    idempotency_key: str
    since: float


@dataclass
class Amount:
    snapshots: int = 0
    bytes: int = 0


class Snapshots:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._root = site.directory / "snapshots"

    def keep(self, path: Path, sha256: str, step: Step) -> None:
        """Return once the file's content is durable here. Raises `OSError` if it no longer has this hash."""
        self.store(disk.chunks_of(path), sha256, step)

    def store(self, content: Iterable[bytes], sha256: str, step: Step) -> None:
        folder = self._root / sha256
        with self._lock(sha256):
            _hold(folder, step)
            # An earlier copy is replaced rather than trusted: it may have been damaged since.
            with disk.private_draft(folder / "draft") as draft:
                if disk.digest(disk.copying(content, draft)) != sha256:
                    raise OSError("something that does not take the lock is writing to it")
            disk.rename(folder / "draft", folder / "content")

    def folder_of(self, step: Step) -> Path:
        return self._root / disk.digest([f"step {step.idempotency_key}".encode()])

    def make_folder_of(self, step: Step) -> None:
        folder = self.folder_of(step)
        with self._lock(folder.name):
            _hold(folder, step)

    def find(self, sha256: str) -> Path:
        content = self._root / sha256 / "content"
        if not content.exists():
            raise LedgerError(
                f"The snapshot was pruned, or lost from {self._root}, so nothing was undone. "
                f"Restore it from a backup: its SHA-256 was {sha256}."
            )
        return content

    def prune(self, may_go: Callable[[Holder], bool], *, dry_run: bool) -> tuple[Amount, Amount]:
        """Delete the snapshots that all their holders can spare. Returns what went and what was kept."""
        pruned, kept = Amount(), Amount()
        for folder in sorted(self._root.glob("[0-9a-f]" * 64)):
            with self._lock(folder.name), suppress(FileNotFoundError):  # Another prune may be ahead of us.
                files = sorted(folder.iterdir())
                holders = dict(_holders(files))
                done_with = [file for file, holder in holders.items() if may_go(holder)]
                spared = len(done_with) == len(holders)
                tally = pruned if spared else kept
                tally.snapshots += 1
                tally.bytes += sum(file.stat().st_size for file in files if file.name in ("content", "draft"))
                if not dry_run:
                    # Letting go of one that stays lets its last holder's ledger prune it.
                    for file in files if spared else done_with:
                        file.unlink()
                    if spared:
                        folder.rmdir()
        return pruned, kept

    def _lock(self, sha256: str) -> AbstractContextManager[None]:
        return self._site.lock(f"snapshot\n{sha256}")


def _hold(folder: Path, step: Step) -> None:
    disk.make_private_folder(folder)
    with disk.private_draft(folder / f"step-{disk.name_for(step.idempotency_key)}") as holder:
        disk.write_at(holder, 0, [json.dumps([step.id, step.idempotency_key]).encode()])


def _holders(files: list[Path]) -> Iterator[tuple[Path, Holder]]:
    for file in files:
        # An empty one was cut short by a crash, before its step had changed anything.
        if file.name.startswith("step-") and (text := file.read_bytes()):
            try:
                step_id, key = json.loads(text)
            except (ValueError, TypeError):
                raise LedgerError(f"{file} is damaged. Delete it if no run needs the snapshot beside it.") from None
            yield file, Holder(step_id, key, file.stat().st_mtime)
