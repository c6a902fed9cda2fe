"""Decides which of the changes since a call began are that call's. A hook shows only when it began and ended."""

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from rollback_ledger.hooks.journal import OpenCall
from rollback_ledger.hooks.reach import Reach, digest_of
from rollback_schemas.limits import split_step_id

_TOO_SOON_FOR_A_PERSON = 2.0
"""Seconds in which nobody refuses a call, and then edits and saves the very file that it names."""
_LONGEST_WAY_OF_A_HOOK = 5.0
_RIVAL_SECONDS = 600
"""A call that has been open for longer has most likely been refused or cut off."""
_WHERE_AGENTS_KEEP_PERMISSIONS = (".claude/settings.local.json", ".gemini/settings.json", ".codex/config.toml")
"""An agent writes these between a call's hooks, when the user answers "always allow"."""


class Ending(NamedTuple):
    at: float
    was_seen: bool
    """By a hook that came at once. If not, the user may have been at work for hours since."""
    seconds_taken: float | None = None


class Piece(NamedTuple):
    """Changes that one step can hold."""

    before: str
    after: str
    paths: set[str]
    unsure: set[str]
    """Those that may be someone else's. An undo leaves them alone, and says so."""
    needs_a_new_step: bool
    """They lie on top of a later step's, and steps are undone newest first."""


class _Whose(Enum):
    ITS_OWN = auto()
    UNSURE = auto()
    ANOTHERS = auto()


class Attribution:
    def __init__(
        self,
        call: OpenCall,
        ending: Ending,
        others: Sequence[OpenCall],
        root: Path,
        changed: Callable[[str, str], Collection[str]],
    ) -> None:
        """`others` are the open calls that may write. Those of its own conversation are undone with it anyway."""
        self._call, self._ending, self._root, self._changed = call, ending, root, changed
        self._siblings = [other for other in others if other.conversation == call.conversation]
        self._rivals = [
            other for other in others if other not in self._siblings and ending.at - other.began_at < _RIVAL_SECONDS
        ]

    def pieces(self, before: str, after: str) -> list[Piece]:
        """Oldest first. There are several only if a call that overlapped this one changed the same paths."""
        found: list[Piece] = []
        for start, end, paths, is_beneath in self._spans(before, after):
            owners = {path: self._whose(path) for path in paths}
            if paths := {path for path in paths if owners[path] is not _Whose.ANOTHERS}:
                # Only the call's own step comes before the step that took over from it.
                unsure = {path for path in paths if owners[path] is _Whose.UNSURE or (is_beneath and found)}
                is_new = bool(found) or (not is_beneath and self._lies_on_a_later_step(paths))
                found.append(Piece(start, end, paths, unsure, is_new))
        return found

    def _spans(self, before: str, after: str) -> Iterator[tuple[str, str, set[str], bool]]:
        """The changes that no other step has taken, and whether each lot came before such a step's."""
        taken: set[str] = set()
        for claim in self._call.claims:
            if claim.began_at > self._call.began_at and (fresh := set(claim.paths) - taken):
                yield before, claim.before, fresh.intersection(self._changed(before, claim.before)), True
            taken.update(claim.paths)
        yield before, after, set(self._changed(before, after)) - taken, False
        for claim in reversed(self._call.claims):
            if last := taken.intersection(claim.paths):
                yield claim.after, after, last.intersection(self._changed(claim.after, after)), False
            taken -= last

    def _lies_on_a_later_step(self, paths: set[str]) -> bool:
        run_id, number = split_step_id(self._call.step_id)
        claims = ((*split_step_id(claim.step_id), claim.paths) for claim in self._call.claims)
        later = {
            path.partition("/")[0] for run, step, some in claims if run == run_id and step > number for path in some
        }
        return any(path.partition("/")[0] in later for path in paths)

    def _whose(self, path: str) -> _Whose:
        call, reach = self._call, self._call.reach
        if reach.names(path) or self._is_cleared_out(path):
            return _Whose.ITS_OWN if self._surely_wrote(path) else _Whose.UNSURE
        if path in _WHERE_AGENTS_KEEP_PERMISSIONS and self._changed_at(path) is not None:
            return _Whose.ANOTHERS
        suspects = [rival.reach for rival in self._rivals if rival.reach.may_write(path)]
        if any(suspect.names(path) and self._is_as_meant(suspect) for suspect in suspects):
            return _Whose.ANOTHERS
        is_disputed = path in call.disputed or bool(suspects)
        if reach.names_all:
            # A command that did run may have done more than it seemed to say.
            is_a_siblings = any(sibling.reach.may_write(path) for sibling in self._siblings)
            has_an_excuse = reach.kind == "edit" or is_disputed or is_a_siblings or not self._ending.was_seen
            return _Whose.ANOTHERS if has_an_excuse else _Whose.UNSURE
        is_sure = self._ending.was_seen and not is_disputed and not self._changed_before_it_ran(path)
        return _Whose.ITS_OWN if is_sure else _Whose.UNSURE

    def _is_cleared_out(self, path: str) -> bool:
        """By a command that aims at the whole project, such as `git clean`."""
        return any(map(self._root.is_relative_to, self._call.reach.may_remove)) and self._changed_at(path) is None

    def _surely_wrote(self, path: str) -> bool:
        call, reach = self._call, self._call.reach
        is_disputed = path in call.disputed or any(rival.reach.names(path) for rival in self._rivals)
        if self._ending.was_seen and not is_disputed:
            return True
        if is_disputed or reach.digest is not None:
            return self._is_as_meant(reach)
        # Putting back what is gone overwrites nothing.
        changed_at = self._changed_at(path)
        return changed_at is None or changed_at - call.began_at < _TOO_SOON_FOR_A_PERSON

    def _is_as_meant(self, edit: Reach) -> bool:
        return edit.digest is not None and digest_of(self._root / edit.named[0]) == edit.digest

    def _changed_before_it_ran(self, path: str) -> bool:
        """The first hook comes before the user is asked for permission, who may go on editing meanwhile."""
        if self._ending.seconds_taken is None or (changed_at := self._changed_at(path)) is None:
            return False
        return self._call.began_at < changed_at < self._ending.at - self._ending.seconds_taken - _LONGEST_WAY_OF_A_HOOK

    def _changed_at(self, path: str) -> float | None:
        try:
            return (self._root / path).lstat().st_ctime
        except OSError:
            return None
