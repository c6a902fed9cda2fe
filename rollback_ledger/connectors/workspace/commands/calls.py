"""One call of a program. The rule for that program tells it what the program would change."""

import os
import re
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from rollback_ledger.connectors.workspace.commands.findings import Findings
from rollback_ledger.connectors.workspace.commands.places import is_within
from rollback_ledger.connectors.workspace.commands.texts import BENEATH, NAME, UNKNOWN, Lines, is_literal, shown

_STREAM = re.compile(r"/dev/(null|zero|stdout|stderr|tty|fd/[12])")
_UNTOLD = re.compile(rf"{UNKNOWN}|[{NAME}{BENEATH}].*/\.\.(/|$)", re.DOTALL)
_OF_GITS_OWN = re.compile(r"/\.git/(?!index\.lock$)|/\.git(attributes|config)$")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: list[str]
    folder: str
    """Where it runs, with no links in it."""
    variables: Mapping[str, str]
    """What the script has put in its environment."""
    given: Lines
    """Its standard input."""
    found: Findings
    judge_program: Callable[["Call"], Lines]
    judge_script: Callable[["Call", str, list[str]], None]
    is_vouched_for: bool = False

    def runs(self, words: list[str]) -> Lines:
        """Another program, as `xargs` does."""
        return self.judge_program(replace(self, name=words[0], arguments=words[1:])) if words else None

    def absolute(self, path: str) -> str:
        return os.path.join(self.folder, path)

    def writes(self, path: str, *, follows: bool = True) -> str | None:
        """Returns the place within the folder, if it is one. A program that `follows` writes through a link."""
        if follows and _STREAM.fullmatch(path):
            return None
        if (place := self.place_of(path, follows=follows)) is not None:
            self._note(place, self.found.written)
        return place

    def fills(self, path: str) -> str | None:
        """Opens it and writes to it."""
        place = self.writes(path)
        with suppress(OSError):
            if place is not None and stat.S_IFMT(os.stat(place).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                self.goes_beyond(f"writes to {shown(place)}, a pipe or device")
        return place

    def removes(self, path: str) -> str | None:
        if (place := self.place_of(path, follows=False)) is not None:
            self._note(place, self.found.removed)
        return place

    def writes_beneath(self, folder: str) -> str | None:
        """Files that it does not name, which may be links."""
        place = self.place_of(folder, follows=True)
        self.found.writes_unnamed = self.found.places.may_have_new_links = True
        return place

    def goes_beyond(self, how: str) -> None:
        """For what is seen, and not merely doubted. No policy excuses it."""
        self.found.add(f"`{shown(self.name)}` {how}.")

    def place_of(self, path: str, *, follows: bool) -> str | None:
        """Where a change to this path lands. If that may be outside the folder, it says so and gives `None`."""
        places, whole = self.found.places, self.absolute(path)
        above, name = os.path.split(whole)
        passed, name = (whole, "") if follows or name in ("", ".", "..") else (above, name)
        ends = {UNKNOWN} if _UNTOLD.search(whole) else places.ends_of(passed)
        for end in sorted(ends):
            if UNKNOWN in end:
                self.goes_beyond("changes a path that cannot be told before it runs")
                return None
            if not is_within(place := os.path.join(end, name) if name else end, places.root):
                self.goes_beyond(f"changes {shown(place)}, which is outside the folder")
                return None
            if BENEATH in end and (link := self._way_out(end)):
                self.goes_beyond(f"may follow the link {shown(link)} out of the folder")
                return None
        if places.may_have_new_links and is_literal(passed) and is_within(places.real(passed), places.root):
            self.found.to_check_afterwards[passed] = None
        self.found.writes_unnamed |= len(ends) > 1
        end = min(ends, key=lambda end: end == places.real(passed))
        return os.path.join(end, name) if name else end

    def _way_out(self, path: str) -> str | None:
        beginning = re.split(f"[{NAME}{BENEATH}]", path)[0]
        ending, is_passed_through, _ = re.split(f"[{NAME}{BENEATH}]", path)[-1].partition("/")
        links = (link for link in self.found.places.ways_out(os.path.dirname(beginning)) if link.startswith(beginning))
        links = (link for link in links if link.endswith(ending))
        return next((link for link in links if not is_passed_through or not os.path.isfile(link)), None)

    def _note(self, place: str, among: dict[str, None]) -> None:
        if _OF_GITS_OWN.search(place):
            self.found.may_have_reconfigured_git = True
        if is_literal(place):
            among[place] = None
        else:
            self.found.writes_unnamed = True


Rule = Callable[[Call], Lines]
"""Tells the call what it changes, and returns what it prints. Raises `Doubt` if it cannot."""
