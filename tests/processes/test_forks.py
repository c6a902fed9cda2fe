"""A child that is forked while another thread of its parent is at work."""

import os

from rollback_ledger import Ledger
from rollback_producers.kafka.tokens import Tokens
from tests.support.forks import Stall
from tests.support.helpdesk import Helpdesk, failing, outcome


def test_a_child_records_while_its_parent_is_creating_the_site(sqlite_url, monkeypatch):
    app, stall, link = Helpdesk(), Stall(), os.link
    monkeypatch.setattr(os, "link", lambda *paths: stall() or link(*paths))

    def work():
        with failing(ledger, f"run-{os.getpid()}"):
            app.write_audit("line")

    with Ledger(app.catalog, sqlite_url) as ledger:
        assert stall.spares_a_child(work)
        assert outcome(ledger, f"run-{os.getpid()}") == ["reversed"]


def test_a_child_asks_for_its_own_token_while_its_parent_waits_for_one(monkeypatch):
    stall = Stall()
    monkeypatch.setattr(os, "token", lambda: stall() or "secret", raising=False)
    assert stall.spares_a_child(Tokens("os:token").current)
