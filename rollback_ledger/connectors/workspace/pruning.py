"""Drops the records of finished steps from a site's journals, and the copies that only they needed."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from rollback_ledger.connectors.workspace import abandoned, journal
from rollback_ledger.connectors.workspace.copies import Copies, LostCopy
from rollback_ledger.connectors.workspace.entries import Entry, needs_copy
from rollback_ledger.connectors.workspace.frames import Frame, Looked, Place, Undone
from rollback_ledger.connectors.workspace.journal import Journal, StepRecord
from rollback_ledger.connectors.workspace.tree import Look
from rollback_ledger.connectors.workspace.turns import locked
from rollback_ledger.connectors.workspace.undoing import earlier_versions_of
from rollback_producers.errors import ResourceBusy
from rollback_producers.site import Site
from rollback_producers.snapshots import Amount, Holder


def prune(site: Site, may_go: Callable[[Holder], bool], pruned: Amount, kept: Amount, *, dry_run: bool) -> None:
    """Adds to the tallies, in which each step counts as a snapshot. A folder that is in use is left for next time."""
    for directory in sorted(journal.journals_of(site).glob("*/")):
        with ExitStack() as held:
            try:
                held.enter_context(locked(site, directory, patience=0))
                is_in_use = False
            except ResourceBusy:
                is_in_use = True
            opened = held.enter_context(journal.opened(site, directory))
            staying = [step for step in opened.steps.values() if is_in_use or not may_go(_holder(step))]
            size = _size_of(directory)
            pruned.snapshots += len(opened.steps) - len(staying)
            kept.snapshots += len(staying)
            left = size if is_in_use else _compact(opened, staying, size, dry_run=dry_run)
            pruned.bytes += max(0, size - left)
            kept.bytes += min(size, left)


def _holder(step: StepRecord) -> Holder:
    return Holder(step.began.step_id, step.began.key, step.began.time)


def _compact(opened: Journal, staying: list[StepRecord], size: int, *, dry_run: bool) -> int:
    """Returns the bytes that are left, which a dry run can only estimate."""
    if not staying:
        if not dry_run:
            shutil.rmtree(opened.directory)
            opened.catch_up()
        return 0
    if len(staying) == len(opened.steps):
        return size
    looks = _looks_needed(opened, staying)
    entries = [entry for look in looks for entry in look.entries.values()]
    for step in staying:
        for change in step.recorded.changes if step.recorded else ():
            entries += [change.before, change.after]
    wanted = {entry.content for entry in entries if entry and needs_copy(entry)} & opened.copies.places.keys()
    if dry_run:
        return size - opened.copies.end + sum(opened.copies.places[content][1] for content in wanted)
    generation, old = journal.new_id(), opened.copies
    places = _copy_over(old, Copies(opened.directory / f"copies-{generation}"), wanted)
    looks[0] = Looked(looks[0].id, looks[0].rules, looks[0].entries, places)
    opened.rewrite(generation, [*looks, *_frames_of(staying)])
    needed = {opened.path, opened.copies.path}
    for key in opened.steps:
        needed |= {earlier_versions_of(opened, key), abandoned.sign_of_life(opened.directory, key)}
    for path in set(opened.directory.iterdir()) - needed:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return _size_of(opened.directory)


def _looks_needed(opened: Journal, staying: list[StepRecord]) -> list[Looked]:
    """The latest, for the next step to build on, and all since a step began that is still open."""
    assert opened.rules is not None
    ids = list(opened.looks)
    first = min([len(ids) - 1, *(ids.index(step.began.look) for step in staying if step.recorded is None)])
    later: dict[bytes, Entry | None] = {}
    looks = []
    for look_id in reversed(ids[first + 1 :]):
        replaced = opened.looks[look_id]
        entries = {path: later.get(path, opened.tree.entries.get(path)) for path in replaced}
        looks.append(Looked(look_id, opened.rules, entries, {}))
        later.update(replaced)
    whole = opened.view(Look(ids[first])).among(opened.tree.entries)
    return [Looked(ids[first], opened.rules, dict(whole), {}), *reversed(looks)]


def _copy_over(old: Copies, new: Copies, wanted: set[bytes]) -> dict[bytes, Place]:
    with new.adding() as batch:
        for content in sorted(wanted, key=old.places.__getitem__):
            try:
                batch.store(old.pieces(content))
            except LostCopy:
                continue  # The undo that needs it becomes a case, as it would have before.
    return batch.places


def _frames_of(staying: list[StepRecord]) -> Iterator[Frame]:
    for step in staying:
        yield from filter(None, (step.began, step.recorded))
    # An older step is undone after a newer one, and so is the last to have written.
    for step in reversed(staying):
        if step.undone:
            yield Undone(step.began.key, tuple(step.undone))
        if step.restoring is not None:
            yield step.restoring


def _size_of(directory: Path) -> int:
    return sum(path.lstat().st_size for path in directory.rglob("*") if not path.is_dir())
