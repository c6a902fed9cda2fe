import gzip
import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger, LedgerUnavailable, Refusal
from rollback_ledger.cli.common import connect
from rollback_ledger.connectors.files import FileActions
from rollback_ledger.history.exporting import export_lines
from rollback_ledger.history.importing import import_history
from rollback_ledger.history.staging import stage
from tests.support.helpdesk import failing, outcome
from tests.support.tools import cli

RUNS = ("completed", "undone", "case")


def exported(url):
    with connect(url) as client:
        return list(export_lines(client.log.queries))


def load(data, url, **options):
    with stage(io.BytesIO(data), "the file") as staged, connect(url, create=True) as client:
        return import_history(staged, client.log, **options)


def reports(url):
    with connect(url) as client:
        return [client.report(run_id) for run_id in RUNS], client.open_cases()


def size(url):
    with connect(url) as client:
        return len(list(client.log.queries.events()))


def by_run(lines):
    return sorted(map(json.loads, lines), key=lambda event: event["subject"])


def test_a_ledger_moves_while_a_worker_runs_and_no_undo_is_repeated(app, old_url, direct_url):
    events = json.loads(cli("export", "all.jsonl", "--url", old_url, "--json").stdout)["events"]
    with Ledger(app.catalog, direct_url) as ledger:
        assert cli("import", "all.jsonl", "--url", direct_url).stdout == f"Imported {events} events of 3 runs.\n"
        imported = size(direct_url)
        again = cli("import", "all.jsonl", "--url", direct_url).stdout
        assert again == f"Imported 0 events of 0 runs. Already there: {events} events.\n"
        assert size(direct_url) == imported
        # By the time that this has been undone, the worker has been past anything that the import set off.
        with failing(ledger) as run:
            app.assign_policy("LT-9")
        assert (outcome(ledger, run), app.undone) == (["reversed"], ["assign_policy"])
    assert reports(direct_url) == reports(old_url)
    assert by_run(line for line in exported(direct_url) if run.id.encode() not in line) == by_run(exported(old_url))
    assert Path("all.jsonl").stat().st_mode & 0o077 == 0


def test_one_run_through_a_pipe(old_url, sqlite_url):
    piped = cli("export", "--url", old_url, "--run", "undone").stdout
    printed = json.loads(cli("import", "-", "--url", sqlite_url, "--json", input=piped).stdout)
    assert (printed["runs"], printed["events"]) == (1, piped.count("\n"))


def test_an_empty_export_is_pointed_out(sqlite_url):
    assert "holds no events" in cli("import", "-", "--url", sqlite_url, input="").stderr


