"""Where a repository is, and which programs git is set to run in it: hooks, filters, drivers and editors."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from rollback_ledger.connectors.workspace.commands.calls import Call
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.options import Options
from rollback_ledger.connectors.workspace.commands.places import is_within, upwards
from rollback_ledger.connectors.workspace.commands.texts import is_literal, shown

_SKIPPED_BY_NO_VERIFY = ("pre-commit", "commit-msg", "pre-merge-commit", "pre-rebase")
_OF_A_COMMIT = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-rewrite", "pre-auto-gc")
_HOOKS = {
    **dict.fromkeys(("commit", "cherry-pick", "revert"), _OF_A_COMMIT),
    **dict.fromkeys(("checkout", "switch", "restore"), ("post-checkout",)),
    "am": ("applypatch-msg", "pre-applypatch", "post-applypatch", "post-rewrite", "pre-auto-gc"),
    "gc": ("pre-auto-gc",),
    "merge": (*_OF_A_COMMIT, "pre-merge-commit", "post-merge"),
    "rebase": (*_OF_A_COMMIT, "pre-rebase", "post-checkout", "post-merge"),
}
_SHOW_CHANGES = ("diff", "log", "show", "blame", "grep", "stash", "whatchanged", "range-diff", "cat-file", "status")
_MERGE = ("merge", "rebase", "cherry-pick", "revert", "stash", "am", "apply", "checkout", "switch", "restore")
_TOUCH_NO_FILES = ("branch", "config", "log", "reflog", "remote", "rev-list", "rev-parse", "show", "tag", "version")
_DRIVER = re.compile(r"(filter|diff|merge)\.(.+)\.(clean|smudge|process|command|textconv|driver)")
_ALWAYS_RUNS = re.compile(r"core\.fsmonitor|hook\..+\.command|trailer\..+\.(cmd|command)|submodule\.recurse")
_OFF = ("false", "no", "off", "0", "")
_SECONDS = 10


class Repository:
    """The one that a call of git would use, which may be one that the command has yet to make."""

    def __init__(self, call: Call, settings: list[str]) -> None:
        if not all(map(is_literal, settings)):
            raise Doubt("has a setting that cannot be told before it runs")
        self._call, self._overrides = call, [word for setting in settings for word in ("-c", setting)]
        is_there = (path for path in upwards(call.folder) if os.path.isdir(path))
        self._asked_in = next(is_there, "/")
        places = self._places("--git-common-dir", "--show-toplevel")
        self.is_there = bool(places)
        self.directory, self.top = (places[0], places[-1]) if places else (f"{call.folder}/.git", call.folder)
        new = [top for top in upwards(call.folder) if top in call.found.new_repositories]
        self._is_new = bool(new) and (not places or is_within(new[0], self.top))
        if self._is_new:
            self.directory, self.top, self._asked_in = f"{new[0]}/.git", new[0], "/"
        entries = (entry.partition("\n") for entry in (self._ask("config", "--list", "-z") or "").split("\0"))
        self._settings = {key: value if has_one else "true" for key, has_one, value in entries}

    def check_its_programs(self, command: str, options: Options, *, only_reads: bool) -> None:
        """Raises `Doubt` if the command may run one."""
        found = self._call.found
        came_from = [
            origin for top in upwards(self._call.folder) for origin in found.places.origins_of(f"{top}/.git")[1:]
        ]
        if command != "config" and (found.may_have_reconfigured_git or any(map(os.path.lexists, came_from))):
            raise Doubt("comes after a change to its settings or hooks, so what it runs cannot be told")
        if hook := self._hook(command, options, only_reads=only_reads):
            raise Doubt(f"runs the hook {shown(hook)}, which may act outside the folder")
        if setting := self._setting_that_runs(command, only_reads=only_reads) or self._editor(command, options):
            raise Doubt(f"may run a program, because of {shown(setting)}")
        if command == "rebase" and any(re.search(r"(?m)^(x|exec) ", _text(path)) for path in self._to_do_lists()):
            raise Doubt("has `exec` lines left to run")

    def _hook(self, command: str, options: Options, *, only_reads: bool) -> str | None:
        found = self._call.found
        names = [*(() if only_reads else _HOOKS.get(command, ()))]
        names += ["reference-transaction"] * (not only_reads and command not in ("add", "config"))
        names += ["post-index-change"] * (command not in _TOUCH_NO_FILES)
        if options.has("--no-verify -n" if command == "commit" else "--no-verify"):
            names = [name for name in names if name not in _SKIPPED_BY_NO_VERIFY]
        template = found.env.get("GIT_TEMPLATE_DIR") or self._settings.get("init.templatedir")
        usual = f"{template}/hooks" if self._is_new and template else f"{self.directory}/hooks"
        folder = found.places.real(self._path(self._settings.get("core.hookspath", usual)))
        for path in (f"{folder}/{name}" for name in names):
            is_made = path in found.written or any(map(os.path.lexists, found.places.origins_of(path)[1:]))
            may_be_enabled = os.path.isfile(path) and any(
                is_within(path, one) for one in found.written if one != self.directory
            )
            if is_made or may_be_enabled or os.access(path, os.X_OK):
                return path
        return None

    def _setting_that_runs(self, command: str, *, only_reads: bool) -> str | None:
        settings = {key: value for key, value in self._settings.items() if value.lower() not in _OFF}
        used = {
            "filter": command not in _TOUCH_NO_FILES,
            "diff": command in _SHOW_CHANGES,
            "merge": command in _MERGE and not only_reads,
        }
        if command == "diff" and self._call.found.env.get("GIT_EXTERNAL_DIFF"):
            return "GIT_EXTERNAL_DIFF"
        for key, value in settings.items():
            if (_ALWAYS_RUNS.fullmatch(key) and command not in _TOUCH_NO_FILES) or (key, command) == (
                "diff.external",
                "diff",
            ):
                return key
            is_signing = command in (*_HOOKS, "tag") and not only_reads and re.fullmatch(r"gpg\.(.+\.)?program", key)
            if is_signing and os.path.basename(value) not in ("gpg", "gpg2", "gpgsm", "ssh-keygen"):
                return key
            # Git LFS keeps what it stores in the git directory.
            if not (driver := _DRIVER.fullmatch(key)) or not used[driver[1]] or value.startswith("git-lfs "):
                continue
            if self._has_attribute(f"{driver[1]}={driver[2]}") or settings.get("merge.default") == driver[2]:
                return key
        return None

    def _editor(self, command: str, options: Options) -> str | None:
        """With no terminal, git opens one only where it has no message."""
        has_a_message = options.has("-m -F -C --message --file --no-edit --fixup --reuse-message")
        needs_a_message = command in ("commit", "notes") or (command == "tag" and options.has("-a -s --annotate"))
        is_asked_for = options.has("--edit --edit-description --continue --interactive") or (
            options.has("-e -i")
            and command not in ("grep", "log", "clean", "ls-files", "cat-file", "blame", "shortlog")
        )
        if not is_asked_for and (has_a_message or not needs_a_message):
            return None
        known = {**self._call.found.env, **self._call.variables, **self._settings}
        of_messages = ("GIT_EDITOR", "core.editor", "VISUAL", "EDITOR")
        for names in (of_messages, *[("GIT_SEQUENCE_EDITOR", "sequence.editor")] * (command == "rebase")):
            name = next((name for name in names if name in known), None)
            if name is not None and known[name] not in ("true", ":", "cat", "/bin/true", "/usr/bin/true"):
                return name
        return None

    def _has_attribute(self, attribute: str) -> bool:
        listed = self._ask("-C", self.top, "-c", "core.fsmonitor=false", "ls-files", "-coz", "--", "*.gitattributes")
        settings_home = self._call.found.env.get("XDG_CONFIG_HOME") or "~/.config"
        users = self._settings.get("core.attributesfile", f"{settings_home}/git/attributes")
        paths = [*(listed or ".gitattributes").split("\0"), f"{self.directory}/info/attributes", users]
        return any(attribute in _text(self._path(path)) for path in paths)

    def _to_do_lists(self) -> list[str]:
        return self._places("--git-path", "rebase-merge/git-rebase-todo")

    def _places(self, *flags: str) -> list[str]:
        # Git makes them absolute itself only from version 2.31.
        lines = (self._ask("rev-parse", *flags) or "").splitlines()
        return [os.path.realpath(os.path.join(self._asked_in, line)) for line in lines]

    def _path(self, path: str) -> str:
        home = self._call.found.env.get("HOME", "")
        return os.path.join(self.top, home + path[1:] if path.startswith("~/") else path)

    def _ask(self, *arguments: str) -> str | None:
        """Only what runs no program and writes nothing. A command that fails may still have printed a part."""
        found, question = self._call.found, ("git", "-C", self._asked_in, *self._overrides, *arguments)
        if question not in found.answers:
            env = {name: value for name, value in found.env.items() if re.match("HOME|XDG_|GIT_(?!TRACE)", name)}
            env |= {"PATH": os.environ.get("PATH", os.defpath), "GIT_TRACE2": "0", "GIT_TRACE2_EVENT": "0"}
            try:
                done = subprocess.run(
                    question, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                raise Doubt("could not be asked for its settings") from error
            found.answers[question] = os.fsdecode(done.stdout)
        return found.answers[question]


def _text(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            return Path(path).read_text(errors="replace")
    return ""
