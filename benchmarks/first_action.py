"""A new agent, which prints the CPU time and the memory that it has used by the end of its first action."""

import json
import re
import sys
import time
from pathlib import Path

from rollback_ledger import Catalog, Ledger, Seen

actions = Catalog("bench")


@actions.stateful_external(reverse=lambda step: None, probe=lambda step: Seen.REVERSED, settle=0)
def assign_policy(device: str) -> None:
    pass


with Ledger(actions, sys.argv[1]) as ledger, ledger.run() as run:
    assign_policy(run.id)
    # Not getrusage, whose peak starts from that of the parent process.
    kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    print(json.dumps({"cpu_ms": time.process_time() * 1000, "megabytes": kilobytes / 1024}))