def test_files_as_editors_and_shells_save_them(old_url, tmp_path):
    lines = exported(old_url)
    text = b"".join(lines).decode()
    forms = [
        *(text.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        *(text.replace("\n", ending).encode() for ending in ("\r\n", "\r", "\n\n \t\n", " \r\r\n")),
        text.rstrip().encode(),
        text.encode("utf-8-sig") * 2,
    ]
    for number, form in enumerate(forms):
        load(form, url := f"sqlite:///{tmp_path}/{number}.db")
        assert by_run(exported(url)) == by_run(lines)


def test_unknown_types_and_fields_are_kept(old_url, sqlite_url):
    first, *rest = map(json.loads, exported(old_url))
    first["traceparent"], first["data"]["tenant"] = "00-abc", {"id": [1, None]}
    events = [first, *rest, {**first, "id": "new", "type": "rollback.run.starred", "data": {"stars": 5}}]
    lines = [json.dumps(event).encode() for event in events]
    load(b"\n".join(lines), sqlite_url)
    assert by_run(exported(sqlite_url)) == by_run(lines)


def without(lines, word):
    index = next(index for index, line in enumerate(lines) if word in line)
    return lines[:index] + lines[index + 1 :]


DAMAGE = {
    r"line 3: The event is not valid JSON: .* at column 40": lambda lines: [
        *lines[:2],
        lines[2][:40] + b"\n",
        *lines[3:],
    ],
    r"line 4: It is not valid UTF-8": lambda lines: [*lines[:3], b'{"id": "\xe9"}\n', *lines[3:]],
    r"line 2: data\.step: ": lambda lines: [lines[0], lines[1].replace(b'"step":1', b'"step":0'), *lines[2:]],
    r"line 2: It is longer": lambda lines: [lines[0], b"x" * 2**20],
    r"line 2: It has the id of the event on line 1": lambda lines: [lines[0], lines[0].replace(b"30.0", b"31.0")],
    r"line 1: Run 'completed' has no rollback.run.started": lambda lines: lines[1:],
    r"Lines are missing or out of order": lambda lines: without(lines, b"rollback.undo.reported"),
    r"line 1: .* on a line of its own": lambda lines: [json.dumps(json.loads(lines[0]), indent=2).encode()],
    r"is compressed": lambda lines: [gzip.compress(b"".join(lines))],
}


def test_a_bad_line_is_named_and_nothing_is_imported(old_url, sqlite_url):
    lines = exported(old_url)
    for message, damage in DAMAGE.items():
        with pytest.raises(InvalidInput, match=message):
            load(b"".join(damage(lines)), sqlite_url)
    assert not Path("ledger.db").exists()


def test_a_run_with_another_history_is_refused_by_name(app, old_url, sqlite_url):
    with Ledger(app.catalog, sqlite_url) as ledger, ledger.run("case"):
        pass
    before, data = size(sqlite_url), b"".join(exported(old_url))
    with pytest.raises(Refusal, match="another history for: 'case'"):
        load(data, sqlite_url)
    assert size(sqlite_url) == before
    result = load(data, sqlite_url, skip_different=True)
    assert (result.runs, result.skipped) == (2, ["case"])


def test_a_later_export_adds_what_is_new_and_an_earlier_one_nothing(app, old_url, sqlite_url):
    earlier = b"".join(exported(old_url))
    load(earlier, sqlite_url)
    with Ledger(app.catalog, old_url) as ledger:
        ledger.rollback("completed")
        assert outcome(ledger, "completed") == ["reversed"]
    assert load(b"".join(exported(old_url)), sqlite_url).runs == 1
    assert load(earlier, sqlite_url).events == 0
    assert reports(sqlite_url) == reports(old_url)


KILLED_IMPORT = """
import itertools, os, signal, sys
from rollback_ledger.cli import main
from rollback_processors.transports.sqlite import SqliteLog

append, calls = SqliteLog.append, itertools.count()
def append_or_die(log, event):
    if next(calls) == 24:
        os.kill(os.getpid(), signal.SIGKILL)
    return append(log, event)
SqliteLog.append = append_or_die
main()
"""


def test_a_killed_import_sets_nothing_off_and_is_finished_by_running_it_again(app, old_url, sqlite_url):
    lines = exported(old_url)
    Path("all.jsonl").write_bytes(b"".join(lines))
    command = [sys.executable, "-c", KILLED_IMPORT, "import", "all.jsonl", "--url", sqlite_url]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    with Ledger(app.catalog, sqlite_url) as ledger:
        assert ledger.report("undone").status == "rolling_back"
        with pytest.raises(Refusal, match="longer history"):
            load(b"".join(lines[:-1]), sqlite_url)
        result = load(b"".join(lines), sqlite_url)
    assert 0 < result.events < len(lines)
    assert (reports(sqlite_url), app.undone) == (reports(old_url), [])


def test_an_import_that_fails_at_any_write_can_be_finished(old_url, tmp_path, monkeypatch):
    data = b"".join(line for line in exported(old_url) if b'"subject":"completed"' in line)
    for writes in range(data.count(b"\n") + 2):
        url = f"sqlite:///{tmp_path}/{writes}.db"
        with stage(io.BytesIO(data), "the file") as staged, connect(url, create=True) as client:
            allowed = [client.log.append] * writes

            def append(event, allowed=allowed):
                if not allowed:
                    raise LedgerUnavailable("The disk is full.")
                return allowed.pop()(event)

            monkeypatch.setattr(client.log, "append", append)
            with pytest.raises(LedgerUnavailable, match="Run it again"):
                import_history(staged, client.log)
        load(data, url)
        with connect(url) as client:
            assert (client.wait("completed", 0).status, size(url)) == ("completed", data.count(b"\n") + 2)


def test_an_unfinished_rollback_goes_on_at_the_old_site(direct_url, tmp_path, monkeypatch):
    files, path = FileActions(catalog := Catalog("editor")), tmp_path / "notes"
    path.write_text("before")
    with Ledger(catalog, "sqlite:///old.db", worker=False) as ledger, failing(ledger, "open"):
        files.write(path, "after")
    notices = cli("import", "-", "--url", direct_url, input=b"".join(exported("sqlite:///old.db")).decode()).stderr
    assert "Not finished when exported: 'open'" in notices
    assert "Set ROLLBACK_LEDGER_SITE" in notices
    monkeypatch.setenv("ROLLBACK_LEDGER_SITE", str(tmp_path / "old.db-site"))
    with Ledger(catalog, direct_url) as ledger:
        assert (outcome(ledger, "open"), path.read_text()) == (["reversed"], "before")


def test_a_failed_export_overwrites_nothing(old_url):
    before = reports(old_url)
    Path("backup.jsonl").write_text("last week's")
    assert "is not an export" in cli("export", "old.db", "--url", old_url, expect=2).stderr
    assert "no run 'typo'" in cli("export", "backup.jsonl", "--url", old_url, "--run", "typo", expect=1).stderr
    assert (reports(old_url), Path("backup.jsonl").read_text()) == (before, "last week's")
