"""A step's undo, the read that confirms it, and a preview of it. They need only what the site has stored."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rollback_ledger.connectors.workspace.copies import LostCopy
from rollback_ledger.connectors.workspace.entries import as_text, is_file, named, needs_copy
from rollback_ledger.connectors.workspace.frames import Change, Role, Undone
from rollback_ledger.connectors.workspace.journal import Journal, StepRecord
from rollback_ledger.connectors.workspace.planning import Plan, plan_undo
from rollback_ledger.connectors.workspace.present import Present
from rollback_ledger.connectors.workspace.repository_checks import LOCKED, restores_an_object
from rollback_ledger.connectors.workspace.restoring import Restoration, clear_up_after_crash
from rollback_producers import disk
from rollback_producers.errors import Conflict, Covered
from rollback_schemas.errors import LedgerError

_WAITS_FOR_GIT = (0.05, 0.2, 0.5, 1.0)
_CHECKED = (Role.EXACT, Role.INDEX, Role.REF)


class Foresight(NamedTuple):
    restores: tuple[str, ...]
    """Relative paths."""
    conflicts: tuple[str, ...]
    unseen: tuple[str, ...]


def paths_of(changes: Iterable[Change]) -> tuple[str, ...]:
    """A repository's state counts as one path."""
    return tuple(map(as_text, sorted({one.path if one.repository is None else one.repository for one in changes})))


def standing(journal: Journal, step: StepRecord, present: Present) -> list[Change]:
    """What is yet to be undone, and each file that was undone and has become what the step made of it again."""
    undone = (
        change
        for change in (step.recorded.changes if step.recorded else ())
        if change.path in step.undone and journal.last_writer.get(change.path) == step.began.key
    )
    files = (
        change for change in undone if change.role is Role.EXACT and change.repository is None and is_file(change.after)
    )
    return step.pending + [one for one in files if present.shows(one, one.after) and not present.shows(one, one.before)]


def undo(journal: Journal, root: bytes, step: StepRecord, unreported: Sequence[str] = ()) -> None:
    """Restores all that it can, and then raises if anything is left, or if there is more that a person must be told."""
    with Present(root, journal.copies) as present:
        clear_up_after_crash(root, step, present)
    changes, plan, restoration = _prepare(journal, root, step)
    if objects := list(filter(restores_an_object, plan.restores)):
        with Present(root, journal.copies) as present:
            first = Restoration(journal, step, objects, present) if _keeps_its_repository(objects) else None
        if first is not None:
            first.carry_out()
            _require_no_errors(first.errors)
            changes, plan, restoration = _prepare(journal, root, step)
    for key, paths in plan.newer_gone.items():
        if gone := paths & {change.path for change in plan.restores}:
            journal.append(Undone(key, tuple(gone)))
    if plan.restores:
        restoration.carry_out()
    with Present(root, journal.copies) as present:
        checked = (one for one in plan.restores if one.role in _CHECKED or one.path in restoration.errors)
        failed = [change for change in checked if not present.shows(change, change.before)]
    if failed:
        _require_no_errors(restoration.errors)
    left = {change.path for change in (*plan.held, *failed)}
    if done := {change.path for change in changes} - left:
        journal.append(Undone(step.began.key, tuple(done)))
    if left or unreported:
        _raise_conflict(journal, step, plan, failed, unreported)


def foresee_undos(journal: Journal, root: bytes, step_ids: Iterable[str]) -> dict[str, Foresight]:
    wanted, foreseen, cleared = set(step_ids), {}, set[str]()
    with Present(root, journal.copies) as present:
        for step in reversed(journal.steps.values()):
            if step.began.step_id not in wanted or step.recorded is None:
                continue
            try:
                plan = plan_undo(journal, step, present, step.pending, cleared)
                _require_copies(journal, plan)
            except LostCopy as error:
                foreseen[step.began.step_id] = Foresight((), (str(error),), step.recorded.unseen)
                continue
            for change in plan.restores:
                present.assume_undone(change)
            if not plan.held:
                cleared.add(step.began.key)
            restores = paths_of(change for change in plan.restores if change.role in _CHECKED)
            foreseen[step.began.step_id] = Foresight(restores, tuple(plan.sentences), step.recorded.unseen)
    return foreseen


def earlier_versions_of(journal: Journal, key: str) -> Path:
    return journal.directory / f"before-{disk.name_for(key)[:12]}"


def _prepare(journal: Journal, root: bytes, step: StepRecord) -> tuple[list[Change], Plan, Restoration]:
    waits = iter(_WAITS_FOR_GIT)
    while True:
        with Present(root, journal.copies) as present:
            changes = standing(journal, step, present)
            plan = plan_undo(journal, step, present, changes)
            if LOCKED not in plan.reasons or (seconds := next(waits, None)) is None:
                _require_copies(journal, plan)
                return changes, plan, Restoration(journal, step, plan.restores, present)
        time.sleep(seconds)  # An editor runs `git status` every few seconds.


def _keeps_its_repository(objects: list[Change]) -> bool:
    return all(change.role is Role.INCIDENTAL for change in objects)


def _require_copies(journal: Journal, plan: Plan) -> None:
    """Before anything is removed: after a rename, the new name may hold the only good copy."""
    wanted = ((change.path, change.before) for change in plan.restores)
    if lost := [path for path, old in wanted if old and needs_copy(old) and not journal.copies.is_intact(old.content)]:
        raise LostCopy(
            f"The stored copy of {named(lost)} is missing or damaged in {journal.directory}, so nothing was undone. "
            "Restore that folder from a backup, and retry."
        )


def _require_no_errors(errors: dict[bytes, OSError]) -> None:
    if errors:
        first = next(iter(errors.values()))
        raise LedgerError(f"Cannot restore {named(errors)}: {first.strerror or first}. The undo is not finished.")


def _raise_conflict(
    journal: Journal, step: StepRecord, plan: Plan, failed: list[Change], unreported: Sequence[str]
) -> None:
    sentences = [*plan.sentences, *unreported]
    if failed:
        paths = named(change.path for change in failed)
        sentences.append(f"After the undo, {paths} still differs from before, in its content, owner or attributes.")
    if len(plan.restores) > len(failed):
        sentences.append("The rest was restored.")
    if plan.covered_by is not None:
        raise Covered(" ".join(sentences), plan.covered_by)
    with suppress(OSError, LostCopy):  # This is a courtesy, and must not hide the conflict.
        if folder := _write_earlier_versions(journal, step, plan.held):
            sentences.append(f"The files as they were before the step are in {folder}.")
    raise Conflict(" ".join(sentences))


def _write_earlier_versions(journal: Journal, step: StepRecord, held: list[Change]) -> Path | None:
    folder = earlier_versions_of(journal, step.began.key)
    for change in held:
        if change.repository is None and change.before is not None and needs_copy(change.before):
            path = folder / os.fsdecode(change.path)
            disk.make_private_folder(path.parent)
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines(journal.copies.pieces(change.before.content))
    return folder if folder.exists() else None
