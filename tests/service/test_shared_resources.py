"""Two apps on one resource. Each learns of the other's use only that it is busy."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from rollback_ledger import Catalog, Ledger, ResourceBusy
from rollback_processors.transports.http.requester import Requester
from rollback_producers import entering
from tests.support.helpdesk import failing, outcome
from tests.support.http import secret_of
from tests.support.systems import Lagging
from tests.support.waiting import PATIENCE


class App:
    def __init__(self, stack, address, name, role, token, **options):
        catalog, self.during = Catalog(name), lambda: None
        undo = {"snapshot": lambda step: role.read(), "restore": lambda step: role.write(step.before)}

        @catalog.stateful_external(**undo, expect=lambda step: step.args["value"], resource=lambda: "user", **options)
        def set_role(value: str, note: str = "") -> None:
            self.during()
            role.write(value)

        self.set_role = set_role
        self.ledger = stack.enter_context(Ledger(catalog, address, token=secret_of(token)))


@pytest.fixture
def apps(address, monkeypatch):
    """Fails the test if anything that the server sent under our token names their run or their argument."""
    heard, exchange = [], Requester.exchange

    def listen_in(self, body, timeout):
        reply = exchange(self, body, timeout)
        if self._server.token == secret_of("ours-worker"):
            heard.extend(bytes(each.answer).decode() + each.detail for each in reply.questions if each)
        return reply

    monkeypatch.setattr(Requester, "exchange", listen_in)
    with ExitStack() as stack:
        yield lambda role, **options: [
            App(stack, address, name, role, f"{name}-worker", **options) for name in ("ours", "theirs")
        ]
    assert heard
    assert [text for text in heard if "hush" in text] == []


def test_a_step_waits_until_the_other_apps_write_shows_and_is_then_undone_to_that(apps):
    role = Lagging("viewer", lag=0.5)
    ours, theirs = apps(role, settle=1)
    with theirs.ledger.run("hush-hush"):
        theirs.set_role("editor", note="hush")
    with failing(ours.ledger, "job"):
        ours.set_role("admin")
    assert (outcome(ours.ledger, "job"), role.value) == (["reversed"], "editor")


def test_a_resource_that_the_other_app_holds_is_only_busy(apps, monkeypatch):
    monkeypatch.setattr(entering, "_SHORTEST_WAIT", 0.2)
    ours, theirs = apps(Lagging("viewer"), settle=0, timeout=2)
    holding, release = threading.Event(), threading.Event()
    theirs.during = lambda: (holding.set(), release.wait(PATIENCE))
    with theirs.ledger.run("hush-hush") as run, ThreadPoolExecutor() as pool:
        pool.submit(run.bind(theirs.set_role), "editor", note="hush")
        assert holding.wait(PATIENCE)
        with pytest.raises(ResourceBusy, match="not run: another app is using the same resource"), ours.ledger.run():
            ours.set_role("admin")
        release.set()


def test_a_conflict_with_the_other_apps_later_step_does_not_name_it(apps):
    role = Lagging("viewer")
    ours, theirs = apps(role, settle=0)
    with ours.ledger.run("job"):
        ours.set_role("admin")
    with theirs.ledger.run("hush-hush"):
        theirs.set_role("editor", note="hush")
    ours.ledger.rollback("job")
    assert (outcome(ours.ledger, "job"), role.value) == (["needs_human/conflict"], "editor")
    assert "A step of another app has since used the same resource" in ours.ledger.cases()[0].detail


def test_nor_does_it_if_a_worker_for_every_app_wrote_the_reason(address):
    role = Lagging("viewer")
    with ExitStack() as stack:
        ours, theirs = (App(stack, address, name, role, "worker", settle=0) for name in ("ours", "theirs"))
        for app, run_id in ((ours, "job"), (theirs, "hush-hush")):
            with app.ledger.run(run_id):
                app.set_role(run_id[:1])
        ours.ledger.rollback("job")
        assert "hush-hush:1" in str(ours.ledger.wait("job", PATIENCE))
    with Ledger(Catalog("ours"), address, token=secret_of("ours-agent"), worker=False) as limited:
        seen = [limited.report("job"), limited.wait("job"), *limited.cases()]
    assert ["another app" in repr(each) and "hush" not in repr(each) for each in seen] == [True] * 3
