"""Finding runs and cases from Python and with the command."""

import json
import re
import shutil
from datetime import timedelta
from pathlib import Path
from random import Random
from typing import Any
from unicodedata import normalize

import pytest
from pydantic import SecretStr
from typer.testing import CliRunner

from rollback_ledger import Catalog, InvalidInput, Ledger
from rollback_ledger.cli.app import app as command
from rollback_ledger.testing import MemoryLedger
from rollback_processors.search.folding import fold
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.metrics import scrape
from tests.support.ports import free_port
from tests.support.waiting import PATIENCE

# ruff: noqa: RUF001

actions = Catalog("desk")


@actions.true_side_effect(next_steps=["Call."])
def send(what: Any = None, answer: Any = None):
    return answer


@actions.true_side_effect(next_steps=["Call."], redact=["code"], resource=lambda: "door:north-wing")
def unlock(code: str, pin: SecretStr, note: str):
    return f"opened with {code}"


@actions.file_state(snapshot=lambda step: {"was": "in-the-snapshot"}, restore=lambda step: None)
def edit():
    return {"user": "dana", "password": "made-in-the-open"}


@actions.true_side_effect(next_steps=["Call."])
def ship():
    return {"parcels": [{"tracking": "TRK-884"}]}


def found(ledger, **filters):
    return [run.run_id for run in ledger.runs(**filters)]


def test_runs_are_found_by_label_text_status_and_time(url):
    app = Helpdesk(settle=0)
    with Ledger(app.catalog, url) as ledger:
        with ledger.run("old", labels={"version": "6", "team": "it"}):
            app.assign_policy("LT-1")
        with ledger.run("new", labels={"version": "7", "team": "it"}) as parent:
            app.assign_policy("LT-2")
            with ledger.run("child", parent=parent.handle, labels={"team": "hr"}):
                app.write_audit("hello")
        with failing(ledger, "failed", labels={"version": "70"}):
            app.provision("LT-3")
        outcome(ledger, "failed")

        assert found(ledger) == ["failed", "child", "new", "old"]
        assert found(ledger, labels={"version": "7"}) == ["child", "new"]
        assert found(ledger, labels={"version": "7", "team": "it"}) == ["new"]
        assert found(ledger, search="lt-") == ["failed", "new", "old"]
        assert found(ledger, search="ASSIGN_pol", status="completed") == ["new", "old"]
        assert found(ledger, search="trk-1") == found(ledger, search="failed:3") == ["failed"]
        start = ledger.report("new").started_at
        assert found(ledger, since=start) == ["failed", "child", "new"]
        assert found(ledger, since=start, search="lt-") == ["failed", "new"]
        assert found(ledger, until=start) == found(ledger, until=start, labels={"team": "it"}) == ["old"]

        child = next(ledger.runs(search="hello"))
        assert (child.parent, child.labels, child.step_count) == ("new", {"version": "7", "team": "hr"}, 1)
        assert ledger.report("child").labels == ledger.wait("child", PATIENCE).labels == child.labels
        assert ledger.report("new").children[0].report.labels == child.labels

        assert [case.id for case in ledger.cases(labels={"version": "70"}, search="lt-3", since="1h")] == ["failed:3"]
        assert ledger.cases(labels={"version": "7"}) == ledger.cases(until="1h") == []

        ledger.rollback("old")
        outcome(ledger, "old")
        assert found(ledger, search="lt-", status="completed") == ["new"]
        assert found(ledger, labels={"team": "it"}, status="rolled_back") == ["old"]


