"""A session timeout that the broker refuses. The test broker takes 2 s to 30 minutes."""

import pytest

from rollback_ledger import Ledger, Subscription
from rollback_producers.errors import LedgerUnavailable
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.tools import cli
from tests.support.waiting import PATIENCE, until

SETTING = "ROLLBACK_LEDGER_KAFKA_SESSION_TIMEOUT"


@pytest.fixture(params=[1, 3600])
def refusal(request, kafka_url, monkeypatch):
    monkeypatch.setenv(SETTING, str(request.param))
    return f"refused a session timeout of {request.param} s. Set {SETTING}, in seconds, between the brokers' group.min"


def test_each_kind_of_member_names_the_cause_and_the_remedy(refusal, kafka_url, caplog):
    assert refusal in cli("processor", "--url", kafka_url, expect=1).stderr

    with pytest.raises(LedgerUnavailable, match=refusal), Subscription("tickets", kafka_url) as changes:
        changes.receive(PATIENCE)

    app = Helpdesk()
    with Ledger(app.catalog, kafka_url) as ledger:
        with failing(ledger) as run:
            app.write_audit("line")
            app.assign_policy("LT-1")
        assert outcome(ledger, run) == ["reversed", "reversed"]
        until(lambda: refusal in caplog.text)
    assert caplog.text.count(refusal) == 1
