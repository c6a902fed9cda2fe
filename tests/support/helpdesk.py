"""A small app with one action of each class, over a simulated outside world kept in memory."""

from contextlib import contextmanager

from rollback_ledger import Catalog, Seen
from tests.support.waiting import PATIENCE


class Cancelled(Exception):
    pass


class Helpdesk:
    def __init__(self, name="helpdesk", **policy_options):
        self.lines, self.policies, self.parcels, self.undone = [], set(), [], []
        self.catalog = catalog = Catalog(name)

        def remove_line(step):
            self.undone.append(step.action)
            if step.args["line"] in self.lines:
                self.lines.remove(step.args["line"])

        def unassign(step):
            self.undone.append(step.action)
            self.policies.discard(step.args["device"])

        def read_policy(step):
            return Seen.APPLIED if step.args["device"] in self.policies else Seen.REVERSED

        @catalog.file_state(undo=remove_line)
        def write_audit(line: str) -> None:
            self.lines.append(line)

        @catalog.stateful_external(**{"reverse": unassign, "probe": read_policy, "settle": 0.1, **policy_options})
        def assign_policy(device: str) -> None:
            self.policies.add(device)

        @catalog.true_side_effect(next_steps=["Intercept {result[tracking]} on its way to {args[address]}."])
        def ship_laptop(address: str) -> dict[str, str]:
            self.parcels.append(address)
            return {"tracking": f"TRK-{len(self.parcels)}"}

        self.write_audit, self.assign_policy, self.ship_laptop = write_audit, assign_policy, ship_laptop

    def provision(self, device="LT-1"):
        self.write_audit(f"laptop {device}")
        self.assign_policy(device)
        self.ship_laptop("1 Main St")


@contextmanager
def failing(ledger, run_id=None, **options):
    """A run that fails at the end of its block."""
    try:
        with ledger.run(run_id, **options) as run:
            yield run
            raise Cancelled("the hire was cancelled")
    except Cancelled:
        pass


def outcome(ledger, run):
    """Each step's status once the run has settled, with its case's reason if it has one."""
    report = ledger.wait(getattr(run, "id", run), PATIENCE)
    return [f"{step.status}/{step.reason}" if step.reason else str(step.status) for step in report.steps]
