"""Appending a line, and taking out that line and no other."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rollback_ledger.connectors.files import attributes, scanning
from rollback_ledger.connectors.files.cutting import finish_cut, plan_cut
from rollback_ledger.connectors.files.entries import in_its_folder
from rollback_ledger.connectors.files.errors import explaining, refusing
from rollback_ledger.connectors.files.line_format import LineFormat, format_for
from rollback_ledger.connectors.files.locks import name_lock, open_exclusive
from rollback_ledger.connectors.files.notes import Note, open_note, write_note
from rollback_processors.storage.line_index import Line, LineIndex, Version, open_index
from rollback_producers import disk
from rollback_producers.errors import Conflict
from rollback_producers.site import sync_directory
from rollback_producers.step import Step, current_step

_PAGE_BYTES = 4096


def append_line(path: Path, line: str) -> None:
    step = current_step()
    with ExitStack() as held:
        with refusing(path, disk.site_of(step)):
            file = held.enter_context(_line_file(step))
            descriptor, created = held.enter_context(file.open_to_append())
            facts = file.append(descriptor, step.idempotency_key, line, created)
        # The marked note is record enough. If the index has no room now, the file's next user fills it in.
        with suppress(OSError):
            file.record_append(facts)


def remove_line(step: Step) -> None:
    with explaining(step.args["path"], disk.site_of(step), "The undo is not finished."), _line_file(step) as file:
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
        if loss := attributes.lost_by_writing(descriptor):
            raise OSError(f"the system would take away its {loss} when the line is written")
        before = self._current(descriptor)
        form = format_for(descriptor, before.size, text)
        has_text = before.size > scanning.first_line_start(descriptor, form)
        end = scanning.text_before(descriptor, before.size) if has_text else b""
        lead = form.ending if end and not end.endswith(form.separator) else ""
        data = lead + text + form.ending
        line = Line(
            key=key,
            state="standing",
            text=text + form.ending,
            version=before.id,
            start=before.size + len(form.encode(lead)),
            made_room=bool(lead) or (created and not before.size),
            alone=not (lead and end.endswith(form.encode(text)))
            and next(scanning.copies(descriptor, form.encode(text + form.ending), form), None) is None,
            above=scanning.line_above(descriptor, before.size, form),
            encoding=form.encoding,
        )
        facts = {"doing": "append", "line": line, "before": before, "data": data}
        write_note(self._note, facts)
        with open_note(self._note) as note:
            self._write(descriptor, form.encode(data), note, before.size)
        return facts

    def _write(self, descriptor: int, data: bytes, note: Note, size_before: int) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.write(descriptor, data[written:])
            note.mark()
            os.fsync(descriptor)  # Some file systems say only now that they are full.
        except OSError:
            if written:
                with explaining(self._path, None, "The line, or a part of it, is in the file."):
                    if note.marked:
                        note.mark(done=False)
                    os.ftruncate(descriptor, size_before)
            self._note.unlink()
            raise

    def record_append(self, facts: dict[str, Any]) -> None:
        before, data = Version(*facts["before"]), _data_of(facts)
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
            if loss := attributes.lost_by_writing(descriptor):
                raise self._conflict(f"the system would take away the {loss} that the file now has")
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
        first_page = _data_of(facts)[: _PAGE_BYTES - before.size % _PAGE_BYTES]  # A write can end there.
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
        form = _format_of(line)
        starts = list(islice(scanning.copies(descriptor, form.encode(line.text), form), 2))
        if not starts:
            raise self._conflict("someone else has edited, moved or removed the line")
        if len(starts) > 1 or not line.alone or self._index.has_twin(line):
            raise self._conflict("the file has been edited, and it cannot be told which of the equal lines is ours")
        if starts[0] != line.start and line.start and scanning.line_above(descriptor, starts[0], form) != line.above:
            raise self._conflict("the file has been edited around the line, so the one there may be someone else's")
        found = line._replace(version=current.id, start=starts[0], made_room=line.made_room and starts[0] == line.start)
        self._index.put(found, current)
        return found

    def _plan_removal(self, descriptor: int, line: Line, current: Version) -> None:
        form = _format_of(line)
        text, ending = form.encode(line.text), form.encode(form.ending)
        start, end = line.start, line.start + len(text)
        if os.pread(descriptor, len(text), start) != text:
            raise self._conflict("something that does not take the lock is writing to the file")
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


def _data_of(facts: dict[str, Any]) -> bytes:
    return _format_of(Line(*facts["line"])).encode(facts["data"])


def _format_of(line: Line) -> LineFormat:
    return LineFormat(line.encoding, "\r\n" if line.text.endswith("\r\n") else line.text[-1])
