"""A ledger with cases in it, and the people who work them."""

from contextlib import contextmanager

from rollback_ledger import Ledger
from rollback_ledger.casework import Casework
from rollback_ledger.cli.common import connect
from tests.support.helpdesk import Helpdesk, failing, outcome


class Desk:
    def __init__(self, app, ledger, client):
        self.app, self.ledger, self.client = app, ledger, client

    def person(self, name):
        return Casework(self.client, name)

    def shipped(self, run_id, address="1 Main St"):
        """Fail a run that has shipped a parcel, and return its case's id."""
        return self._case(run_id, lambda: self.app.ship_laptop(address))

    def stuck(self, run_id):
        """Fail a run whose policy will not come off. The desk must have been opened with `STUCK`."""
        return self._case(run_id, lambda: self.app.assign_policy(run_id))

    def _case(self, run_id, act):
        with failing(self.ledger, run_id):
            act()
        assert outcome(self.ledger, run_id)[0].startswith("needs_human")
        return f"{run_id}:1"


def _refuse(step):
    raise PermissionError("the policy is locked")


STUCK = {"reverse": _refuse, "settle": 0, "attempts": 1}


@contextmanager
def open_desk(url, **policy_options):
    app = Helpdesk(**policy_options)
    with Ledger(app.catalog, url) as ledger, connect(url) as client:
        yield Desk(app, ledger, client)
