"""Runs the audit and the drill on a mistagged shipment."""

import uuid
from contextlib import closing

from rollback_ledger.demo.helpdesk import Helpdesk
from rollback_ledger.demo.lab import Lab
from rollback_ledger.demo.results import Review
from rollback_ledger.locations import locate
from rollback_ledger.testing import DrillFailed, drill
from rollback_processors.audit import audit


def review(lab: Lab, helpdesk: Helpdesk) -> Review:
    with closing(locate(lab.url).open()) as backend:
        backend.sync()
        findings = audit(backend.queries, app=helpdesk.catalog.name).findings
    suspicions = [f"{found.summary} {found.suggestion}" for found in findings if found.action == "ship_laptop"]
    try:
        # With no scene set for it, this box leaves at once, as most do.
        passed = drill(helpdesk.ship_laptop, f"PO-DRILL-{uuid.uuid4().hex}", "1 Sandbox Row")
    except DrillFailed as failure:
        return Review(suspicions, False, str(failure))
    return Review(suspicions, True, str(passed))
