"""`make replay-bfcl`. Exits 1 unless every task is restored, with no false success and no case."""

import argparse
import sys
import time
from pathlib import Path

from tests.replay.bfcl import load_tasks
from tests.replay.replaying import replay

parser = argparse.ArgumentParser(prog="python -m tests.replay", description=__doc__)
parser.add_argument("folder", type=Path, help="where bfcl-eval and mpmath are installed")
parser.add_argument("--settle", type=float, nargs="+", default=[0, 0.05], help="replay once with each")
options = parser.parse_args()
if not (options.folder / "bfcl_eval").is_dir():
    parser.error(f"bfcl-eval is not installed in {options.folder}. Run `make replay-bfcl`.")

tasks, failed = load_tasks(options.folder), False
for settle in options.settle:
    began_at = time.monotonic()
    outcome = replay(tasks, settle)
    print(f"Berkeley Function Calling Leaderboard, multi-turn base set, settle={settle:g}")
    print(f"{outcome}\n{time.monotonic() - began_at:6.0f}  seconds\n", flush=True)
    failed = failed or bool(outcome.problems)
sys.exit(failed)
