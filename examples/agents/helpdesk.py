"""The tools that these agents already have, and their handlers. Files in the working folder simulate the systems."""

from pathlib import Path

from rollback_ledger import Seen, Step

AUDIT_LOG = Path("audit.log")
POLICIES = Path("policies")

# What the scripted models ask for, one call a turn. A real model would compose these itself.
CALLS = [
    ("list_policies", {"device": "LT-1001"}),
    ("write_audit", {"line": "laptop for new hire"}),
    ("assign_policy", {"device": "LT-1001", "policy": "baseline"}),
    ("ship_laptop", {"address": "1 Main St"}),
]


def list_policies(device: str) -> list[str]:
    """List the compliance policies of a device."""
    return sorted(path.name for path in (POLICIES / device).glob("*"))


def write_audit(line: str) -> str:
    """Add a line to the audit log."""
    with AUDIT_LOG.open("a") as log:
        log.write(f"{line}\n")
    return "written"


def assign_policy(device: str, policy: str) -> str:
    """Assign a compliance policy to a device."""
    (POLICIES / device).mkdir(parents=True, exist_ok=True)
    (POLICIES / device / policy).touch()
    return "assigned"


def ship_laptop(address: str) -> dict[str, str]:
    """Ship a laptop."""
    return {"tracking": "TRK-1001"}


TOOLS = [list_policies, write_audit, assign_policy, ship_laptop]


def read_log(step: Step) -> str:
    return AUDIT_LOG.read_text() if AUDIT_LOG.exists() else ""


def restore_log(step: Step) -> None:
    AUDIT_LOG.write_text(step.before)


def unassign(step: Step) -> None:
    (POLICIES / step.args["device"] / step.args["policy"]).unlink(missing_ok=True)


def read_policy(step: Step) -> Seen:
    return Seen.APPLIED if step.args["policy"] in list_policies(step.args["device"]) else Seen.REVERSED
