"""Programs that change nothing, unless an option says so. Some print paths, which another command may then change."""

import os
import re

from rollback_ledger.connectors.workspace.commands.calls import Call, Rule
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.options import split
from rollback_ledger.connectors.workspace.commands.texts import BENEATH, NAME, UNKNOWN, Lines, is_literal, perhaps

_ALWAYS = """
    : [ b2sum base32 base64 cat cksum cmp column comm cut df diff du expand expr false fmt fold getconf groups hexdump
    id join jq locale md5sum nl nproc od paste printenv ps readlink realpath rev sha1sum sha224sum sha256sum sha384sum
    sha512sum sleep stat strings sum tac test tr true tty type uname unexpand uptime wc which whoami yes zcat
"""
_OF_GREP = "-e= -f= -m= -A= -B= -C= -d= -D= --regexp= --file= --include= --exclude= --exclude-dir= --max-count="
_OF_RIPGREP = "-e= -f= -m= -A= -B= -C= -g= -t= -T= -r= -j= -M= -E= -d= --regexp= --file= --glob= --type= --iglob="
_OF_SORT = """
    -b -c -C -d -f -g -h -i -M -m -n -R -r -s -u -V -z -k= -t= -o= -S= --key= --field-separator= --output= --reverse
    --unique --numeric-sort --human-numeric-sort --version-sort --ignore-case --stable --zero-terminated
"""


def _unless(risky: str, known: str = "") -> Rule:
    def rule(call: Call) -> Lines:
        split(call.arguments, known, allows_others=True).refuse(risky)
        return None

    return rule


def _echo(call: Call) -> Lines:
    line = " ".join(call.arguments)
    return None if line.startswith("-") or "\\" in line else line.split("\n")


def _printf(call: Call) -> Lines:
    if call.arguments and call.arguments[0].startswith(("-v", UNKNOWN)):
        raise Doubt("may set a variable")
    return None


def _ls(call: Call) -> Lines:
    operands = [word for word in call.arguments if not word.startswith("-")]
    flags = "".join(word[1:] for word in call.arguments if word.startswith("-"))
    if set(flags) - set("1dtrS"):
        return None
    folders = set() if "d" in flags else {one for one in operands if os.path.isdir(call.absolute(one))}
    return perhaps([BENEATH if one in folders else one for one in operands] or [BENEATH])


def _grep(call: Call) -> Lines:
    if any(word.startswith(UNKNOWN) for word in call.arguments):
        return None
    options = split(call.arguments, _OF_GREP, allows_others=True)
    paths = options.operands[not options.has("-e -f --regexp --file") :]
    if options.has("-l -L --files-with-matches") and not options.has("-R --dereference-recursive"):
        return _files_among(call, paths)
    is_a_filter = not paths and all(
        name in ("-v", "-i", "-E", "-F", "-e", "-w", "-x", "-z") for name, _ in options.given
    )
    return _some_of(call.given) if is_a_filter else None


def _ripgrep(call: Call) -> Lines:
    options = split(call.arguments, _OF_RIPGREP, allows_others=True)
    options.refuse("--pre --hostname-bin")
    paths = options.operands[not options.has("-e -f --regexp --file --files") :]
    is_a_list = options.has("-l --files --files-with-matches") and not options.has("-L --follow")
    return _files_among(call, paths) if is_a_list else None


def _files_among(call: Call, paths: list[str]) -> Lines:
    return perhaps([f"{path}/{NAME}" if os.path.isdir(call.absolute(path)) else path for path in paths or ["."]])


def _head(call: Call) -> Lines:
    return _some_of(call.given) if re.fullmatch(r"(-n ?[-+]?\d+|-\d+)?", " ".join(call.arguments)) else None


def _sort(call: Call) -> Lines:
    options = split(call.arguments, _OF_SORT)
    for path in options.values("-o --output"):
        call.fills(path)
    return None if options.operands else _some_of(call.given)


def _uniq(call: Call) -> Lines:
    options = split(call.arguments, "-c -d -D -u -i -z -f= -s= -w= --count --repeated --unique --ignore-case")
    for path in options.operands[1:]:
        call.fills(path)
    return None if call.arguments else _some_of(call.given)


def _xxd(call: Call) -> Lines:
    for path in split(call.arguments, "-a -b -e -i -p -r -u -c= -g= -l= -s=").operands[1:]:
        call.fills(path)
    return None


def _some_of(lines: Lines) -> Lines:
    return None if lines is None else perhaps(lines)


def _date(call: Call) -> Lines:
    formats = split(call.arguments, "-u -R -I? -d= -r= --utc --date= --iso-8601? --rfc-3339=").operands
    if not all(one.startswith("+") for one in formats):
        raise Doubt("may set the clock")
    return [NAME] if all(re.fullmatch(r"\+[%\w:-][%\w:.-]*", one) for one in formats) else None


def _seq(call: Call) -> Lines:
    return perhaps([NAME]) if all(re.fullmatch(rf"-w|\d+|{NAME}", word) for word in call.arguments) else None


def _basename(call: Call) -> Lines:
    if not 0 < len(call.arguments) <= 2 or call.arguments[0].startswith("-") or UNKNOWN in "".join(call.arguments):
        return None
    name, suffix = os.path.basename(call.arguments[0].rstrip("/")) or "/", "".join(call.arguments[1:])
    return [(name.removesuffix(suffix) or name).replace(NAME, BENEATH)]


def _dirname(call: Call) -> Lines:
    if len(call.arguments) != 1 or (path := call.arguments[0]).startswith("-") or UNKNOWN in path:
        return None
    above, name = os.path.split(path.rstrip("/") or "/")
    return [above or "." if is_literal(name) else os.path.join(above, NAME)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ALWAYS.split(), lambda call: None),
    **dict.fromkeys(("grep", "egrep", "fgrep"), _grep),
    **dict.fromkeys(("head", "tail"), _head),
    "basename": _basename,
    "date": _date,
    "dirname": _dirname,
    "echo": _echo,
    "file": _unless("-C --compile"),
    "ls": _ls,
    "printf": _printf,
    "rg": _ripgrep,
    "seq": _seq,
    "shuf": _unless("-o --output", "-n= -i="),
    "sort": _sort,
    "tree": _unless("-o -R", "-I= -P="),
    "uniq": _uniq,
    "xxd": _xxd,
}
