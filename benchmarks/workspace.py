"""`python -m benchmarks.workspace`: what a workspace adds to a step in a large repository, beside `git status`."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from time import perf_counter

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.workspace import Workspace

FILES, FILES_IN_A_FOLDER, ROUNDS = 50_000, 50, 15
GIT = ["git", "-c", "gc.auto=0", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]


def make_repository(folder: Path, files: int) -> None:
    for number in range(files):
        path = folder / f"package{number // 1000}" / f"module{number // FILES_IN_A_FOLDER}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number}\n" * 20)
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "First"]):
        subprocess.run([*GIT, *arguments], cwd=folder, check=True)


def seconds_for(function: Callable[[], object]) -> float:
    began = perf_counter()
    function()
    return perf_counter() - began


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def measure(folder: Path, state: Path) -> None:
    actions, numbers = Catalog("bench-workspace"), count()
    workspace = Workspace(actions, folder)

    def edit() -> str:
        return f"echo {next(numbers)} >> package0/module0/file0.py"

    def block() -> None:
        with workspace.step("edit"):
            subprocess.run(["bash", "-c", edit()], cwd=folder, check=True)

    contenders: dict[str, Callable[[], object]] = {
        "git status": lambda: subprocess.run(["git", "status"], cwd=folder, check=True, capture_output=True),
        "the command alone": lambda: subprocess.run(["bash", "-c", edit()], cwd=folder, check=True),
        "workspace.run": lambda: workspace.run(edit(), check=True),
        "workspace.step": block,
    }
    with Ledger(actions, f"sqlite:///{state}/ledger.db") as ledger:
        contenders["git status"]()
        with ledger.run() as run:
            first = seconds_for(contenders["workspace.run"])
            stored = size_of(state / "ledger.db-site")
            rounds = [{name: seconds_for(one) for name, one in contenders.items()} for _ in range(ROUNDS)]
            growth = (size_of(state / "ledger.db-site") - stored) / (2 * ROUNDS)
        with ledger.run() as run:
            workspace.run("rm -r package1", check=True)
        undo = seconds_for(lambda: (ledger.rollback(run.id), ledger.wait(run.id, timeout=600)))
        print(ledger.report(run.id).summary)
    medians = {name: statistics.median(one[name] for one in rounds) for name in contenders}
    print(f"First step: {first:.1f} s, {stored / 1e6:.0f} MB. Each later step: {growth:,.0f} bytes.")
    print(f"Undoing the removal of 1,000 files: {undo:.2f} s. git status: {medians['git status'] * 1000:.0f} ms.")
    for name in ("workspace.run", "workspace.step"):
        added = medians[name] - medians["the command alone"]
        print(f"{name} adds {added * 1000:.0f} ms, {added / medians['git status']:.1f} times git status.")


def main() -> None:
    files = int(sys.argv[1]) if sys.argv[1:] else FILES
    with tempfile.TemporaryDirectory() as scratch:
        make_repository(Path(scratch, "project"), files)
        print(f"{files:,} files, all committed; medians of {ROUNDS} rounds.")
        measure(Path(scratch, "project"), Path(scratch, "state"))


if __name__ == "__main__":
    main()
