"""Programs that pack and unpack files."""

import os

from rollback_ledger.connectors.workspace.commands.calls import Call, Rule
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.options import split
from rollback_ledger.connectors.workspace.commands.texts import Lines, shown

_OF_TAR = """
    -c -x -t -r -u -z -j -J -a -v -p -k -m -O -f= -C= --create --extract --list --gzip --bzip2 --xz --zstd --verbose
    --file= --directory= --exclude= --exclude-vcs --strip-components= --no-same-owner --wildcards --to-stdout
"""
_OF_GZIP = "-c -d -f -k -l -n -q -t -v -1 -2 -3 -4 -5 -6 -7 -8 -9 --stdout --decompress --force --keep --best --fast"


def _tar(call: Call) -> Lines:
    if call.found.env.get("TAR_OPTIONS"):
        raise Doubt("takes more options from TAR_OPTIONS")
    options = split(_with_dashes(call.arguments), _OF_TAR)
    for archive in options.values("-f --file") or [call.found.env.get("TAPE", "-")]:
        if ":" in archive.partition("/")[0]:
            raise Doubt("takes its archive for one on another machine")
        if options.has("-c -r -u --create") and archive != "-":
            call.fills(archive)
    if options.has("-x --extract") and not options.has("-O --to-stdout"):
        folders = options.values("-C --directory")
        # Members that are named before a `-C` go to the folder that came before it.
        for count in range(0 if options.operands or not folders else len(folders), len(folders) + 1):
            _unpacks_into(call, os.path.join(".", *folders[:count]))
    return None


def _with_dashes(arguments: list[str]) -> list[str]:
    """`tar czf name`, as `tar -c -z -f name`."""
    if not arguments or not arguments[0].isalpha():
        return arguments
    rest, words = iter(arguments[1:]), []
    for letter in arguments[0]:
        words += [f"-{letter}", next(rest, "")] if letter in "fC" else [f"-{letter}"]
    return [*words, *rest]


def _unzip(call: Call) -> Lines:
    options = split(call.arguments, "-l -t -p -v -q -o -n -j -u -x -d=")
    if not options.has("-l -t -p -v"):
        for folder in options.values("-d") or ["."]:
            _unpacks_into(call, folder)
    return None


def _unpacks_into(call: Call, folder: str) -> None:
    """Both programs drop a leading `/` and refuse `..`, but go through a link that is already there."""
    if (place := call.writes_beneath(folder)) is not None:
        call.found.may_have_reconfigured_git |= os.path.lexists(f"{place}/.git")
        for link in call.found.places.ways_out(place):
            if not os.path.isfile(link):
                call.goes_beyond(f"may follow the link {shown(link)} out of the folder")


def _zip(call: Call) -> Lines:
    for archive in split(call.arguments, "-r -q -j -u -y -x -X -0 -1 -6 -9").operands[:1]:
        call.fills(archive if "." in os.path.basename(archive) else f"{archive}.zip")
    return None


def _gzip(call: Call) -> Lines:
    options = split(call.arguments, _OF_GZIP)
    for path in () if options.has("-c -l -t --stdout") else options.operands:
        call.writes(path, follows=False)
        call.found.writes_unnamed = True
    return None


RULES: dict[str, Rule] = {
    **dict.fromkeys(("gzip", "gunzip", "bzip2", "bunzip2", "xz", "unxz"), _gzip),
    "tar": _tar,
    "unzip": _unzip,
    "zip": _zip,
}