TEXTS = {
    "german": ("Hauptstraße 5", ["HAUPTSTRASSE", "straße", "ẞE 5"]),
    "greek": ("ΟΔΥΣΣΕΥΣ", ["οδυσσευς", "δυσ", "ευς"]),
    "turkish": ("İstanbul Işık", ["istanbul", "İSTANBUL", "IŞIK", "ışık"]),
    "russian": ("Ноутбук", ["НОУТ", "у"]),
    "mac": (normalize("NFD", "/Users/zoë/Café.txt"), ["ZOË/CAFÉ", "é"]),
    "windows": (r"C:\Temp\new\Q3.xlsx", [r"c:\temp\new", "\\q3", "\\"]),
    "chinese": ("张伟的笔记本电脑", ["张伟", "脑", "的笔记本电脑"]),
    "wide": ("ＰＣ－９８", ["pc-98"]),
    "signs": ('100% "sure" a_b* OR NEAR(x) it\'s', ["%", '"sure"', "a_b*", "* OR NEAR(", "'", '"']),
    "nested": ({"fleet": [{"LT-77": {"port": 8443, "load": 0.25}}]}, ["lt-77", "8443", "0.25", "fleet"]),
    "lines": ("first\n  second\0third", ["first second", "third"]),
    "prose": ("lorem ipsum " * 4_000 + "needle-at-the-end", ["needle-at-the-end", "dle"]),
}  # fmt: skip


@pytest.fixture(scope="module")
def texts():
    with MemoryLedger(actions) as ledger:
        for run_id, (value, _) in TEXTS.items():
            with ledger.run(run_id):
                send(value)
        with ledger.run("tome"):
            for number in range(8):
                send(f"chapter-{number} " + "words " * 8_000)
        yield ledger


@pytest.mark.parametrize(
    ("search", "run_id"), [(search, run_id) for run_id, (_, searches) in TEXTS.items() for search in searches]
)
def test_text_is_found_in_any_case_script_and_form(texts, search, run_id):
    assert found(texts, search=search) == [run_id]


def test_a_run_with_very_much_text_is_searched_to_its_end(texts):
    assert found(texts, search="CHAPTER-7 words") == ["tome"]


@pytest.mark.parametrize("search", ["h_upt", "haupt%5", "haupt*", "german OR greek", "what", "german send", "null"])
def test_a_search_is_plain_text_within_one_value(texts, search):
    assert found(texts, search=search) == []


def test_a_secret_is_never_found_nor_kept_in_the_index(sqlite_url, tmp_path):
    with Ledger(actions, sqlite_url) as ledger:
        with ledger.run("r") as run:
            edit()
            unlock("open-sesame", SecretStr("pin-4711"), "used open-sesame twice")
            send({"api_key": "never-marked"})
            with ledger.run("child", parent=run.handle):
                ship()
        hidden = ["open-sesame", "pin-4711", "made-in-the-open", "never-marked", "in-the-snapshot", run.owner]
        hidden += [run.handle.split(".")[1], "***"]
        assert [text for text in hidden if found(ledger, search=text)] == []
        assert [found(ledger, search=text) for text in ("twice", "opened", "north-wing", "dana")] == [["r"]] * 4
        assert found(ledger, search="trk-884") == ["child"]
    index = (tmp_path / "ledger.db-search" / "index.db").read_bytes()
    assert b"north-wing" in index
    assert [text for text in hidden if text.encode() in index] == []


def test_a_number_finds_no_step_and_a_case_id_finds_its_own_case():
    with MemoryLedger(actions) as ledger:
        with failing(ledger, "r"):
            send("a")
            send("b")
        outcome(ledger, "r")
        assert found(ledger, search="2") == []
        assert [case.id for case in ledger.cases(search="R:2")] == ["r:2"]
        assert len(ledger.cases(search="r")) == 2


def test_pages_miss_and_repeat_nothing_while_runs_are_added():
    with MemoryLedger(actions) as ledger:
        for number in range(620):
            with failing(ledger, f"run-{number}", labels={"even": str(number % 2 == 0)}):
                send("x")
            ledger.advance((number % 7 == 0 and 1) or 0.001)
        listings = [ledger.runs(), ledger.runs(search="run-"), ledger.runs(labels={"even": "False"})]
        firsts = [next(listing) for listing in listings]
        with ledger.run("run-late", labels={"even": "False"}):
            send("x")
        assert found(ledger, search="run-late") == ["run-late"]
        every = [f"run-{number}" for number in reversed(range(620))]
        listed = [[run.run_id for run in (first, *rest)] for first, rest in zip(firsts, listings, strict=True)]
        assert listed == [every, every, every[::2]]
        assert len(ledger.cases(search="run-")) == 620
        assert len(ledger.cases(labels={"even": "True"})) == 310


