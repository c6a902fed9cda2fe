"""Runs careless shell commands in a throwaway git repository, fails, and gets all of it back.

    python examples/undo_commands.py

It needs git. The repository and the ledger are made in a temporary folder.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from rollback_ledger import Catalog, Ledger, RunStatus
from rollback_ledger.connectors.workspace import Workspace

SET_UP = """
git init -q && git config user.name Example && git config user.email example@example.com
mkdir build && echo 'a day of work' > build/model.bin && echo 'TOKEN=1' > .env
printf 'build\n.env\n' > .gitignore && echo 'print("hello")' > app.py
git add -A && git commit -qm 'Say hello'
"""
SHOW = "ls -A | grep -vx .git | xargs; cat app.py; git log --format='commit: %s'"


def tidy_up(workspace: Workspace) -> None:
    """A careless agent. Git alone could not bring back the ignored files that it removes."""
    workspace.run("sed -i s/hello/goodbye/ *.py && rm -rf build .env && git commit -am wip", check=True)
    with workspace.step("write notes"):
        (workspace.folder / "NOTES.md").write_text("Tidied up.\n")
    show("Changed", workspace.folder)
    raise RuntimeError("the tests fail")


def show(heading: str, folder: Path) -> None:
    lines = subprocess.check_output(SHOW, shell=True, cwd=folder, text=True).splitlines()
    print(f"{heading}:", *lines, sep="\n  ")


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "project")).mkdir()
        subprocess.run(SET_UP, shell=True, cwd=folder, check=True)
        actions = Catalog("coder")
        workspace = Workspace(actions, folder)
        show("Before", folder)
        with Ledger(actions, f"sqlite:///{scratch}/ledger.db") as ledger:
            try:
                with ledger.run() as run:
                    tidy_up(workspace)
            except RuntimeError:
                report = ledger.wait(run.id, timeout=600)
        show("After", folder)
    print(f"\n{report}")
    return 0 if report.status is RunStatus.ROLLED_BACK else 1


if __name__ == "__main__":
    sys.exit(main())
