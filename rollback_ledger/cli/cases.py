"""`cases`, and its subcommands that read."""

import shlex
from collections.abc import Iterator
from typing import Annotated

import typer
from pydantic_core import to_json

from rollback_ledger.cli import case_acts
from rollback_ledger.cli.case_filters import Filters, as_of_now, takes_filters
from rollback_ledger.cli.case_tables import print_cases, retry_in, standing
from rollback_ledger.cli.common import Json, Url, connect, local_time, print_json, say
from rollback_ledger.cli.spreadsheets import print_csv
from rollback_schemas.cases import Case
from rollback_schemas.errors import InvalidInput
from rollback_schemas.listings import CaseInFull, Showing
from rollback_schemas.reports import Values
from rollback_schemas.vocabulary import Reversibility

commands = typer.Typer()
cases = typer.Typer(help="Work the queue of steps that need a person.", no_args_is_help=True)
cases.add_typer(case_acts.commands)
commands.add_typer(cases, name="cases")

_CSV_COLUMNS = (
    *("id", "run_id", "step", "app", "action", "reversibility", "status", "reason", "detail", "failure"),
    *("next_steps", "args", "result", "in_doubt", "opened_at", "due_at", "overdue", "claimed_by"),
    *("outcome", "closed_at", "closed_by", "note", "observed", "differences", "still_applied", "step_status"),
)


@cases.command("list")
@takes_filters()
def list_cases(
    filters: Filters,
    url: Url = None,
    limit: Annotated[
        int | None, typer.Option(min=0, max=2**31, help="At most this many; 0 is all. Default: 100 in a table, or all.")
    ] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
) -> None:
    """List cases, most urgent first."""
    if as_json and as_csv:
        raise InvalidInput("Choose one of --json and --csv.")
    if limit is None:
        limit = 0 if as_json or as_csv else 100
    with connect(url) as client:
        found = filters.cases(client, limit + 1 if limit else None)
    listed = found[: limit or None]
    if as_json:
        print_json(listed)
    elif as_csv:
        print_csv(_CSV_COLUMNS, map(_csv_row, listed))
    elif listed:
        print_cases(listed)
    else:
        say("No open cases." if filters in (Filters(), Filters(Showing.OPEN)) else "No cases match.")
    if len(found) > len(listed):
        typer.echo(f"These are the first {limit}. Use --limit for more.", err=True)


@cases.command()
def show(case_id: case_acts.CaseId, url: Url = None, as_json: Json = False) -> None:
    """Show what happened, why it could not be undone, and what to do."""
    from rollback_ledger.casework import find_case_in_full

    with connect(url) as client:
        found = find_case_in_full(client, case_id)
        case = as_of_now(found.case)
        if as_json:
            print_json(case)
            return
        is_rewound = any(step.rewound for step in client.report(case.run_id).steps if step.number == case.step)
    for line in _describe(case, found, is_rewound):
        say(line)


def _describe(case: Case, found: CaseInFull, is_rewound: bool) -> Iterator[str]:
    retry = retry_in(case)
    from rollback_processors.file_words import arguments_in_words

    yield f"Case {case.id} is {standing(case)}."
    if retry is not None:
        yield retry.value
    if case.still_applied:
        yield "Warning: the latest read shows that the change is still there. `cases reopen` opens it again."
    yield ""
    observed = case.observed
    facts = {
        "Action": f"{case.action} ({case.reversibility}) of {case.app}",
        "Arguments": _json(arguments_in_words(case.action, case.reversibility, case.args)),
        "Result": "none: the action may or may not have happened" if case.in_doubt else _json(case.result),
        "Rewind" if is_rewound else "Run failed": case.failure,
        "Had been" if retry else "Reason": f"{case.reason}. {case.detail}",
        "Opened": local_time(case.opened_at),
        "Due": local_time(case.due_at),
        "Retried" if retry else "Closed": case.closed_at and local_time(case.closed_at),
        "Retried by": retry and case.closed_by,
        "Note": case.note,
        "Observed": observed and f"{observed.outcome} at {local_time(observed.time)}. {observed.detail}".rstrip(),
    }
    yield from (f"{name + ':':<12}{value}" for name, value in facts.items() if value)
    if case.values is not None and retry is None:
        yield from ("", *_evidence(case.values, found))
    if case.outcome is None:
        yield from ("", "Next steps:")
        yield from (f"  {number}. {instruction}" for number, instruction in enumerate(case.next_steps, 1))
        yield from _how_to_close(case, found)
    if case.comments:
        yield from ("", "Comments:")
        yield from (f"  {local_time(comment.time)} {comment.by}: {comment.note}" for comment in case.comments)


def _evidence(values: Values, found: CaseInFull) -> Iterator[str]:
    after = "expected" if found.has_expectation and not found.was_witnessed else "after"
    whole = "The whole state:" if found.are_snapshots else "The probe:"
    for difference in values.in_words or values.differences:
        place = difference.path.capitalize() if values.in_words else f"At {difference.path}"
        yield f"{place}:" if difference.path else whole
        for name, label in {"before": "before", "after": after, "read": "last read"}.items():
            text = getattr(difference, name)
            if name == "after" and name in values.unknown and not found.was_witnessed:
                text = "(never seen)"
            yield f"  {label:<11}{text}"
    if values.more_differences:
        yield f"And {values.more_differences:,} more differences. Use --json for the whole values."


def _how_to_close(case: Case, found: CaseInFull) -> Iterator[str]:
    if found.is_open_for_lack_of_a_witness:
        yield "If the change is not there:"
        yield f'  rollback-ledger cases waive {shlex.quote(case.id)} --reason "Checked: the change is not there"'
        yield "If it was there and you undid it by hand, close it with `cases resolve`."
        return
    retrying = "" if case.reversibility is Reversibility.TRUE_SIDE_EFFECT else " Or try the undo again with `retry`."
    yield f"Then close it with `cases resolve` or `waive`.{retrying}"


def _csv_row(case: Case) -> list[object]:
    flattened = {
        "next_steps": " | ".join(case.next_steps),
        "args": _json(case.args),
        "result": None if case.result is None else _json(case.result),
        "observed": case.observed and case.observed.outcome,
        "differences": case.values and " | ".join(case.values.lines),
    }
    return [flattened[column] if column in flattened else getattr(case, column) for column in _CSV_COLUMNS]


def _json(value: object) -> str:
    return to_json(value).decode()
