"""Handlers get what the action got, however large, and a verdict does not rest on a value that was lost."""

import copy
import threading
from datetime import date
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from rollback_ledger import EXTERNAL, Catalog, InvalidInput, Ledger, LedgerError, NotApplied
from rollback_ledger.connectors.files.pruning import prune
from tests.support.helpdesk import failing, outcome
from tests.support.waiting import until

LARGE = "é" * 300_000


class Account(BaseModel):
    quota: int = Field(0, exclude=True)


class Box:
    """One value, and an action that replaces it."""

    def __init__(self, value, kind="file_state", **options):
        self.value, self.catalog = value, Catalog("box")
        handlers = {"snapshot": lambda step: copy.deepcopy(self.value), "restore": lambda step: self.put(step.before)}
        self.set = getattr(self.catalog, kind)(name="set", resource=lambda: "box", **handlers | options)(self.put)

    def put(self, value):
        self.value = value


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({80: "web"}, {81: "x"}),
        ({80: "web"}, {"80": "web"}),
        ({"due": date(2031, 1, 2), "tags": {"a"}}, {}),
        (Decimal("9.50"), "9.50"),
        (Path("releases/v1"), "releases/v2"),
        ({"$value": 1, "$types": {"type": "float"}}, 1),
    ],
    ids=repr,
)
def test_a_snapshot_is_restored_with_its_types(url, old, new):
    box = Box(old)
    with Ledger(box.catalog, url) as ledger:
        with failing(ledger) as run:
            box.set(new)
        assert (outcome(ledger, run), repr(box.value)) == (["reversed"], repr(old))


def test_a_restore_that_loses_the_types_is_not_taken_for_one(sqlite_url):
    box = Box({80: "web"}, restore=lambda step: box.put({str(port): name for port, name in step.before.items()}))
    with Ledger(box.catalog, sqlite_url) as ledger:
        with failing(ledger) as run:
            box.set({})
        assert outcome(ledger, run) == ["needs_human/conflict"]


def test_an_expect_need_not_have_the_snapshots_types(sqlite_url):
    box = Box((1, "old"), expect=lambda step: list(step.args["value"]))
    with Ledger(box.catalog, sqlite_url) as ledger:
        with failing(ledger) as run:
            box.set((1, "new"))
        assert (outcome(ledger, run), box.value) == (["reversed"], (1, "old"))


@pytest.mark.parametrize(("old", "new", "what"), [(Account(quota=9), 1, "snapshot"), (1, Account(quota=9), "argument")])
def test_a_value_that_would_not_come_back_is_refused_before_the_action(sqlite_url, old, new, what):
    box = Box(old)
    with Ledger(box.catalog, sqlite_url) as ledger, ledger.run():
        with pytest.raises(InvalidInput, match=f"The {what}.* would not come back .* the field quota"):
            box.set(new)
        assert box.value == old


def test_a_true_side_effect_has_no_handler_to_mind_but_cannot_be_left_to_another_agent(sqlite_url):
    catalog, sent = Catalog("app"), []
    send = catalog.true_side_effect(name="send", next_steps=["Call."])(lambda account: sent.append(account.quota))
    with Ledger(catalog, sqlite_url) as ledger, ledger.run() as run:
        run.defer(send, Account(quota=9))
        with pytest.raises(InvalidInput, match=r"cannot pause: .* the field quota"):
            run.pause(60)
    assert sent == [9]


@pytest.mark.parametrize(
    ("make_id", "verdict"),
    [(uuid4, "reversed"), (object, "needs_human/unconfirmed"), (lambda: LARGE, "needs_human/unconfirmed")],
)
def test_an_undo_that_goes_by_the_result_gets_it_as_it_was_or_proves_nothing(url, make_id, verdict):
    catalog, tickets = Catalog("app"), set()

    @catalog.file_state(undo=lambda step: tickets.discard(step.result))
    def open_ticket():
        tickets.add(ticket := make_id())
        return ticket

    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            open_ticket()
        assert (outcome(ledger, run), not tickets) == ([verdict], verdict == "reversed")


def test_an_action_that_requires_its_snapshot_does_not_run_without_it(url):
    box = Box("old", snapshot=lambda step: 1 / 0, require_snapshot=True)
    with Ledger(box.catalog, url) as ledger, ledger.run() as run:
        with pytest.raises(NotApplied, match=r"set was not run.* ZeroDivisionError") as refusal:
            box.set("new")
        assert (isinstance(refusal.value, LedgerError), box.value, ledger.report(run.id).steps) == (True, "old", [])


@pytest.mark.parametrize("kind", ["file_state", "stateful_external"])
@pytest.mark.parametrize("old", ["small", {80: LARGE}], ids=["small", "large"])
def test_large_values_are_kept_at_the_site_and_restored(url, kind, old):
    box = Box(old, kind, **({"settle": 0.2} if kind == "stateful_external" else {}))
    with Ledger(box.catalog, url) as ledger:
        with failing(ledger) as run:
            box.set({"text": LARGE + "1"})
            box.set({LARGE: "a key"})
        assert (outcome(ledger, run), box.value == old) == (["reversed"] * 2, True)
        assert "bytes, kept at the site" in ledger.report(run.id).steps[0].args["value"]


def test_only_its_own_site_undoes_a_step_with_a_large_value(url, monkeypatch, tmp_path):
    box = Box("old", "stateful_external", settle=0, confirm_within=2)
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "here"))
    with Ledger(box.catalog, url, worker=False) as ledger, failing(ledger) as run:
        box.set(LARGE)
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "elsewhere"))
    with Ledger(box.catalog, url) as ledger:
        assert outcome(ledger, run) == ["needs_human/no_handler"]
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "here"))
    with Ledger(box.catalog, url) as ledger:
        until(lambda: ledger.report(run.id).status == "rolled_back")
    assert box.value == "old"


def test_a_large_value_is_pruned_with_its_run_and_a_later_rollback_says_so(sqlite_url):
    box = Box(LARGE, attempts=1)
    with Ledger(box.catalog, sqlite_url) as ledger:
        with ledger.run() as run:
            box.set("new")
            assert prune(ledger._runtime.client, ledger._runtime.session.site).pruned.snapshots == 0
        assert prune(ledger._runtime.client, ledger._runtime.session.site).pruned.snapshots == 1
        ledger.rollback(run.id)
        assert (outcome(ledger, run), box.value) == (["needs_human/undo_failed"], "new")
        assert "was pruned" in ledger.cases()[0].detail


def test_a_large_call_that_is_held_back_is_made_whole_after_a_pause(sqlite_url):
    catalog, sent = Catalog("app"), []
    send = catalog.true_side_effect(name="send", next_steps=["Call."])(lambda parts: sent.append(parts))
    with Ledger(catalog, sqlite_url) as ledger:
        with ledger.run() as run:
            run.defer(send, (LARGE, b"\xff"))
            run.pause(60)
        with ledger.resume(run.id):
            pass
    assert sent == [(LARGE, b"\xff")]


def test_an_outside_poller_cannot_be_given_a_large_value(sqlite_url):
    catalog, ran = Catalog("app"), threading.Event()
    act = catalog.stateful_external(name="act", reverse=print, probe=EXTERNAL)(lambda text: ran.set())
    with Ledger(catalog, sqlite_url) as ledger, ledger.run(), pytest.raises(InvalidInput, match="256 KiB"):
        act(LARGE)
    assert not ran.is_set()
