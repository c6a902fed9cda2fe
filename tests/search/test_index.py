"""The search index stays complete, whatever happens to its file or to the ledger's."""

import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rollback_ledger import Ledger, LedgerUnavailable
from rollback_ledger.reaching.client import Client
from rollback_ledger.reaching.locations import locate
from rollback_processors.search import index
from rollback_schemas.envelope import wrap
from rollback_schemas.events import RunStarted, StepStarted
from rollback_schemas.handles import Handle
from rollback_schemas.searches import RunSearch
from tests.support.damage import DAMAGE
from tests.support.forks import succeeds_in_a_child
from tests.support.helpdesk import Helpdesk

app = Helpdesk()


def record(url, *run_ids):
    with Ledger(app.catalog, url) as ledger:
        for run_id in run_ids:
            with ledger.run(run_id):
                app.write_audit(f"laptop of {run_id}")


def found(url, **filters):
    with Ledger(app.catalog, url, worker=False) as ledger:
        return [run.run_id for run in ledger.runs(**filters or {"search": "laptop"})]


@pytest.fixture
def client(sqlite_url):
    with closing(locate(sqlite_url).open()) as log:
        yield Client(log)


def start(client, run_id, owner="owner", **fields):
    client.log.append(client.author.event(run_id, RunStarted(owner=owner, app="desk", **fields))).result()


def labelled(client, **labels):
    return [run.run_id for run in client.runs(RunSearch(tuple(labels.items())))]


def test_only_a_search_makes_the_index_and_it_is_private(sqlite_url, tmp_path):
    record(sqlite_url, "a")
    folder = tmp_path / "ledger.db-search"
    assert found(sqlite_url, since="1h", status="completed") == ["a"]
    assert not folder.exists()
    assert found(sqlite_url) == ["a"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "index.db")] == [0o700, 0o600]


@pytest.mark.parametrize("made_anew_by_another", [False, True])
def test_it_can_be_deleted_while_it_is_in_use(sqlite_url, tmp_path, client, made_anew_by_another):
    record(sqlite_url, "a")
    assert len(list(client.runs(RunSearch(text="laptop")))) == 1
    shutil.rmtree(tmp_path / "ledger.db-search")
    record(sqlite_url, "b")
    if made_anew_by_another:
        assert found(sqlite_url) == ["b", "a"]
    assert len(list(client.runs(RunSearch(text="laptop")))) == 2
    assert (tmp_path / "ledger.db-search" / "index.db").exists()


@pytest.mark.parametrize("since_then", [[], ["c"], ["c", "d"]])
def test_a_ledger_that_is_restored_from_a_backup_is_indexed_again(sqlite_url, tmp_path, since_then):
    record(sqlite_url, "a")
    shutil.copy(tmp_path / "ledger.db", tmp_path / "backup.db")
    record(sqlite_url, "b")
    assert found(sqlite_url) == ["b", "a"]
    shutil.copy(tmp_path / "backup.db", tmp_path / "ledger.db")
    record(sqlite_url, *since_then)
    assert found(sqlite_url) == [*reversed(since_then), "a"]


@pytest.mark.parametrize("junk_at", ["ledger.db-search", "ledger.db-search/index.db"])
def test_where_its_file_cannot_be_used_it_is_built_in_memory(sqlite_url, tmp_path, caplog, junk_at):
    record(sqlite_url, "a")
    (tmp_path / junk_at).parent.mkdir(exist_ok=True)
    (tmp_path / junk_at).write_text("junk" * 1_000)
    assert found(sqlite_url) == ["a"]
    assert "builds one in memory" in caplog.text


@pytest.mark.parametrize("bound", ["_EVENTS_PER_BATCH", "_CHARACTERS_PER_BATCH"])
def test_several_readers_build_it_at_once_in_small_batches(sqlite_url, monkeypatch, bound):
    monkeypatch.setattr(index, bound, 3)
    run_ids = [f"run-{number}" for number in range(20)]
    record(sqlite_url, *run_ids)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(found, [sqlite_url] * 4)) == [run_ids[::-1]] * 4


def test_a_forked_child_searches_too(sqlite_url):
    record(sqlite_url, "a")
    with Ledger(app.catalog, sqlite_url) as ledger:

        def record_and_find():
            with ledger.run("b"):
                app.write_audit("laptop")
            assert len(list(ledger.runs(search="laptop"))) == 2

        assert len(list(ledger.runs(search="laptop"))) == 1
        assert succeeds_in_a_child(record_and_find)
        assert len(list(ledger.runs(search="laptop"))) == 2


