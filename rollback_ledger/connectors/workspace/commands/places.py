"""Where a path leads, now or after the links and moves that a command makes on its way."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from rollback_ledger.connectors.workspace.commands.texts import UNKNOWN

_MOST_LINKS = 40
_MOST_ORIGINS = 50_000


class TooIntricate(Exception):
    """Judging it would take too long."""


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def upwards(path: str) -> Iterator[str]:
    """An absolute path, and each folder above it but `/`."""
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]


class Places:
    """All paths are absolute."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.new_folders: set[str] = set()
        self.may_have_new_links = False
        self.real = cache(os.path.realpath)
        self._new_links: dict[str, str] = {}
        self._sources: dict[str, dict[str, int]] = defaultdict(dict)
        self._arrivals = self._origins_traced = 0
        self._old_links = cache(_links_beneath)

    def note_link(self, path: str, target: str) -> None:
        self._new_links[path] = target if self._new_links.get(path, target) == target else UNKNOWN

    def note_arrival(self, path: str, source: str) -> None:
        """By a move or a copy, which takes links along."""
        self._sources[path][source] = self._arrivals
        self._arrivals += 1
        self.may_have_new_links = True

    def ends_of(self, path: str) -> set[str]:
        """Where it leads now, and where it will. Any part of the command may fail, so both count."""
        if not self._new_links and not self._sources:
            return {self.real(path)}
        return {self.real(path), self._later(path)}

    def origins_of(self, path: str) -> list[str]:
        """The places from which something may have been moved or copied to this path, and the path itself first."""
        origins = [(path, self._arrivals)]
        for origin, until in origins:
            for folder in upwards(origin):
                earlier = ((source, when) for source, when in self._sources.get(folder, {}).items() if when < until)
                origins += [(source + origin[len(folder) :], when) for source, when in earlier]
            self._origins_traced += len(origins) > 1
            if self._origins_traced > _MOST_ORIGINS:
                raise TooIntricate
        return list(dict.fromkeys(origin for origin, _ in origins))

    def ways_out(self, folder: str) -> Iterator[str]:
        """The links beneath a folder that lead outside the root."""
        old = (folder + link[len(origin) :] for origin in self.origins_of(folder) for link in self._old_links(origin))
        for link in (*old, *(link for link in self._new_links if is_within(link, folder))):
            if not all(is_within(end, self.root) for end in self.ends_of(link)):
                yield link

    def _later(self, path: str) -> str:
        reached, pending, followed = "", path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == "..":
                reached = reached.rpartition("/")[0]
            elif name in ("", "."):
                continue
            elif (target := self._link_at(f"{reached}/{name}")) is None:
                reached = f"{reached}/{name}"
            elif UNKNOWN in target or (followed := followed + 1) > _MOST_LINKS:
                return UNKNOWN
            else:
                reached = "" if target.startswith("/") else reached
                pending += target.split("/")[::-1]
        return reached or "/"

    def _link_at(self, path: str) -> str | None:
        origins = self.origins_of(path)
        targets = {self._new_links[origin] for origin in origins if origin in self._new_links}
        targets |= {os.readlink(origin) for origin in origins[1:] if os.path.islink(origin)}
        if not targets and os.path.islink(path):
            return os.readlink(path)
        return UNKNOWN if len(targets) > 1 else next(iter(targets), None)


def _links_beneath(top: str) -> list[str]:
    links, pending = [], [top]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    links.append(entry.path)
                elif entry.is_dir():
                    pending.append(entry.path)
    return links
