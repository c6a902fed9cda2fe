"""Programs that take a script or a patch, which may name files and commands of its own."""

import os
import re
import subprocess
from functools import lru_cache

from rollback_ledger.connectors.workspace.commands.calls import Call, Rule
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.options import split
from rollback_ledger.connectors.workspace.commands.texts import UNKNOWN, Lines

_OF_SED = """
    -n -E -r -s -u -z -e= -l= -i? --quiet --silent --regexp-extended --separate --null-data --expression= --in-place?
    --follow-symlinks --sandbox
"""
_OF_PATCH = """
    -p= -i= -d= -F= -R -N -s -f -t -u -l -E --strip= --input= --directory= --fuzz= --reverse --forward --silent --quiet
    --force --batch --dry-run --binary --no-backup-if-mismatch --verbose
"""
_AWK_ACTS = re.compile(r"system|@|/inet|\|&?\s*getline")


def _sed(call: Call) -> Lines:
    options = split(call.arguments, _OF_SED)
    scripts, paths = options.values("-e --expression"), options.operands
    if not scripts:
        scripts, paths = paths[:1], paths[1:]
    for suffix in options.values("-i --in-place"):
        if re.search(r"[*/]", suffix):
            raise Doubt("keeps its backups in another place")
        for path in paths:
            for written in {path, path + suffix}:
                call.writes(written, follows=options.has("--follow-symlinks"))
    script = "\n".join(scripts)
    if UNKNOWN in script or _reaches_out(script, is_extended=options.has("-E -r --regexp-extended")):
        raise Doubt("has a script that may run a command or write to another file")
    return None


@lru_cache(maxsize=256)
def _reaches_out(script: str, *, is_extended: bool) -> bool:
    """GNU sed itself tells: its sandbox refuses `e`, `r` and `w` as it parses, and with no input it runs nothing."""
    if not re.search("[ewW]", script):
        return False
    check = ["sed", "--sandbox", "-n", *["-E"] * is_extended, "-f", "-", os.devnull]
    try:
        done = subprocess.run(check, input=os.fsencode(script), capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return True
    # Its messages may be translated, so any complaint about such a script counts.
    return done.returncode != 0


def _awk(call: Call) -> Lines:
    program = "".join(split(call.arguments, "-F= -v=", in_order=True).operands[:1])
    after_a_print = program.partition("print")[2].replace("||", "").replace(">=", "")
    if UNKNOWN in program or _AWK_ACTS.search(program) or re.search("[>|]", after_a_print):
        raise Doubt("has a program that may run a command or write to a file")
    return None


def _patch(call: Call) -> Lines:
    """GNU patch refuses the names in a patch that lead out of its folder."""
    options = split(call.arguments, _OF_PATCH)
    if not options.has("--dry-run"):
        folder = os.path.join(".", *options.values("-d --directory"))
        call.writes_beneath(folder)
        for path in options.operands[:1]:
            call.writes(os.path.join(folder, path))
    return None


RULES: dict[str, Rule] = {"sed": _sed, "patch": _patch, **dict.fromkeys(("awk", "gawk", "mawk"), _awk)}
