"""Plain functions that serve as an agent's tools, over a simulated outside world kept in memory, and their tags."""

from rollback_ledger import Seen
from rollback_ledger.tools import ToolCatalog
from tests.support.inside import queries_of
from tests.support.waiting import PATIENCE

AUDIT = ("write_audit", {"line": "new hire"})
ASSIGN = ("assign_policy", {"device": "LT-1"})
SHIP = ("ship_laptop", {"address": "1 Main St"})
WELCOME = ("send_welcome", {"to": "new@example.com"})


class ModelDown(Exception):
    pass


class Office:
    def __init__(self):
        self.lines, self.policies, self.parcels, self.mails, self.pages = [], set(), [], [], []
        self.before_audit = self.after_assign = lambda: None

        def list_devices() -> list[str]:
            """List devices."""
            return ["LT-1"]

        def write_audit(line: str) -> str:
            """Write a line."""
            self.before_audit()
            self.lines.append(line)
            return "written"

        def assign_policy(device: str, policy: str = "baseline") -> str:
            """Assign a policy."""
            self.policies.add((device, policy))
            self.after_assign()
            return "assigned"

        def ship_laptop(address: str) -> dict[str, str]:
            """Ship a laptop."""
            self.parcels.append(address)
            return {"tracking": f"TRK-{len(self.parcels)}"}

        def send_welcome(to: str) -> dict[str, str]:
            """Send a mail."""
            self.mails.append(to)
            return {"sent": to}

        def page_someone(who: str) -> str:
            """Has no tag."""
            self.pages.append(who)
            return "paged"

        self.tools = [list_devices, write_audit, assign_policy, ship_laptop, send_welcome, page_someone]
        self.tags = self.new_tags()

    def new_tags(self):
        def pair(step):
            return step.args["device"], step.args["policy"]

        def remove_line(step):
            self.lines[:] = [line for line in self.lines if line != step.args["line"]]

        tags = ToolCatalog("office")
        tags.tag("list_*", "read_only")
        tags.tag("write_audit", "file_state", undo=remove_line)
        tags.tag(
            "assign_policy",
            "stateful_external",
            reverse=lambda step: self.policies.discard(pair(step)),
            probe=lambda step: Seen.APPLIED if pair(step) in self.policies else Seen.REVERSED,
            settle=0.05,
        )
        tags.tag("ship_laptop", "true_side_effect", next_steps=["Intercept {result[tracking]}."])
        tags.tag("send_*", "true_side_effect", next_steps=["Apologise to {args[to]}."], defer=True)
        return tags


def run_ids(ledger):
    return [run_id for (run_id,) in queries_of(ledger).select("SELECT run_id FROM runs ORDER BY position")]


def only_run(ledger):
    [run_id] = run_ids(ledger)
    return ledger.report(run_id)


async def settled(ledger):
    """The report of the ledger's only run, once it has completed or been rolled back."""
    return await ledger.wait_async(only_run(ledger).run_id, PATIENCE)


def steps(report):
    return [(step.action, str(step.status)) for step in report.steps]
