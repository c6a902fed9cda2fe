"""Appending a line, and taking out that line and no other."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rollback_ledger.connectors.files import disk, scanning
from rollback_ledger.connectors.files.cutting import finish_cut, plan_cut
from rollback_ledger.connectors.files.entries import in_its_folder
from rollback_ledger.connectors.files.errors import refusing
from rollback_ledger.connectors.files.line_index import Line, LineIndex, Version, open_index
from rollback_ledger.connectors.files.locks import name_lock, open_exclusive
from rollback_ledger.connectors.files.notes import open_note, write_note
from rollback_producers.errors import Conflict
from rollback_producers.site import sync_directory
from rollback_producers.step import Step, current_step
from rollback_schemas.errors import LedgerError

_PAGE_BYTES = 4096


def append_line(path: Path, line: str) -> None:
    step = current_step()
    with ExitStack() as held:
        with refusing(path):
            file = held.enter_context(_line_file(step))
            descriptor, created = held.enter_context(file.open_to_append())
            facts = file.append(descriptor, step.idempotency_key, line, created)
        os.fsync(descriptor)
        file.record_append(facts)


def remove_line(step: Step) -> None:
    with _line_file(step) as file:
        file.remove(step.idempotency_key, step.in_doubt)


@contextmanager
def _line_file(step: Step) -> Iterator["LineFile"]:
    site, path = disk.site_of(step), step.args["path"]
    folder = site.directory / "lines" / disk.name_for(str(path))
    with name_lock(site, path):
        disk.make_private_folder(folder)
        with open_index(folder / "index.db") as index:
            file = LineFile(path, index, folder / "note")
            file.recover()
            yield file


class LineFile:
    """Each change is noted first, then made, then indexed. A note that is found was left by a crash."""

    def __init__(self, path: Path, index: LineIndex, note: Path) -> None:
        self._path = path
        self._index = index
        self._note = note

    @contextmanager
    def open_to_append(self) -> Iterator[tuple[int, bool]]:
        """The locked file, and whether we created it."""
        flags = os.O_RDWR | os.O_APPEND
        with ExitStack() as held:
            while True:
                created = not os.path.lexists(self._path)
                if created:
                    write_note(self._note, {"doing": "create"})
                try:
                    descriptor = held.enter_context(
                        open_exclusive(self._path, flags | os.O_CREAT | os.O_EXCL if created else flags)
                    )
                    break
                except OSError as error:
                    self._note.unlink(missing_ok=True)
                    if not isinstance(error, FileExistsError if created else FileNotFoundError):
                        raise
            try:
                if created:
                    sync_directory(self._path.parent)
                yield descriptor, created
            except BaseException:
                if created and disk.size_of(descriptor) == 0:
                    self._abandon_append(descriptor, created=True)
                raise

    def append(self, descriptor: int, key: str, text: str, created: bool) -> dict[str, Any]:
        """Write the line, or raise with the file as it was."""
        before = self._current(descriptor)
        end = scanning.text_before(descriptor, before.size)
        ending = "\r\n" if end.rpartition(b"\n")[0].endswith(b"\r") else "\n"
        lead = ending if end and not end.endswith(b"\n") else ""
        data = f"{lead}{text}{ending}".encode()
        line = Line(
            key=key,
            state="standing",
            text=text + ending,
            version=before.id,
            start=before.size + len(lead),
            made_room=bool(lead) or (created and not end),
            alone=not (lead and end.endswith(text.encode()))
            and next(scanning.copies(descriptor, data[len(lead) :]), None) is None,
            above=scanning.line_above(descriptor, before.size),
        )
        facts = {"doing": "append", "line": line, "before": before, "data": data.decode()}
        write_note(self._note, facts)
        with open_note(self._note) as note:
            written = 0
            try:
                while written < len(data):
                    written += os.write(descriptor, data[written:])
                note.mark()
            except OSError:
                if written:
                    self._take_back(descriptor, before.size)
                self._note.unlink()
                raise
        return facts

    def _take_back(self, descriptor: int, size: int) -> None:
        try:
            os.ftruncate(descriptor, size)
        except OSError as error:
            # Not an OSError, which would be reported as having changed nothing.
            raise LedgerError(f"Part of the line is in {self._path}, and cannot be removed: {error}.") from error

    def record_append(self, facts: dict[str, Any]) -> None:
        before, data = Version(*facts["before"]), facts["data"].encode()
        after = before._replace(size=before.size + len(data), checksum=disk.checksum([data], before.checksum))
        self._index.put(Line(*facts["line"]), after)
        self._note.unlink()

    def remove(self, key: str, in_doubt: bool) -> None:
        line = self._index.line(key)
        if line is None and not in_doubt:
            raise self._conflict("the site has lost its record of where the line is")
        if line is None or line.state == "removed":
            return
        with self._open_existing() as descriptor:
            if descriptor is None:
                raise self._conflict("the file has been moved or removed")
            if line.state == "standing":
                current = self._current(descriptor)
                self._plan_removal(descriptor, self._locate(descriptor, line, current), current)
                if self._finish_removal(descriptor):
                    return
        raise self._conflict("its write or its undo was interrupted, and what is there now may be someone else's")

    def recover(self) -> None:
        if not self._note.exists():
            return
        with open_note(self._note) as note, self._open_existing() as descriptor:
            facts = note.facts
            if facts["doing"] == "remove":
                self._finish_removal(descriptor)
            elif facts["doing"] == "create":
                self._abandon_append(descriptor, created=True)
            else:
                self._recover_append(descriptor, facts, written=note.marked)

    def _recover_append(self, descriptor: int | None, facts: dict[str, Any], *, written: bool) -> None:
        line = Line(*facts["line"])
        if self._index.line(line.key) is not None:
            self._note.unlink()
        elif written:
            self.record_append(facts)
        elif descriptor is None or self._may_hold(descriptor, facts):
            self._index.put(line._replace(state="unsure"))
            self._note.unlink()
        else:
            self._abandon_append(descriptor, created=line.made_room)

    def _abandon_append(self, descriptor: int | None, *, created: bool) -> None:
        if created and descriptor is not None and disk.size_of(descriptor) == 0:
            disk.unlink(self._path)
        self._note.unlink(missing_ok=True)

    def _may_hold(self, descriptor: int, facts: dict[str, Any]) -> bool:
        """Whether an unmarked append may have been written. If its line is there, it may as well be another's."""
        before = Version(*facts["before"])
        if before.inode != scanning.inode_of(descriptor) or not scanning.begins_as(descriptor, before):
            return True
        first_page = facts["data"].encode()[: _PAGE_BYTES - before.size % _PAGE_BYTES]  # A write can end there.
        return bool(os.pread(descriptor, len(first_page), before.size) == first_page)

    def _current(self, descriptor: int) -> Version:
        known, size = self._index.latest(), disk.size_of(descriptor)
        if known is None or not self._continues(descriptor, known):
            known = Version(known.id + 1 if known else 1, 0, 0, "")
        checksum = disk.checksum(disk.chunks(descriptor, known.size, max(size, known.size)), known.checksum)
        return Version(known.id, size, checksum, scanning.inode_of(descriptor))

    def _continues(self, descriptor: int, version: Version) -> bool:
        return scanning.begins_as(descriptor, version) and not scanning.was_rotated(self._path, descriptor, version)

    def _locate(self, descriptor: int, line: Line, current: Version) -> Line:
        if line.version == current.id:
            return line
        old = self._index.version(line.version)
        if scanning.was_rotated(self._path, descriptor, old):
            raise self._conflict("the file that has the line has been renamed")
        if scanning.begins_as(descriptor, old):
            self._index.carry_over(old, current)
            carried = self._index.line(line.key)
            if carried is not None and carried.version == current.id:
                return carried

        # The file has been edited, so only a line that has never had an equal can be recognised.
        starts = list(islice(scanning.copies(descriptor, line.text.encode()), 2))
        if not starts:
            raise self._conflict("someone else has edited, moved or removed the line")
        if len(starts) > 1 or not line.alone or self._index.has_twin(line):
            raise self._conflict("the file has been edited, and it cannot be told which of the equal lines is ours")
        if starts[0] != line.start and line.start and scanning.line_above(descriptor, starts[0]) != line.above:
            raise self._conflict("the file has been edited around the line, so the one there may be someone else's")
        found = line._replace(version=current.id, start=starts[0], made_room=line.made_room and starts[0] == line.start)
        self._index.put(found, current)
        return found

    def _plan_removal(self, descriptor: int, line: Line, current: Version) -> None:
        text = line.text.encode()
        start, end = line.start, line.start + len(text)
        if os.pread(descriptor, len(text), start) != text:
            raise self._conflict("something that does not take the lock is writing to the file")
        ending = b"\r\n" if text.endswith(b"\r\n") else b"\n"
        if line.made_room and end == current.size and scanning.text_before(descriptor, start).endswith(ending):
            start -= len(ending)
        rest = chain(disk.chunks(descriptor, 0, start), disk.chunks(descriptor, end, current.size))
        after = current._replace(size=current.size - (end - start), checksum=disk.checksum(rest))
        facts = {"doing": "remove", "line": line, "length": end - start, "after": after}
        plan_cut(descriptor, self._note, facts, start, end - start)

    def _finish_removal(self, descriptor: int | None) -> bool:
        """True once a re-read shows the file as it should be without the line."""
        with open_note(self._note) as note:
            line, after = Line(*note.facts["line"]), Version(*note.facts["after"])
        indexed = self._index.line(line.key)
        if indexed is not None and indexed.state == "removed":
            self._note.unlink()
            return True
        remove = self._path if line.made_room and line.start == after.size == 0 else None
        if descriptor is None or scanning.inode_of(descriptor) != after.inode:
            done = note.marked and remove is not None
        else:
            done = finish_cut(descriptor, self._note, remove) and scanning.begins_as(descriptor, after)
        if done:
            self._index.remove(line, note.facts["length"], after)
            self._note.unlink()
        else:
            self._index.put(line._replace(state="unsure"))
            self._note.rename(self._note.with_name(f"interrupted-{disk.name_for(line.key)}"))  # It has the saved bytes.
        return done

    @contextmanager
    def _open_existing(self) -> Iterator[int | None]:
        with ExitStack() as held:
            descriptor = None
            if in_its_folder(self._path) and self._path.is_file() and not self._path.is_symlink():
                with suppress(FileNotFoundError):
                    descriptor = held.enter_context(open_exclusive(self._path, os.O_RDWR))
            yield descriptor

    def _conflict(self, why: str) -> Conflict:
        return Conflict(f"The line was not removed from {self._path}: {why}.")
