import os
import subprocess

import pytest

from rollback_ledger.connectors.workspace.commands import judge
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy


class Bench:
    """A repository with links that lead out of it. Commands are only judged here, and never run."""

    def __init__(self, folder):
        self.folder = folder
        self.sh("""
            mkdir ../outside .venv; echo x > ../outside/x; mkfifo pipe
            ln -s ../outside out; ln -s ../outside/x x.lnk; ln -s src in; ln -s ../../outside/x .venv/python
            git init -qb main; git add a.py; git commit -qm first
        """)

    def sh(self, command):
        subprocess.run(["bash", "-ec", command], cwd=self.folder, check=True)

    def judge(self, command, *, cwd=".", env=None, **policy):
        env = {name: os.environ[name] for name in ("HOME", "PATH", "GIT_CONFIG_NOSYSTEM")} | (env or {})
        return judge(command, root=self.folder, cwd=self.folder / cwd, policy=WorkspacePolicy(**policy), env=env)

    def why(self, command, **options):
        return " ".join(self.judge(command, **options).beyond)


@pytest.fixture
def bench(folder):
    return Bench(folder)