def test_a_run_is_found_by_what_it_did_after_an_earlier_search(sqlite_url):
    with Ledger(app.catalog, sqlite_url) as ledger, ledger.run("long"):
        for number in range(60):
            app.write_audit(f"line {number}.")
            assert [run.run_id for run in ledger.runs(search=f"line {number}.")] == ["long"]
        assert len(list(ledger.runs(search="line 0."))) == 1


def test_a_long_build_says_how_far_it_is_and_never_answers_in_part(sqlite_url, client, monkeypatch, caplog):
    monkeypatch.setattr(index, "_EVENTS_PER_BATCH", 4)
    monkeypatch.setattr("rollback_ledger.reaching.client._SECONDS_OF_INDEXING", 0)
    record(sqlite_url, *"abcde")
    client.log.finder.index.patience = 0
    with pytest.raises(LedgerUnavailable, match=r"being built, and is \d\d% done"):
        list(Client(client.log, waits_for_the_index=False).runs(RunSearch(text="laptop")))
    assert len(list(client.runs(RunSearch(text="laptop")))) == 5
    assert "Building the search index" in caplog.text


def test_descendants_that_arrive_before_their_ancestors_inherit_once_those_do(client):
    start(client, "grandchild", parent=str(Handle("child", depth=1).signed_by("owner")))
    assert labelled(client, version="7") == []
    start(client, "child", parent=str(Handle("root").signed_by("owner")), labels={"team": "hr"})
    assert labelled(client, team="hr") == ["child", "grandchild"]
    start(client, "root", labels={"version": "7", "team": "it"})
    assert labelled(client, version="7") == ["root", "child", "grandchild"]
    assert labelled(client, team="it") == ["root"]


def test_naming_a_parent_without_its_handle_inherits_nothing(client):
    start(client, "root", labels={"version": "7"})
    start(client, "stranger", parent=str(Handle("root").signed_by("a guess")))
    assert labelled(client, version="7") == ["root"]
    assert client.report("stranger").labels == {}


def test_a_child_of_a_resumed_run_inherits(sqlite_url):
    with Ledger(app.catalog, sqlite_url) as ledger:
        with ledger.run("root", labels={"version": "7"}) as run:
            app.write_audit("one")
            run.pause(3_600)
        with ledger.resume("root") as run, ledger.run("child", parent=run.handle):
            app.write_audit("two")
        assert [(run.run_id, run.labels) for run in ledger.runs(labels={"version": "7"})] == [
            ("child", {"version": "7"}),
            ("root", {"version": "7"}),
        ]


def test_a_second_agent_that_tries_the_same_id_adds_nothing(client):
    start(client, "r", labels={"version": "6"})
    start(client, "r", "second", labels={"version": "7"})
    step = StepStarted(owner="second", step=1, action="wipe_disk", reversibility="true_side_effect")
    assert client.log.append(client.author.event("r", step)).result().refusal
    assert labelled(client, version="6") == ["r"]
    assert labelled(client, version="7") == list(client.runs(RunSearch(text="wipe_disk"))) == []


def test_an_imported_run_is_found_by_its_own_time(client):
    start(client, "new", labels={"version": "7"})
    started = RunStarted(owner="owner", app="desk", labels={"version": "7"})
    client.log.append(wrap(started, id="1", source="tests", run_id="old", time=1_000.5)).result()
    assert labelled(client, version="7") == ["new", "old"]
    assert [run.run_id for run in client.runs(RunSearch(text="7", since=1_000.5, until=1_000.6))] == ["old"]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_row_stops_no_search(sqlite_url, tmp_path, damage):
    record(sqlite_url, "a", "b")
    assert found(sqlite_url, search="laptop", status="completed") == ["b", "a"]
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as connection, connection:
        (body,) = connection.execute("SELECT CAST(body AS BLOB) FROM events WHERE position = 1").fetchone()
        connection.execute("UPDATE events SET body = CAST(? AS TEXT) WHERE position = 1", (DAMAGE[damage](body),))
    with Ledger(app.catalog, sqlite_url, worker=False) as ledger:
        assert [run.status for run in ledger.runs(search="laptop of a")] == [ledger.report("a").status]