def test_relative_times_go_by_a_memory_ledgers_own_clock():
    with MemoryLedger(actions) as ledger:
        for run_id in ("first", "second", "third"):
            with ledger.run(run_id):
                send()
            ledger.advance(3_600)
        assert found(ledger, since="150m", until=timedelta(minutes=90)) == ["second"]


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"labels": "version=7"}, "must be a dict"),
        ({"labels": {"version": 7.1}}, "must be a string"),
        ({"labels": ["version"]}, "as in version=7"),
        ({"labels": ["version=7", "version=8"]}, "two values"),
        ({"search": " "}, "empty"),
        ({"search": 7}, "must be text"),
        ({"search": "x" * 1_001}, "limit is 1,000"),
        ({"search": "caf\udce9"}, "not text"),
        ({"status": "done"}, "none of running"),
        ({"since": "soon"}, "cannot be read"),
    ],
)
def test_a_bad_filter_raises_at_the_call(texts, filters, cause):
    with pytest.raises(InvalidInput, match=cause):
        texts.runs(**filters)


def test_a_ledger_of_the_first_format_becomes_searchable(tmp_path, sqlite_url):
    shutil.copy(Path(__file__).parents[1] / "formats" / "v1" / "ledger.db", tmp_path)
    with Ledger(actions, sqlite_url, worker=False) as ledger:
        assert found(ledger, search="LAPTOP FÜR OPEN-case") == ["open-case"]


def test_labels_never_become_prometheus_labels(sqlite_url):
    with Ledger(actions, sqlite_url, metrics_port=(port := free_port())) as ledger:
        with failing(ledger, "r", labels={"customer": "acme-corp"}):
            send()
        outcome(ledger, "r")
        metrics = scrape(port).text
    assert 'class="true_side_effect"' in metrics
    assert "customer" not in metrics
    assert "acme-corp" not in metrics


def test_the_command_filters_and_says_how_it_read_the_times(sqlite_url):
    with Ledger(actions, sqlite_url) as ledger:
        for version in ("6", "7"):
            with ledger.run(f"v{version}", labels={"version": version, "note": "a=b [red]"}):
                send("LT-1")

    def run(*arguments):
        return CliRunner().invoke(command, [*arguments, "--url", sqlite_url])

    listed = run(
        "runs", "--label", "version=7", "--label", "note=a=b [red]", "--search", "lt-1", "--since", "2h", "--json"
    )
    (row,) = json.loads(listed.stdout)
    assert (row["run_id"], row["steps"], row["labels"]["version"]) == ("v7", 1, "7")
    assert re.fullmatch(r"Read since '2h' as [-\d]+ [:\d]+ UTC\S*\.\n", listed.stderr)
    assert "version=6, note=a=b [red]" in run("runs").stdout
    assert "Labels: version=7, note=a=b [red]" in run("show", "v7").stdout
    assert run("runs", "--label", "version=8").stdout == "No runs with label version=8.\n"
    for option in ("--label", "--search", "--since", "--until", "--app"):
        assert isinstance(run("runs", option, "").exception, InvalidInput)


def test_any_part_of_any_text_finds_what_reading_every_run_would():
    random = Random(7)
    values = ["".join(random.choices("ab-/.é字 ", k=random.choice([2, 9, 40, 300]))) for _ in range(60)]
    with MemoryLedger(actions) as ledger:
        for number, value in enumerate(values):
            with ledger.run(str(number)):
                send(value)
        for value in random.choices(values, k=300):
            start = random.randrange(len(value))
            if part := value[start : start + random.choice([1, 2, 3, 5, 6, 7, 20, 280])].strip():
                expected = {str(number) for number, other in enumerate(values) if fold(part) in fold(other)}
                assert set(found(ledger, search=part)) == expected, part
