"""A user's git repository, and what that user does in it."""

import json

from tests.support.folders import tree
from tests.support.tools import COMMAND

_SET_UP = """
    git config --global user.name Someone && git config --global user.email someone@example.com
    git init -q --bare ../origin.git && git init -q -b main && git remote add origin ../origin.git
    mkdir src empty && echo one > src/app.txt && echo notes > notes.txt && ln -s src/app.txt link
    echo .env > .gitignore && echo KEY=only-copy > .env && chmod 600 .env
    git add -A && git commit -qm first && git push -q origin main
"""
_GIT_STATE = "git symbolic-ref HEAD; git for-each-ref refs/heads refs/tags refs/stash; git ls-files --stage"


class Project:
    def __init__(self, path, offline):
        self.path, self.offline = path, offline
        path.mkdir()
        self.sh(_SET_UP)

    def sh(self, script):
        return self.offline.run("sh", "-ec", script, cwd=self.path)

    def ledger(self, *arguments, expect=0):
        """Run `rollback-ledger`, and give its output on one line."""
        return " ".join(self.offline.run(*COMMAND, *arguments, cwd=self.path, expect=expect).split())

    def ledger_json(self, *arguments, expect=0):
        without_errors = ["sh", "-c", '"$@" 2>/dev/null', "sh", *COMMAND, *arguments, "--json"]
        return json.loads(self.offline.run(*without_errors, cwd=self.path, expect=expect))

    def read(self, name):
        return (self.path / name).read_text()

    def dump(self):
        """The files and what git says, read without the ledger."""
        files = {name: it for name, it in tree(self.path).items() if not name.startswith(".git/")}
        return files | {".git": self.sh(_GIT_STATE)}
