"""A child that is forked while another thread of its parent is at work."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic_core import core_schema

from rollback_ledger import Ledger
from rollback_producers.kafka.tokens import Tokens
from rollback_producers.values.plain import Adapter
from rollback_schemas.base import Model
from rollback_schemas.exchange import answer_format
from rollback_schemas.questions import Question
from tests.support.forks import Stall, succeeds_in_a_child
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.waiting import PATIENCE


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


def read_an_answer(kind):
    class Asked(Question[kind], frozen=True):
        pass

    answer_format(Asked).validate_json("1")


def show_a_model(kind):
    class Shown(Model):
        value: kind

    Shown(value=1)


@pytest.mark.parametrize("build", [read_an_answer, show_a_model, Adapter])
def test_a_fork_waits_for_a_validator_that_is_being_built(build):
    building, forking, within_pydantic = threading.Event(), threading.Event(), threading.Lock()
    os.register_at_fork(before=forking.set)

    class Slow:
        @classmethod
        def __get_pydantic_core_schema__(cls, source, handler):
            with within_pydantic:  # Stands for its native locks, which a test cannot hold.
                building.set()
                assert forking.wait(PATIENCE)
            return core_schema.int_schema()

    with ThreadPoolExecutor(1) as thread:
        built = thread.submit(build, Slow)
        assert building.wait(PATIENCE)
        assert succeeds_in_a_child(lambda: build(Slow))
        built.result()
