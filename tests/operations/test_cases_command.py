import csv
import io
import json

import pytest
from typer.testing import CliRunner

from rollback_ledger.cli.app import app
from rollback_ledger.cli.spreadsheets import as_text
from tests.support.queue import STUCK, open_desk
from tests.support.tools import cli


def cases(url, *arguments):
    """In this process, which is quicker than `cli`."""
    return CliRunner().invoke(app, ["cases", *arguments, "--url", url], catch_exceptions=False).stdout


def test_a_case_is_worked_from_open_to_closed(url):
    with open_desk(url) as desk:
        case_id = desk.shipped("hire")
    assert "Intercept TRK-1 on its way to 1 Main St." in cases(url, "list")
    assert cases(url, "claim", case_id, "--by", "ana") == "Case hire:1 is claimed by ana.\n"
    assert "ana has claimed the case" in cli("cases", "claim", case_id, "--by", "ben", "--url", url, expect=1).stderr
    assert cases(url, "release", case_id, "--by", "ben", "--force") == "Case hire:1 is open.\n"
    cases(url, "comment", case_id, "--by", "ben", "--note", "At the depot")
    shown = cases(url, "show", case_id)
    for fact in ('{"address":"1 Main St"}', "the hire was cancelled", "1. Intercept TRK-1", "ben: At the depot"):
        assert fact in shown
    closed = json.loads(cases(url, "resolve", case_id, "--by", "ben", "--note", "Intercepted", "--json"))
    assert (closed["outcome"], closed["closed_by"], closed["note"]) == ("compensated", "ben", "Intercepted")
    assert cases(url, "list") == "No open cases.\n"


def test_filters_choose_and_order_cases(sqlite_url):
    with open_desk(sqlite_url, **STUCK, respond_within=0.001) as desk:
        free, taken, waived, retried, late = *map(desk.shipped, "abc"), *map(desk.stuck, "de")
        desk.person("ana").claim(taken)
    cases(sqlite_url, "waive", waived, "--reason", "Keep it")
    assert "closed as retried" in cases(sqlite_url, "retry", retried)

    def listed(*filters):
        return [case["id"] for case in json.loads(cases(sqlite_url, "list", "--json", *filters))]

    assert listed() == [late, free, taken]
    assert listed("--status", "unclaimed") == [late, free]
    assert listed("--status", "claimed") == listed("--claimed-by", "ana") == listed("--run", "b") == [taken]
    assert listed("--status", "closed") == [retried, waived]
    assert listed("--status", "ALL", "--limit", "4") == [late, free, taken, retried]
    assert listed("--overdue") == listed("--reason", "undo_failed") == listed("--action", "assign_policy") == [late]
    assert listed("--app", "' OR 1=1 --") == []


def test_untrusted_text_stays_text_in_the_terminal_and_in_csv(sqlite_url):
    with open_desk(sqlite_url) as desk:
        case_id = desk.shipped("=1+1", address="Zoë\x1b[2J\n[bold]")
        desk.person("@ana").waive(case_id, '=SUM(1,2)\r\n"next"')
    for output in (cases(sqlite_url, "show", case_id), cases(sqlite_url, "list", "--status", "all")):
        assert "\x1b" not in output and "[bold]" in output
    text = cases(sqlite_url, "list", "--status", "all", "--csv")
    assert text.startswith("\ufeff")
    [row] = csv.DictReader(io.StringIO(text[1:]))
    assert (row["id"], row["step"], row["closed_by"]) == ("'=1+1:1", "1", "'@ana")
    assert row["note"] == '\'=SUM(1,2)\\r\\n"next"'
    assert json.loads(row["args"]) == {"address": "Zoë\x1b[2J\n[bold]"}


@pytest.mark.parametrize(
    "text", ["=A1", " +1", "-2", "@x", "\uff1dA1", "'a", "007", "42:3", "1e5", "MAR1", "3/4", "True"]
)
def test_what_a_spreadsheet_would_convert_is_marked(text):
    assert as_text(text) == f"'{text}"


@pytest.mark.parametrize("text", ["onboard-42:3", "e", "1 Main St", "may", "19b2c-0af3", ""])
def test_other_text_is_left_alone(text):
    assert as_text(text) == text
