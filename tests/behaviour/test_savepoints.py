import asyncio
from pathlib import Path

import pytest

from rollback_ledger import EXTERNAL, Catalog, InvalidInput, Ledger, NotRolledBack, Refusal, RunLost
from rollback_ledger.casework import Casework
from rollback_ledger.connectors.files import FileActions
from rollback_ledger.testing import MemoryLedger, VirtualClock
from rollback_processors.storage import queries
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.inside import queries_of
from tests.support.notes import Notes, failed_attempt
from tests.support.systems import Lagging, Roles
from tests.support.waiting import PATIENCE


def test_going_back_to_a_savepoint_undoes_what_came_after_and_reports_that_part(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with ledger.run("hire") as run:
            app.write_audit("account")
            run.defer(app.ship_laptop, "kept")
            run.savepoint("configured")
            app.assign_policy("optional")
            run.defer(app.ship_laptop, "dropped")
            assert run.rollback_to("configured").summary == (
                "In run hire, the part after savepoint 'configured' was rolled back (1 reversed, 1 not_applied).\n"
                "Cause: The agent asked for it.\n"
                "3. assign_policy: reversed.\n"
                "4. ship_laptop: not applied."
            )
            app.write_audit("second thought")
            run.rollback_to("configured")
        assert outcome(ledger, run) == ["applied", "applied", "reversed", "not_applied", "reversed"]
    assert (app.lines, app.policies, app.parcels) == (["account"], set(), ["kept"])


async def test_the_async_forms(url):
    app = Notes()
    async with Ledger(app.catalog, url) as ledger, ledger.run() as run:
        await run.savepoint_async("start")
        await app.write_async("a")
        assert (await run.rollback_to_async("start")).status == "rolled_back"
        app.announce("b")
        with pytest.raises(NotRolledBack) as raised:
            await run.rollback_to_async("start")
    assert (raised.value.error, raised.value.report.status, app.notes) == (None, "needs_human", ["b"])


def test_a_completed_run_is_rewound_and_then_further(url):
    app = Notes()
    with Ledger(app.catalog, url) as ledger, ledger.run() as run:
        for note in "abc":
            app.write(note)
            run.savepoint(f"after {note}")
    with Ledger(app.catalog, url) as ledger:
        ledger.rollback(run.id, to="after b")
        assert (ledger.wait(run.id, PATIENCE).status, app.notes) == ("completed", ["a", "b"])
        with pytest.raises(Refusal, match="'after c' is gone, since it lay in the part after savepoint 'after b'"):
            ledger.rollback(run.id, to="after c")
        ledger.rollback(run.id, to="after a")
        report = ledger.wait(run.id, PATIENCE)
        assert ([point.usable for point in report.savepoints], app.notes) == ([True, False, False], ["a"])
        ledger.rollback(run.id)
        assert ledger.wait(run.id, PATIENCE).status == "rolled_back"
        with pytest.raises(Refusal, match="the whole run has failed"):
            ledger.rollback(run.id, to="after a")
    assert app.undone == ["c", "b", "a"]


def test_mistakes_get_a_clear_error_and_write_nothing(url):
    app = Notes()
    with Ledger(app.catalog, url, lease=3600) as ledger, ledger.run() as run:
        run.savepoint("one")
        run.savepoint("two")
        run.rollback_to("one")
        with failed_attempt(run):
            run.savepoint("inside")
        app.write("a")
        written = queries_of(ledger).event_count(run.id)
        for mistake, error, message in [
            (lambda: run.savepoint("one"), Refusal, "already has one of that name"),
            (lambda: run.rollback_to("One"), Refusal, "no savepoint 'One'. Its savepoints are: 'one'"),
            (lambda: run.rollback_to("two"), Refusal, "'two' is gone"),
            (lambda: run.rollback_to("inside"), Refusal, "lay in the attempt 1"),
            (lambda: ledger.rollback(run.id, to="one"), Refusal, "the run is running, and only its own agent"),
            (lambda: ledger.rollback(run.id, to=""), InvalidInput, "1 to 200 characters"),
            (lambda: run.savepoint(3), InvalidInput, "must be a string"),
            (lambda: run.savepoint("x" * 201), InvalidInput, "1 to 200 characters"),
            (lambda: run.rollback_to("one", timeout=-1), InvalidInput, "`timeout`"),
        ]:
            with pytest.raises(error, match=message) as raised:
                mistake()
            assert not isinstance(raised.value, RunLost)
        assert queries_of(ledger).event_count(run.id) == written
        run.savepoint("three")
        assert queries_of(ledger).event_count(run.id) == written + 1
    assert app.notes == ["a"]


def test_savepoints_and_attempts_outlast_a_pause(url):
    app = Notes()
    with Ledger(app.catalog, url) as ledger, ledger.run() as run:
        with run.attempt():
            app.write("a")
            run.defer(app.announce, "kept")
        run.savepoint("start")
        app.write("b")
        run.defer(app.announce, "dropped")
        run.pause(3600)
    with Ledger(app.catalog, url) as ledger, ledger.resume(run.id) as run:
        with pytest.raises(Refusal, match="already has one"):
            run.savepoint("start")
        with failed_attempt(run):
            app.write("c")
        run.rollback_to("start")
    assert app.notes == ["a", "kept"]


async def test_a_savepoint_within_an_attempt_spares_other_tasks_and_one_outside_waits_for_them(sqlite_url):
    app, turn = Notes(), asyncio.Barrier(2)

    async def other():
        async with run.attempt():
            await turn.wait()
            await app.write_async("other")
            await turn.wait()
            await turn.wait()

    async with Ledger(app.catalog, sqlite_url) as ledger, ledger.run() as run:
        await run.savepoint_async("outside")
        task = asyncio.create_task(other())
        async with run.attempt():
            await run.savepoint_async("inside")
            await app.write_async("mine")
            await turn.wait()
            await turn.wait()
            await run.rollback_to_async("inside")
            with pytest.raises(Refusal, match="still open in another task"):
                await run.rollback_to_async("outside")
            await turn.wait()
        await task
    assert app.notes == ["other"]


def test_a_rewind_reads_no_more_of_a_long_run_than_its_part(url, monkeypatch):
    app, folded = Notes(), []
    with Ledger(app.catalog, url) as ledger, ledger.run() as run:
        app.write("kept")
        run.savepoint("late")
        app.write("undone")
        evolve = queries.evolve
        monkeypatch.setattr(queries, "evolve", lambda *arguments: folded.append(arguments) or evolve(*arguments))
        assert [step.number for step in run.rollback_to("late").steps] == [2]
    assert folded == []


@pytest.mark.parametrize("expect", [True, False])
def test_steps_on_one_resource_go_back_to_the_state_at_the_savepoint(expect):
    clock = VirtualClock()
    app = Roles(lag=2, now=clock.now, settle=3, watch_for=60, **({} if expect else {"expect": None}))
    with MemoryLedger(app.catalog, clock=clock) as ledger:
        with failing(ledger) as run:
            app.set_role("editor")
            ledger.advance(5)
            run.savepoint("edited")
            for _ in range(2):
                app.set_role("admin")
                run.rollback_to("edited")
                assert app.role.value == "editor"
            app.set_role("admin")
            ledger.advance(120)
        assert outcome(ledger, run) == ["reversed"] * 4
        ledger.advance(120)
        assert (ledger.report(run.id).status, app.role.value) == ("rolled_back", "viewer")


def test_a_stale_prior_read_is_not_restored_over_a_step_outside_the_part():
    clock, catalog = VirtualClock(), Catalog("profiles")
    profile = Lagging({"name": "old", "team": "old"}, lag=2, now=clock.now)
    terms = {"snapshot": lambda step: profile.read(), "restore": lambda step: profile.write(step.before)}

    @catalog.stateful_external(
        **terms, resource=lambda: "profile", settle=3, expect=lambda step: step.before | dict(step.args)
    )
    def rename(name: str) -> None:
        profile.write(profile.value | {"name": name})

    @catalog.stateful_external(**terms, resource=lambda: "profile", settle=3)
    def move(team: str) -> None:
        profile.write(profile.value | {"team": team})

    with MemoryLedger(catalog, clock=clock) as ledger:
        with failing(ledger, "job") as run:
            rename("new")
            run.savepoint("renamed")
            move("new")
            with pytest.raises(NotRolledBack, match="Step 1 had written to the same resource"):
                run.rollback_to("renamed")
            assert profile.value == {"name": "new", "team": "new"}
        assert outcome(ledger, run) == ["needs_human/blocked", "needs_human/unconfirmed"]
        Casework(ledger._runtime.client, "someone").retry("job:2")
        assert outcome(ledger, run)[1] == "reversed"
    assert profile.value == {"name": "old", "team": "old"}


def test_undoing_a_repeated_call_does_not_remove_what_the_first_made():
    catalog, members = Catalog("groups"), set()

    @catalog.stateful_external(
        reverse=lambda step: members.discard(step.args["user"]),
        probe=EXTERNAL,
    )
    def add(user: str) -> None:
        members.add(user)

    with MemoryLedger(catalog) as ledger, ledger.run() as run:
        add("ada")
        run.savepoint("added")
        add("ada")
        with pytest.raises(NotRolledBack, match="Step 1 had written to the same resource"):
            run.rollback_to("added")
    assert members == {"ada"}


async def test_an_attempt_does_not_undo_beneath_a_newer_step_of_another_task(sqlite_url):
    app = Roles()
    async with Ledger(app.catalog, sqlite_url) as ledger, ledger.run() as run:
        may_write = asyncio.Event()

        async def other():
            await may_write.wait()
            app.set_role("admin")

        task = asyncio.create_task(other())
        with pytest.raises(NotRolledBack, match="conflict"):
            async with run.attempt():
                app.set_role("editor")
                may_write.set()
                await task
                raise LookupError
    assert (app.role.value, app.restored) == ("admin", [])


def test_a_new_step_waits_for_its_own_runs_rewind_on_the_resource():
    app = Roles(settle=3)
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run() as run:
            run.savepoint("start")
            app.set_role("editor")
            with pytest.raises(NotRolledBack, match="still being rolled back"):
                run.rollback_to("start", timeout=0)
            app.set_role("admin")
        assert outcome(ledger, run) == ["reversed", "applied"]
    assert [value for _, value in app.role.writes] == ["viewer", "editor", "viewer", "admin"]


def test_a_rewound_change_that_comes_back_reopens_a_completed_run():
    app = Helpdesk(watch_for=60)
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run() as run, failed_attempt(run):
            app.assign_policy("a")
        app.policies.add("a")
        ledger.advance(60)
        assert (ledger.report(run.id).status, outcome(ledger, run)) == ("needs_human", ["needs_human/drifted"])


def test_an_action_cannot_go_back_past_its_own_step():
    app = Notes()

    @app.catalog.file_state(undo=lambda step: None)
    def tidy() -> None:
        run.savepoint("inside")
        app.write("nested")
        run.rollback_to("inside")
        run.rollback_to("outside")

    with MemoryLedger(app.catalog) as ledger, ledger.run() as run:
        run.savepoint("outside")
        with pytest.raises(Refusal, match="from the action of step 1, which it would undo"):
            tidy()
    assert app.undone == ["nested"]


def test_real_files_go_back_to_a_savepoint(sqlite_url):
    catalog, notes, log = Catalog("files"), Path("notes.txt"), Path("audit.log")
    files = FileActions(catalog)
    with Ledger(catalog, sqlite_url) as ledger:
        with ledger.run() as run:
            for version in ("one", "two", "three"):
                files.write(notes, version)
                files.append_line(log, "the same line")
                run.savepoint(version)
            with failed_attempt(run), ledger.run(parent=run.handle):
                files.delete(notes)
            run.rollback_to("two")
            assert (notes.read_text(), len(log.read_text().splitlines())) == ("two", 2)
            files.write(notes, "four")
        ledger.rollback(run.id, to="one")
        assert ledger.wait(run.id, PATIENCE).status == "completed"
        assert (notes.read_text(), len(log.read_text().splitlines())) == ("one", 1)
        ledger.rollback(run.id)
        assert ledger.wait(run.id, PATIENCE).status == "rolled_back"
    assert not notes.exists() and not log.exists()
