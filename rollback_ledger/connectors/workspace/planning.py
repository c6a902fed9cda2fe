"""Decides, for each change of a step, whether an undo may take it back. It changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from rollback_ledger.connectors.workspace import repository_checks
from rollback_ledger.connectors.workspace.changes import is_cache, is_relinked
from rollback_ledger.connectors.workspace.entries import above, is_file, is_folder, join, named, parent_of
from rollback_ledger.connectors.workspace.frames import Change, Role
from rollback_ledger.connectors.workspace.journal import Journal, StepRecord
from rollback_ledger.connectors.workspace.present import Present
from rollback_ledger.connectors.workspace.repositories import is_lock, name_in, role_of

_EDITED = "Someone has changed {} since, so it was left alone."
_UNSURE = "The change to {} may be someone else's, so it was left alone."
_NOT_EMPTY = "A folder that the step made stays, because it holds {}."
_NO_FOLDER = "The folder of {} has been moved, removed or replaced since."
_REPOSITORY = "So the whole state of the repository {} was left alone: its HEAD, refs and index."
_MAY_BE_DROPPED = (Role.INCIDENTAL, Role.REF_FILE)

_Key = tuple[bytes, Role]


@dataclass
class Plan:
    restores: list[Change] = field(default_factory=list)
    held: list[Change] = field(default_factory=list)
    """Those that stay as they are, and so keep the step from being reversed."""
    reasons: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    covered_by: str | None = None
    """The id of a newer step that is in the way."""
    newer_gone: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    """By key, the changes of newer steps that someone has already taken back by hand."""

    @property
    def sentences(self) -> list[str]:
        return [reason.replace("{}", named(paths)) for reason, paths in self.reasons.items()]


def plan_undo(
    journal: Journal, step: StepRecord, present: Present, changes: Iterable[Change], ignoring: Collection[str] = ()
) -> Plan:
    """`ignoring` has the keys of newer steps that a preview takes to be undone."""
    return _Planner(journal, step, present, changes, ignoring).plan()


class _Planner:
    def __init__(
        self, journal: Journal, step: StepRecord, present: Present, changes: Iterable[Change], ignoring: Collection[str]
    ) -> None:
        self._present = present
        self._changes = sorted(changes, key=_key)
        self._halfway = set(step.restoring.halfway if step.restoring else ())
        self._plan = Plan()
        self._todo: dict[_Key, Change] = {}
        self._held: dict[_Key, Change] = {}
        self._newer: dict[bytes, list[tuple[StepRecord, Change]]] = defaultdict(list)
        for other in reversed(journal.steps.values()):
            if other is step:
                break
            for change in other.pending if other.began.key not in ignoring else ():
                if change.role not in _MAY_BE_DROPPED and not change.is_unsure:
                    self._newer[change.path].append((other, change))

    def plan(self) -> Plan:
        changed_folders = {
            change.path for change in self._changes if is_folder(change.before) or is_folder(change.after)
        }
        for change in self._changes:
            self._weigh(change, changed_folders)
        self._hold_for_missing_repositories()
        self._hold_what_has_no_place()
        self._hold_repositories()
        extras = self._hold_what_has_no_place()
        self._plan.restores = sorted([*self._todo.values(), *extras], key=_key)
        self._plan.held = list(self._held.values())
        return self._plan

    def _weigh(self, change: Change, changed_folders: set[bytes]) -> None:
        present = self._present
        if change.role not in _MAY_BE_DROPPED and (newer := self._step_on(change.path)):
            self._hold_for(newer, change, change.path)
        elif present.shows(change, change.before) and (change.is_unsure or not is_relinked(change)):
            if change.before is None and self._is_out_of_sight(change, changed_folders):
                self._hold(change, _NO_FOLDER)
        elif change.is_unsure:
            self._hold(change, _UNSURE)
        elif present.shows(change, change.after) or present.shows(change, change.before) or self._is_halfway(change):
            self._todo[_key(change)] = change
        else:
            self._hold(change, _EDITED)

    def _is_halfway(self, change: Change) -> bool:
        found = self._present.entry(change.path)
        is_rewritten = is_file(found) and is_file(change.before) and is_file(change.after)
        return change.path in self._halfway and (found is None or is_folder(found) or is_rewritten)

    def _is_out_of_sight(self, change: Change, changed_folders: set[bytes]) -> bool:
        """What the step made is not at its path, but may well have gone along with a folder that someone moved."""
        if change.repository is not None and change.path != join(change.repository, b"HEAD"):
            return False  # Git removes its empty folders.
        for folder in above(change.path):
            if folder not in changed_folders:
                return not is_folder(self._present.entry(folder))
        return False

    def _step_on(self, path: bytes) -> StepRecord | None:
        """The newest step whose change to this path has yet to be undone."""
        for other, change in self._newer.get(path, ()):
            if not self._present.shows(change, change.before):
                return other
            self._plan.newer_gone[other.began.key].add(path)
        return None

    def _hold(self, change: Change, reason: str, culprits: Iterable[bytes] | None = None) -> None:
        self._todo.pop(_key(change), None)
        if change.role not in _MAY_BE_DROPPED:
            self._held[_key(change)] = change
            if paths := [change.path] if culprits is None else list(culprits):
                self._plan.reasons[reason].update(paths)

    def _hold_for(self, newer: StepRecord, change: Change, path: bytes) -> None:
        step_id = newer.began.step_id
        self._hold(change, f"Step {step_id} has changed {{}} since, and has to be undone first.", [path])
        if change.role not in _MAY_BE_DROPPED:
            self._plan.covered_by = self._plan.covered_by or step_id

    def _hold_for_missing_repositories(self) -> None:
        """A ref that the step made is not gone merely because its repository is out of sight."""
        made_or_removed = {one.path for one in self._changes if one.before is None or one.after is None}
        for change in self._changes:
            if change.repository is None or (head := join(change.repository, b"HEAD")) in made_or_removed:
                continue
            if self._present.entry(head) is None and _key(change) not in self._held:
                if newer := self._step_on(head):
                    self._hold_for(newer, change, change.repository)
                else:
                    self._hold(change, _EDITED, [change.repository])

    def _hold_what_has_no_place(self) -> list[Change]:
        """Returns the removals of what may go along with a folder, though the step did not make it."""
        present, extras = self._present, []
        files = {change.path: change for change in self._todo.values() if change.role is not Role.REF}
        held = {path for path, _ in self._held}
        for path, change in sorted(files.items(), reverse=True):
            if is_folder(change.before) or not is_folder(present.entry(path)):
                continue
            staying = {child for child in present.children(path) if child not in files}
            if strangers := {child for child in staying if not self._is_disposable(child, change)}:
                del files[path]
                self._hold(change, _NOT_EMPTY, strangers - held)
                held.add(path)
                for child in strangers - held:
                    if newer := self._step_on(child):
                        self._hold_for(newer, change, child)
            else:
                leftovers = [*staying, *(inner for child in staying for inner in present.below(child))]
                extras += [
                    Change(one, None, present.entry(one), Role.INCIDENTAL) for one in leftovers if one not in files
                ]
        for path, change in sorted(files.items()):
            parent = parent_of(path)
            will_be = files[parent].before if parent in files else present.entry(parent)
            if path and change.before is not None and not is_folder(will_be):
                del files[path]
                if newer := self._step_on(parent):
                    self._hold_for(newer, change, parent)
                else:
                    self._hold(change, _NO_FOLDER, () if parent in held else None)
                held.add(path)
        return extras

    def _is_disposable(self, path: bytes, folder: Change) -> bool:
        if folder.repository is None:
            return is_cache(path)
        name = name_in(folder.repository, path)
        is_going = repository_checks.is_going(folder.repository, self._todo.values())
        return is_going and role_of(name) in _MAY_BE_DROPPED and not is_lock(name)

    def _hold_repositories(self) -> None:
        """Half of a repository's state would be a state that it never had."""
        by_repository: dict[bytes, list[Change]] = defaultdict(list)
        for change in self._changes:
            if change.repository is not None:
                by_repository[change.repository].append(change)
        troubled = {change.repository for change in self._held.values() if change.repository is not None}
        for repository, changes in by_repository.items():
            ref_files = [change for change in changes if change.role is Role.REF_FILE]
            if not all(_key(one) in self._todo or self._present.shows(one, one.before) for one in ref_files):
                # Git has repacked them, so each ref is set by its value instead.
                for change in ref_files:
                    self._todo.pop(_key(change), None)
            todo = [change for change in changes if _key(change) in self._todo]
            if repository not in troubled and (
                obstacle := repository_checks.obstacle(repository, changes, todo, self._present)
            ):
                self._plan.reasons[obstacle.reason].update(obstacle.paths)
                troubled.add(repository)
        for repository, changes in by_repository.items():
            # A submodule's directory lies in its parent's, and would be removed with it.
            if any(one == repository or repository in above(one) for one in troubled):
                self._plan.reasons[_REPOSITORY].add(repository)
                for change in changes:
                    self._todo.pop(_key(change), None)
                    self._held[_key(change)] = change


def _key(change: Change) -> _Key:
    return change.path, change.role
