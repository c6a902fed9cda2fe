"""A real folder with a workspace on it, and a dump of it that shares no code with the product."""

import os
import stat
import subprocess
from collections import defaultdict
from pathlib import Path

from rollback_ledger.casework import Casework
from rollback_ledger.connectors.workspace import Workspace
from tests.support.tools import require
from tests.support.waiting import PATIENCE


def dump(folder, *, skip=()):
    """By path: its mode, owner, content, attributes, and the names that are hard links to it."""
    found, names, pending = {}, defaultdict(set), [Path(folder)] if os.path.lexists(folder) else []
    while pending:
        path = pending.pop()
        name, status = str(path.relative_to(folder)), path.lstat()
        if path.name in skip:
            continue
        content = None
        if stat.S_ISDIR(status.st_mode):
            pending += path.iterdir()
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)  # noqa: PTH115
        elif stat.S_ISREG(status.st_mode):
            content = path.read_bytes()
            names[status.st_ino].add(name)
        extra = {
            key: os.getxattr(path, key, follow_symlinks=False) for key in os.listxattr(path, follow_symlinks=False)
        }
        links = names[status.st_ino] if stat.S_ISREG(status.st_mode) else None
        found[name] = (stat.filemode(status.st_mode), status.st_uid, status.st_gid, content, extra, links)
    return found


class Project:
    def __init__(self, folder, ledger, **options):
        self.folder, self.ledger = folder, ledger
        self.workspace = Workspace(ledger.catalog, folder, **options)

    def __truediv__(self, name):
        return self.folder / name

    def sh(self, command):
        """What someone does outside any step."""
        done = subprocess.run(["bash", "-ec", command], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def do(self, *commands):
        """A completed run in which each command is a block, so that what it does matters, not how it is judged."""
        with self.ledger.run() as run:
            for command in commands:
                with self.workspace.step(command):
                    self.sh(command)
        return run.id

    def run(self, *commands):
        with self.ledger.run() as run:
            for command in commands:
                self.workspace.run(command, check=True)
        return run.id

    def undo(self, run_id):
        self.ledger.rollback(run_id)
        return self.ledger.wait(run_id, PATIENCE)

    def retry(self, step):
        Casework(self.ledger._runtime.client, "someone").retry(step.id)
        return self.ledger.wait(step.id.rpartition(":")[0], PATIENCE)

    def dump(self, **options):
        return dump(self.folder, **options)

    def init_git(self):
        require("git", "install git")
        self.sh("git init -qb main; echo .env > .gitignore; git add -A; git commit -qm first")

    def git_state(self):
        """As git itself tells it. Fails if the repository is not sound."""
        return self.sh(
            "git fsck --no-dangling --no-progress; cat .git/HEAD; git for-each-ref; git ls-files --stage; "
            "git stash list; git status --porcelain; git config --local --list"
        )


def verdicts(report):
    return [step.status if step.reason is None else f"{step.status}/{step.reason}" for step in report.steps]
