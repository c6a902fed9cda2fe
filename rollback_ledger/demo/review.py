"""Runs the audit, the drill and the sweep on a mistagged shipment. In the last two the box leaves, as most do."""

import uuid
from contextlib import closing

from rollback_ledger.demo.helpdesk import Helpdesk
from rollback_ledger.demo.lab import Lab
from rollback_ledger.demo.results import Review
from rollback_ledger.demo.simulators.vendor import Parcel
from rollback_ledger.reaching.client import Client
from rollback_ledger.reaching.locations import locate
from rollback_ledger.testing import DrillFailed, SweepFailed, drill, sweep
from rollback_schemas.listings import Suspicion
from rollback_schemas.questions import AuditOf

_ADDRESS = "1 Sandbox Row"


def review(lab: Lab, helpdesk: Helpdesk) -> Review:
    return Review(audit=_audit(lab, helpdesk), drill=_drill(helpdesk), sweep=_sweep(lab, helpdesk))


def _audit(lab: Lab, helpdesk: Helpdesk) -> list[str]:
    with closing(locate(lab.url).open()) as log:
        findings = Client(log).ask(AuditOf(helpdesk.catalog.name, runs=500)).findings
    # A slow confirmation speaks of this machine's load, and must not pass for having caught the wrong class.
    about_the_tag = [f for f in findings if f.action == "ship_laptop" and f.suspicion is not Suspicion.NEAR_DEADLINE]
    return [f"{finding.summary} {finding.suggestion}" for finding in about_the_tag]


def _drill(helpdesk: Helpdesk) -> list[str]:
    try:
        drill(helpdesk.ship_laptop, uuid.uuid4().hex, _ADDRESS)
    except DrillFailed as failure:
        return [str(failure).splitlines()[-1].removeprefix("failed: ")]
    return []


def _sweep(lab: Lab, helpdesk: Helpdesk) -> list[str]:
    orders: list[str] = []

    def ship(_: object) -> None:
        orders.append(uuid.uuid4().hex)
        helpdesk.ship_laptop(orders[-1], _ADDRESS)

    def view() -> dict[str, int]:
        records = filter(None, map(lab.world.look_up_order, orders))
        return {"boxes in transit": sum(record["parcel"] == Parcel.IN_TRANSIT for record in records)}

    try:
        sweep(helpdesk.catalog, ship, view=view, reset=orders.clear)
    except SweepFailed as failure:
        return [next(line.strip() for line in str(failure).splitlines() if "view()" in line)]
    return []
