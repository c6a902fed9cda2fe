"""A handle lets another app add a child. It shows neither side anything more of the other."""

import hmac
from contextlib import ExitStack

import httpx
import pytest

from rollback_ledger import Ledger, Refusal, UnknownRun
from tests.support.helpdesk import failing
from tests.support.http import HttpRun, cloud_event, ok, secret_of
from tests.support.inside import SERVED
from tests.support.notes import Notes
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def open_as(address):
    with ExitStack() as stack:
        yield lambda app: stack.enter_context(
            Ledger(app.catalog, address, token=secret_of(f"{app.catalog.name}-worker"))
        )


@pytest.fixture
def agent_of(address):
    with ExitStack() as stack:
        yield lambda app: stack.enter_context(
            httpx.Client(
                base_url=f"{address}/api/v1",
                headers={"Authorization": f"Bearer {secret_of(f'{app}-agent')}"},
                trust_env=False,
            )
        )


def test_a_parent_learns_how_another_apps_child_ended_and_nothing_of_its_steps(open_as):
    ours, theirs = Notes("ours"), Notes("theirs")
    our_ledger, their_ledger = open_as(ours), open_as(theirs)
    with failing(our_ledger, "parent") as run:
        ours.write("our secret")
        with their_ledger.run("child", parent=run.handle):
            theirs.write("their secret")
            theirs.announce("their other secret")
    report = our_ledger.wait("parent", PATIENCE)
    [child] = report.children
    assert (report.status, child.run_id, child.status, child.report) == ("needs_human", "child", "needs_human", None)
    assert (theirs.undone, our_ledger.cases()) == (["their secret"], [])
    assert "their " not in report.model_dump_json()
    assert "cancelled" not in their_ledger.report("child").model_dump_json()
    for act in (their_ledger.report, their_ledger.rollback, lambda run_id: their_ledger.resume(run_id).__enter__()):
        with pytest.raises(UnknownRun):
            act("parent")


def test_a_forged_handle_writes_nothing_and_does_not_tell_whether_the_run_exists(open_as, agent_of, address):
    our_ledger, their_ledger, agent = open_as(Notes("ours")), open_as(Notes("theirs")), agent_of("theirs")
    HttpRun(agent_of("ours"), "parent", "ours")
    before, errors = list(SERVED[address].queries.events()), set()
    for run_id in ("parent", "nobody"):
        forged = f"rl1.{'0' * 32}.0.0.0.0.{run_id}"
        with pytest.raises(Refusal) as raised, their_ledger.run("child", parent=forged):
            pass
        errors.add(str(raised.value).replace(f"'{run_id}'", ""))
        for event in (
            cloud_event("run.started", "child", owner="o", app="theirs", parent=forged),
            cloud_event("child.joined", run_id, handle=forged, child="child", app="theirs"),
        ):
            assert ok(agent.post("/events", json=event), 409)["status"] is None
    assert (len(errors), list(SERVED[address].queries.events())) == (1, before)
    assert our_ledger.report("parent").children == []


def test_agents_in_other_languages_have_attempts_savepoints_and_children(open_as, agent_of):
    """They go by docs/other-languages.md alone."""
    ours, theirs = Notes("ours"), Notes("theirs")
    ledger, agent, other_agent = open_as(ours), agent_of("ours"), agent_of("theirs")
    open_as(theirs)

    def write(run, app, note, **fields):
        app.notes.append(note)
        run.step("write", "file_state", args={"note": note}, conditional=True, **fields)

    def rewind(**part):
        ok(run.publish("rewind.started", **part))
        until(lambda: ok(agent.get("/runs/parent"))["rewinds"][-1]["status"] == "rolled_back")

    run = HttpRun(agent, "parent", "ours")
    write(run, ours, "kept")
    ok(run.publish("savepoint.set", name="start"))
    ok(run.publish("attempt.started", attempt=1))
    write(run, ours, "in the attempt", attempt=1)
    write(run, ours, "beside it")
    rewind(attempt=1, error="Out of stock.")
    assert ours.notes == ["kept", "beside it"]
    late = run.publish("step.started", step=9, action="write", reversibility="file_state", attempt=1, conditional=True)
    assert ok(late, 409)["refusal"] == "attempt 1 has been rolled back"
    assert "`to`, `attempt` or both" in ok(run.publish("rewind.started"), 422)["detail"]

    place = "0.0.1.1.parent"
    handle = f"rl1.{hmac.digest(run.owner.encode(), place.encode(), 'sha256').hex()[:32]}.{place}"
    for event in (
        cloud_event("run.started", "child", owner="c", app="theirs", lease=3600, parent=handle),
        cloud_event("child.joined", "parent", handle=handle, child="child", app="theirs"),
        cloud_event(
            "step.started", "child", owner="c", step=1, action="write", reversibility="file_state", args={"note": "x"}
        ),
        cloud_event("step.finished", "child", owner="c", step=1, outcome="applied"),
    ):
        ok(other_agent.post("/events", json=event))
    theirs.notes.append("x")
    rewind(to="start")
    assert (ours.notes, theirs.notes, ledger.report("parent").status) == (["kept"], [], "running")
