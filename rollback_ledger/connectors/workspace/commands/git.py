"""Git's local commands. Each keeps to its repository, but for a few options and the programs that it is set to run."""

import os
import re
from dataclasses import replace
from fnmatch import fnmatchcase

from rollback_ledger.connectors.workspace.commands.calls import Call, Rule
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.git_setup import Repository
from rollback_ledger.connectors.workspace.commands.options import Options, split
from rollback_ledger.connectors.workspace.commands.places import is_within
from rollback_ledger.connectors.workspace.commands.texts import (
    BENEATH,
    NAME,
    UNKNOWN,
    Lines,
    is_literal,
    perhaps,
    shown,
)

_BEFORE_THE_COMMAND = "-C= -c= -P --no-pager --no-optional-locks --literal-pathspecs --version"
_READERS = """
    blame cat-file check-attr check-ignore cherry count-objects describe diff diff-files diff-index diff-tree
    for-each-ref fsck grep log ls-files ls-tree merge-base name-rev range-diff rev-list rev-parse shortlog show
    show-branch show-ref status var version whatchanged
""".split()
_OF_THE_REPOSITORY = """
    add branch commit commit-tree config gc hash-object notes pack-refs prune reflog remote repack symbolic-ref tag
    update-index update-ref write-tree
""".split()
_OF_THE_FILES = "am apply checkout cherry-pick clean init merge mv rebase reset restore revert rm stash switch".split()
_PUBLISHERS = ("push", "send-email", "send-pack", "imap-send")
_WITH_NO_RISKY_OPTION = ("add", "branch", "rev-parse", "rm", "status")
_WITH_A_VALUE = "--message= --file= --author= --date= --format= --grep="
_MORE_WITH_A_VALUE = {
    **dict.fromkeys(("commit", "commit-tree", "notes", "stash", "tag"), "-m= -F="),
    "checkout": "-b= -B=",
    "clean": "-e= --exclude=",
    "config": "-f=",
    "grep": "-e=",
    "init": "-b= --initial-branch=",
    "log": "-S= -G=",
    "merge": "-m= -F= -X=",
    "rebase": "-X=",
    "switch": "-c= -C=",
}
_RISKY = "--output --ext-diff --help --recurse-submodules --unsafe-paths --separate-git-dir --template --lost-found"
_MORE_RISKY = {
    "grep": "-O --open-files-in-pager",
    "merge": "-s --strategy",
    "rebase": "-x -s --exec --strategy",
    "cherry-pick": "--strategy",
    "revert": "--strategy",
    "remote": "-f --fetch",
    "repack": "--expire-to --filter-to",
    "apply": "--build-fake-ancestor",
    "gc": "--detach",
}
_FOR_ONE_REVISION = {"--short", "--abbrev-ref", "--verify", "--show-current"}
_LISTS = "-l --list --contains --no-contains --merged --no-merged --points-at"
_READS_SETTINGS = "-l --list --get --get-all --get-regexp"
_HARMLESS_SETTING = re.compile(
    r"(user|advice|color|branch|remote|pull|push|alias)\..*|init\.defaultbranch|core\.(autocrlf|filemode|quotepath)"
    r"|(commit|tag)\.gpgsign|gc\.auto",
    re.IGNORECASE,
)


def _git(call: Call) -> Lines:
    leading = split(call.arguments, _BEFORE_THE_COMMAND, in_order=True)
    command, *arguments = leading.operands or ["version"]
    if command in _PUBLISHERS:
        replace(call, name=f"git {command}").goes_beyond("sends commits elsewhere, which no undo takes back")
        return None
    if command not in (*_READERS, *_OF_THE_REPOSITORY, *_OF_THE_FILES):
        raise Doubt(f"has the command `{shown(command)}`, which may act outside the folder")
    folder, *others = call.found.places.ends_of(os.path.join(call.folder, *leading.values("-C")))
    if others or not is_literal(folder):
        raise Doubt("runs in a folder that cannot be told beforehand")
    call = replace(call, name=f"git {command}", folder=folder)
    if command in _WITH_NO_RISKY_OPTION:
        arguments = [f"./{word}" if word.startswith(UNKNOWN) else word for word in arguments]
    options = split(arguments, f"{_WITH_A_VALUE} {_MORE_WITH_A_VALUE.get(command, '')}", allows_others=True)
    options.refuse(f"{_RISKY} {_MORE_RISKY.get(command, '')}")
    if command == "init":
        return _init(call, options)
    repository, only_reads = Repository(call, leading.values("-c")), _only_reads(command, options)
    if not only_reads:
        _change(call, command, options, repository)
    repository.check_its_programs(command, options, only_reads=only_reads)
    if command == "config" and not only_reads:
        _configure(call, options)
    return _printed(command, options, repository)


