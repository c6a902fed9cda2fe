"""The app whose ledger is kept in the folders beside this file."""

from rollback_ledger import Catalog, Seen
from rollback_ledger.connectors.files import FileActions

actions = Catalog("recorded")
files = FileActions(actions)
managed = set()


def unassign(step):
    managed.discard(step.args["device"])


def read_policy(step):
    return Seen.APPLIED if step.args["device"] in managed else Seen.REVERSED


@actions.stateful_external(reverse=unassign, probe=read_policy, settle=0.1, owner="endpoint team")
def assign_policy(device: str) -> None:
    managed.add(device)


@actions.true_side_effect(next_steps=["Intercept {result[tracking]}."], redact=["token"])
def ship_laptop(address: str, token: str = "never recorded") -> dict[str, str]:
    return {"tracking": "TRK-1"}
