"""Ledgers in the states that people must be able to read: a conflict, a change that never showed, an outage."""

from contextlib import contextmanager
from copy import deepcopy

from rollback_ledger import Catalog, Ledger, Seen
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.waiting import until


def conflict(url, run_id="edit", owner="ben"):
    """The agent raises a ticket's priority, and someone else takes the ticket before the rollback."""
    ticket, catalog = {"priority": "low", "people": {"owner": "ana"}, "title": "Printer", "etag": 1}, Catalog("desk")

    @catalog.stateful_external(
        snapshot=lambda step: deepcopy(ticket),
        restore=lambda step: ticket.update(step.before),
        ignore=["etag"],
        settle=0,
    )
    def escalate(ticket_id: str) -> None:
        ticket.update(priority="high", etag=2)

    with Ledger(catalog, url) as ledger:
        with failing(ledger, run_id):
            escalate("T-7")
            ticket.update(people={"owner": owner}, etag=3)
        assert outcome(ledger, run_id) == ["needs_human/conflict"]
    return f"{run_id}:1"


def never_seen(url, run_id="invite"):
    """The system accepts an invitation and drops it."""
    members, catalog = set(), Catalog("desk")

    @catalog.stateful_external(
        reverse=lambda step: members.discard(step.args["user"]),
        probe=lambda step: Seen.APPLIED if step.args["user"] in members else Seen.REVERSED,
        settle=0,
    )
    def add_member(user: str) -> None: ...

    with Ledger(catalog, url) as ledger:
        with failing(ledger, run_id):
            add_member("zoe")
        assert outcome(ledger, run_id) == ["needs_human/unconfirmed"]
    return f"{run_id}:1"


class Outage:
    def __init__(self):
        self.is_on, self.refused, self.ledger = True, [], None
        self.runs = [f"hire-{number}" for number in range(10)]
        self.app = Helpdesk(reverse=self._unassign, settle=0, attempts=50)

    def _unassign(self, step):
        if self.is_on:
            self.refused.append(step)
            raise ConnectionError("503 <b>down</b>")
        self.app.policies.discard(step.args["device"])

    def held_run(self):
        return until(lambda: next((run for run in self.runs if self.ledger.report(run).steps[0].waiting), None))

    def end(self):
        self.is_on = False
        assert [outcome(self.ledger, run) for run in self.runs] == [["reversed"]] * len(self.runs)


@contextmanager
def outage(url):
    """Ten rollbacks, whose undos are refused until the scene's `end`."""
    scene = Outage()
    with Ledger(scene.app.catalog, url, drain=0) as scene.ledger:
        for run_id in scene.runs:
            with failing(scene.ledger, run_id):
                scene.app.assign_policy(run_id)
        scene.held_run()
        yield scene
