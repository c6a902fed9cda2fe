"""Programs that make, change, move and remove the files that they are given."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath

from rollback_ledger.connectors.workspace.commands.calls import Call, Rule
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.options import Options, split
from rollback_ledger.connectors.workspace.commands.places import upwards
from rollback_ledger.connectors.workspace.commands.texts import BENEATH, NAME, Lines, shown

_TO_A_TARGET = "-f -i -v -t= -T --force --verbose --target-directory= --no-target-directory"
_OF_CP = f"""
    {_TO_A_TARGET} -a -d -H -L -n -P -p -R -r -u -x --archive --dereference --no-clobber --no-dereference --preserve?
    --no-preserve= --recursive --reflink? --remove-destination --sparse= --update?
"""
_OF_CHMOD = "-R -c -f -v --recursive --changes --quiet --silent --verbose --preserve-root --reference="


def _rm(call: Call) -> Lines:
    known = "-r -R -f -d -v -i -I --recursive --force --dir --verbose --one-file-system --preserve-root?"
    for path in split(call.arguments, known).operands:
        if os.path.basename(path) != "..":  # It refuses that.
            call.removes(path)
    return None


def _rmdir(call: Call) -> Lines:
    options = split(call.arguments, "-p -v --parents --verbose --ignore-fail-on-non-empty")
    for path in map(PurePosixPath, options.operands):
        for folder in (path, *(path.parents[:-1] if options.has("-p --parents") else ())):
            call.removes(str(folder))
    return None


def _mkdir(call: Call) -> Lines:
    options, places = split(call.arguments, "-p -v -m= --parents --verbose --mode="), call.found.places
    for path in options.operands:
        if ".." in path:
            for folder in PurePosixPath(path).parents:
                if not os.path.lexists(call.absolute(str(folder))):
                    call.writes(str(folder))
        if (place := call.writes(path)) is None or os.path.lexists(place):
            continue
        missing = [
            folder for folder in upwards(place) if not os.path.lexists(folder) and folder not in places.new_folders
        ]
        if options.has("-p --parents") or len(missing) == 1:
            places.new_folders.update(missing)
    return None


def _changes_each(known: str, *, opens: bool = False) -> Rule:
    def rule(call: Call) -> Lines:
        for path in split(call.arguments, known).operands:
            (call.fills if opens else call.writes)(path)
        return None

    return rule


def _chmod(call: Call) -> Lines:
    """Also `chown` and `chgrp`. None of them follows the links that it meets within a folder."""
    arguments = [f"a{word}" if re.fullmatch(r"-[rwxXst]+", word) else word for word in call.arguments]
    options = split(arguments, f"{_OF_CHMOD} -h --no-dereference")
    for path in options.operands[not options.has("--reference") :]:
        if call.writes(path, follows=not options.has("-h --no-dereference")) is None and path.startswith("/dev/"):
            call.goes_beyond(f"changes {shown(path)}, which is outside the folder")
    return None


def _dd(call: Call) -> Lines:
    for operand in split(call.arguments, "").operands:
        if not re.match(r"[a-z]+=", operand):
            raise Doubt("has an argument that cannot be told before it runs")
        if operand.startswith("of="):
            call.fills(operand.removeprefix("of="))
    return None


def _split(call: Call) -> Lines:
    operands = split(call.arguments, "-d -a= -b= -l= -n= --bytes= --lines= --numeric-suffixes?").operands
    call.fills(("".join(operands[1:]) or "x") + BENEATH)
    return None


def _cp(call: Call) -> Lines:
    options, places = split(call.arguments, _OF_CP), call.found.places
    is_deep = options.has("-a -r -R --archive --recursive")
    for source, place in _arrivals(_pairs(call, options), call.fills):
        origin = os.path.normpath(call.absolute(source))
        for link in places.ways_out(place) if is_deep else ():
            if any(map(os.path.lexists, places.origins_of(origin + link[len(place) :]))):
                call.goes_beyond(f"may follow the link {shown(link)} out of the folder")
        if is_deep or options.has("-d -P --no-dereference"):
            _note_arrival(call, place, source)
    return None


def _mv(call: Call) -> Lines:
    pairs = _pairs(call, split(call.arguments, f"{_TO_A_TARGET} -n -u --no-clobber --update?"))
    for source, _ in pairs:
        call.removes(source)
    for source, place in _arrivals(pairs, partial(call.writes, follows=False)):
        _note_arrival(call, place, source)
    return None


def _ln(call: Call) -> Lines:
    options = split(call.arguments, f"{_TO_A_TARGET} -s -n -r --symbolic --no-dereference --relative")
    if len(options.operands) == 1 and not options.has("-t --target-directory"):
        options.operands.append(".")
    pairs = _pairs(call, options, enters_links=not options.has("-n --no-dereference"))
    for source, place in _arrivals(pairs, partial(call.writes, follows=False)):
        if options.has("-s --symbolic"):
            call.found.places.note_link(place, call.absolute(source) if options.has("-r --relative") else source)
        elif call.place_of(source, follows=False) is not None:  # A hard link is the file itself.
            _note_arrival(call, place, source)
    return None


def _install(call: Call) -> Lines:
    options = split(call.arguments, f"{_TO_A_TARGET} -c -C -d -D -p -m= -o= -g= --directory --mode=")
    for path in options.operands if options.has("-d --directory") else (pair[1] for pair in _pairs(call, options)):
        call.writes(path)
    return None


def _pairs(call: Call, options: Options, *, enters_links: bool = True) -> list[tuple[str, str]]:
    """Each source, with every path at which it may arrive."""
    found, folders = call.found, options.values("-t --target-directory")
    sources, targets = (options.operands, folders) if folders else (options.operands[:-1], options.operands[-1:])
    pairs = []
    for target in targets:
        whole = call.absolute(target)
        ends = found.places.ends_of(whole)
        is_no_folder = options.has("-T --no-target-directory") or (not enters_links and os.path.islink(whole))
        is_a_folder = bool(folders) or (all(map(os.path.isdir, ends)) and not any(map(found.may_be_gone, ends)))
        has_changed = len(ends) > 1 or any(end in found.written or end in found.places.new_folders for end in ends)
        may_be_a_folder = is_a_folder or has_changed or os.path.isdir(whole) or found.places.may_have_new_links
        # One word from `find` or `xargs` can stand for several, and so be a source as well.
        for source in sources or ([target] if NAME in target else []):
            if is_no_folder or not is_a_folder:
                pairs.append((source, target))
            if may_be_a_folder and not is_no_folder:
                pairs.append((source, os.path.join(target, os.path.basename(source.rstrip("/")).replace("..", "."))))
    return pairs


def _arrivals(pairs: list[tuple[str, str]], write: Callable[[str], str | None]) -> list[tuple[str, str]]:
    """Each source with its place in the folder. All are found first, since a link leads nowhere until it is made."""
    return [(source, place) for source, target in pairs if (place := write(target)) is not None]


def _note_arrival(call: Call, place: str, source: str) -> None:
    above, name = os.path.split(call.absolute(source))
    for folder in call.found.places.ends_of(above):
        call.found.places.note_arrival(place, os.path.normpath(os.path.join(folder, name)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("chmod", "chown", "chgrp"), _chmod),
    **dict.fromkeys(("rm", "unlink"), _rm),
    "cp": _cp,
    "dd": _dd,
    "install": _install,
    "ln": _ln,
    "mkdir": _mkdir,
    "mkfifo": _changes_each("-m= --mode="),
    "mv": _mv,
    "rmdir": _rmdir,
    "split": _split,
    "tee": _changes_each("-a -i -p --append", opens=True),
    "touch": _changes_each("-a -c -m -d= -t= -r= --no-create --date= --reference="),
    "truncate": _changes_each("-c -s= -r= --no-create --size= --reference=", opens=True),
}
