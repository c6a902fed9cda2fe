"""Times a coding agent's hooks in a small git repository, in turns with a bare start of the same Python.

python -m benchmarks.hooks
"""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import perf_counter

from rollback_ledger.hooks.agents import CLAUDE_CODE, Moment
from rollback_ledger.hooks.drill import StandIn, scratch_project

BARE = "python -c pass"
FILES = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=50)
    turns = parser.parse_args().turns
    seconds: dict[str, list[float]] = defaultdict(list)

    def timed(name: str, work: Callable[[], object]) -> None:
        began = perf_counter()
        work()
        seconds[name].append(perf_counter() - began)

    with scratch_project(CLAUDE_CODE) as project:
        root, agent = project.root, StandIn(CLAUDE_CODE, project)
        for number in range(FILES):
            (root / "src" / f"module_{number}.py").write_text(f"VALUE = {number}\n" * 50)
        commit = "git -c user.name=bench -c user.email=bench@example.com commit -qm first"
        subprocess.run(f"git init -q && git add -A && {commit}", shell=True, cwd=root, check=True)
        timed("the first hook, which starts the helper", partial(agent.send, Moment.SESSION_STARTED))
        notes = root / "notes.txt"
        calls = {
            "a read": ("Read", {"file_path": str(notes)}),
            "an edit": ("Write", {"file_path": str(notes), "content": "new"}),
            "a file command": ("Bash", {"command": "echo more >> notes.txt"}),
            "a git command": ("Bash", {"command": "git commit -am wip"}),
            "any other command": ("Bash", {"command": "npm test"}),
        }
        for turn in range(turns):
            timed(BARE, partial(subprocess.run, [sys.executable, "-c", "pass"], check=True))
            timed("a prompt", partial(agent.send, Moment.PROMPTED, prompt="Go on."))
            for name, (tool, arguments) in calls.items():
                call = {"tool_name": tool, "tool_input": arguments}
                timed(f"before {name}", partial(agent.send, Moment.BEFORE_CALL, **call))
                if tool != "Read":
                    notes.write_text(f"{name} {turn}\n")
                timed(f"after {name}", partial(agent.send, Moment.AFTER_CALL, **call))
            timed("the end of a turn", partial(agent.send, Moment.TURN_ENDED))

    bare = statistics.median(seconds[BARE])
    print("| | median ms | times a bare start |\n|---|---|---|")
    for name, taken in seconds.items():
        print(f"| {name} | {statistics.median(taken) * 1000:.1f} | {statistics.median(taken) / bare:.1f} |")


if __name__ == "__main__":
    main()
