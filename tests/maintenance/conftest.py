import pytest

from rollback_ledger import Ledger
from tests.support.helpdesk import Helpdesk, failing, outcome


@pytest.fixture
def app():
    return Helpdesk(settle=0)


@pytest.fixture
def old_url(app, tmp_path):
    """A ledger with a completed run, one that was rolled back, and one with an open case."""
    url = f"sqlite:///{tmp_path}/old.db"
    with Ledger(app.catalog, url) as ledger:
        with ledger.run("completed"):
            app.write_audit("naïve \u2028 🧾")
        with failing(ledger, "undone"):
            app.write_audit("two")
            app.assign_policy("LT-2")
        with failing(ledger, "case"):
            app.provision()
        assert outcome(ledger, "undone") + outcome(ledger, "case") == [*["reversed"] * 4, "needs_human/irreversible"]
    app.undone.clear()
    return url