def _only_reads(command: str, options: Options) -> bool:
    first, count = "".join(options.operands[:1]), len(options.operands)
    match command:
        case "branch" | "tag":
            return options.has(_LISTS) or not (
                count or any(re.match("-u|--(u|set|e)", one) for one, _ in options.given)
            )
        case "stash" | "notes":
            return first in ("list", "show")
        case "reflog":
            return first not in ("expire", "delete", "drop", "write")
        case "remote":
            if first in ("show", "update", "prune", "set-head"):
                raise Doubt("asks another machine")
            return first in ("", "get-url")
        case "config":
            is_a_question = count == 1 and not any(re.match("-e|--(un|rem|ren|e)", one) for one, _ in options.given)
            return options.has(_READS_SETTINGS) or first in ("get", "list") or (is_a_question and "." in first)
        case "clean":
            return options.has("-n --dry-run")
        case "symbolic-ref":
            return count == 1 and all(name in ("-q", "--quiet", "--short") for name, _ in options.given)
    return command in _READERS


def _init(call: Call, options: Options) -> Lines:
    folder = "".join(options.operands[-1:]) or "."
    if any(call.found.env.get(name) for name in ("GIT_DIR", "GIT_OBJECT_DIRECTORY")):
        raise Doubt("is sent elsewhere by GIT_DIR or GIT_OBJECT_DIRECTORY")
    if (place := call.writes(folder if options.has("--bare") else f"{folder}/.git")) is not None:
        top = place.removesuffix("/.git")
        call.found.places.new_folders.add(top)
        if not os.path.lexists(f"{top}/.git") or call.found.may_be_gone(f"{top}/.git"):
            call.found.new_repositories.add(top)
    return None


def _change(call: Call, command: str, options: Options, repository: Repository) -> None:
    found = call.found
    if command == "config" and options.has("-f --file --global --system"):
        return
    if call.place_of(repository.top, follows=True) is None:
        return
    for name in ("GIT_DIR", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"):
        call.place_of(found.env.get(name, "."), follows=True)
    if is_within(repository.directory, found.places.root):
        found.written[repository.directory] = None
    elif command in ("gc", "prune", "repack", "reflog") or repository.top != found.places.root:
        call.place_of(repository.directory, follows=True)
    else:
        # A look at the folder notices a change to the refs, index or settings of its own git directory.
        found.writes_unnamed = True
    if command in _OF_THE_FILES:
        call.writes_beneath(repository.top)
    if command in ("checkout", "restore", "rm", "mv"):
        for path in options.operands:
            if os.path.lexists(call.absolute(path)) or command == "mv":
                call.writes(path, follows=False)
    if command == "mv" and options.operands:
        call.runs(["mv", "--", *options.operands])
    if command == "clean" and options.has("-x -X"):
        _clear_out(call, options)
    if command == "stash" and options.has("-a --all"):
        call.removes(repository.top)


def _clear_out(call: Call, options: Options) -> None:
    spared = [pattern.strip("/") for pattern in options.values("-e --exclude")]
    for path in options.operands or ["."]:
        if spared and os.path.isdir(folder := call.absolute(path)):
            for name in os.listdir(folder):
                if name != ".git" and not any(fnmatchcase(name, pattern) for pattern in spared):
                    call.removes(os.path.join(path, name))
        else:
            call.removes(path)


def _configure(call: Call, options: Options) -> None:
    if any(name.startswith(("--gl", "--sy")) for name, _ in options.given):
        call.goes_beyond("changes settings that are kept outside the folder")
    for path in options.values("-f --file") or [call.found.env.get("GIT_CONFIG", os.devnull)]:
        call.writes(path)
    key = next((word for word in options.operands if "." in word), "")
    call.found.may_have_reconfigured_git |= not _HARMLESS_SETTING.fullmatch(key)


def _printed(command: str, options: Options, repository: Repository) -> Lines:
    names = {name for name, _ in options.given}
    if command == "rev-parse" and names == {"--show-toplevel"} and not options.operands and repository.is_there:
        return [repository.top]
    if (
        command in ("rev-parse", "merge-base", "branch")
        and names <= _FOR_ONE_REVISION
        and (names or command != "branch")
    ):
        return perhaps([NAME]) if all(re.fullmatch(r"\w[\w/^~-]*", one) for one in options.operands) else None
    is_a_list = command == "ls-files" or (command, True) in (("grep", "-l" in names), ("diff", "--name-only" in names))
    if not is_a_list or "--no-index" in names or any(re.search(r"\.\./|^\.\.$|^[:/]", one) for one in options.operands):
        return None
    endings = {re.sub(r".*[]*?]|^[^]*?]*$", "", pattern) for pattern in options.operands[command == "grep" :]}
    return perhaps([BENEATH + ending for ending in sorted(endings) or [""]])


RULES: dict[str, Rule] = {"git": _git}
