"""`cases`, and its subcommands."""

import shlex
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic_core import to_json

from rollback_ledger.cli.common import Json, Url, connect, local_time, print_json, print_table, say
from rollback_ledger.cli.spreadsheets import print_csv
from rollback_schemas.cases import Case
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import check_name
from rollback_schemas.listings import CaseFilter, CaseInFull, Showing
from rollback_schemas.reports import Values
from rollback_schemas.vocabulary import CaseReason, Reversibility

if TYPE_CHECKING:
    from rollback_ledger.casework import Casework

commands = typer.Typer()
cases = typer.Typer(help="Work the queue of steps that need a person.", no_args_is_help=True)
commands.add_typer(cases, name="cases")

CaseId = Annotated[str, typer.Argument(metavar="CASE", help="The case's id, such as onboard-42:3.")]
By = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who is acting. Default: your token's name, or your login.")
]

_CSV_COLUMNS = (
    *("id", "run_id", "step", "app", "action", "reversibility", "status", "reason", "detail", "failure"),
    *("next_steps", "args", "result", "in_doubt", "opened_at", "due_at", "overdue", "claimed_by"),
    *("outcome", "closed_at", "closed_by", "note", "observed", "differences"),
)


@cases.command("list")
def list_cases(
    url: Url = None,
    status: Annotated[Showing, typer.Option(case_sensitive=False, help="Open includes claimed.")] = Showing.OPEN,
    app: Annotated[str | None, typer.Option(help="Only this app's cases.")] = None,
    action: Annotated[str | None, typer.Option(help="Only this action's cases.")] = None,
    reason: Annotated[CaseReason | None, typer.Option(case_sensitive=False, help="Only for this reason.")] = None,
    run: Annotated[str | None, typer.Option(help="Only this run's cases.")] = None,
    claimed_by: Annotated[str | None, typer.Option(metavar="NAME", help="Only those this person claimed.")] = None,
    overdue: Annotated[bool, typer.Option("--overdue", help="Only open cases past their due time.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=0, max=2**31, help="At most this many; 0 is all. Default: 100 in a table, or all.")
    ] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
) -> None:
    """List cases, most urgent first."""
    if as_json and as_csv:
        raise InvalidInput("Choose one of --json and --csv.")
    for option, name in {"--app": app, "--action": action, "--run": run, "--claimed-by": claimed_by}.items():
        if name is not None:
            check_name(name, f"value of {option}")
    if limit is None:
        limit = 0 if as_json or as_csv else 100
    wanted = CaseFilter(status, app, action, reason, run, claimed_by, time.time() if overdue else None)
    with connect(url) as client:
        found = client.cases(wanted, limit + 1 if limit else None)
    listed = [_as_of_now(case) for case in found[: limit or None]]
    if as_json:
        print_json(listed)
    elif as_csv:
        print_csv(_CSV_COLUMNS, map(_csv_row, listed))
    elif listed:
        rows = [
            (case.id, case.action, case.reason, _standing(case), case.due_at, *case.next_steps[:1]) for case in listed
        ]
        print_table(["case", "action", "reason", "status", "due", "first step"], rows)
    else:
        say("No open cases." if wanted == CaseFilter() else "No cases match.")
    if len(found) > len(listed):
        typer.echo(f"These are the first {limit}. Use --limit for more.", err=True)


@cases.command()
def show(case_id: CaseId, url: Url = None, as_json: Json = False) -> None:
    """Show what happened, why it could not be undone, and what to do."""
    from rollback_ledger.casework import find_case_in_full

    with connect(url) as client:
        found = find_case_in_full(client, case_id)
        case = _as_of_now(found.case)
        if as_json:
            print_json(case)
            return
        is_rewound = any(step.rewound for step in client.report(case.run_id).steps if step.number == case.step)
    for line in _describe(case, found, is_rewound):
        say(line)


@cases.command()
def claim(case_id: CaseId, url: Url = None, by: By = None, as_json: Json = False) -> None:
    """Take a case, so that nobody else works on it."""
    _act(url, by, as_json, lambda work: work.claim(case_id))


@cases.command()
def release(
    case_id: CaseId,
    url: Url = None,
    force: Annotated[bool, typer.Option("--force", help="Release someone else's claim.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Give a claimed case back to the queue."""
    _act(url, by, as_json, lambda work: work.release(case_id, force=force))


@cases.command()
def comment(
    case_id: CaseId,
    note: Annotated[str, typer.Option(help="The comment.")],
    url: Url = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Add a comment to a case, open or closed."""
    _act(url, by, as_json, lambda work: work.comment(case_id, note), "Comment added. ")


@cases.command()
def resolve(
    case_id: CaseId,
    note: Annotated[str, typer.Option(help="What you did to make up for the step.")],
    url: Url = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Close a case as compensated. If its action has a probe, a worker then reads the real state again."""
    _act(url, by, as_json, lambda work: work.resolve(case_id, note))


@cases.command()
def waive(
    case_id: CaseId,
    reason: Annotated[str, typer.Option(help="Why the step's effect may stay, or that it had none.")],
    url: Url = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Close a case and leave things as they are: the step's effect may stay, or it had none."""
    _act(url, by, as_json, lambda work: work.waive(case_id, reason))


@cases.command()
def retry(case_id: CaseId, url: Url = None, by: By = None, as_json: Json = False) -> None:
    """Have a worker try the undo again. The case reopens if that fails too."""
    _act(url, by, as_json, lambda work: work.retry(case_id), "A worker for the app will try the undo again. ")


def _act(url: str | None, by: str | None, as_json: bool, act: Callable[["Casework"], Case], done: str = "") -> None:
    from rollback_ledger.casework import Casework

    with connect(url) as client:
        case = _as_of_now(act(Casework(client, client.user if by is None else by)))
    if as_json:
        print_json(case)
    else:
        say(f"{done}Case {case.id} is {_standing(case)}.")


def _as_of_now(case: Case) -> Case:
    """The ledger marks a case overdue only while a processor runs, and none may be running."""
    late = case.outcome is None and case.due_at.timestamp() <= time.time()
    return case.model_copy(update={"overdue": True}) if late else case


def _standing(case: Case) -> str:
    if case.outcome is not None:
        return f"closed as {case.outcome}" + (f" by {case.closed_by}" if case.closed_by else "")
    return ("open" if case.claimed_by is None else f"claimed by {case.claimed_by}") + (", overdue" * case.overdue)


def _describe(case: Case, found: CaseInFull, is_rewound: bool) -> Iterator[str]:
    yield f"Case {case.id} is {_standing(case)}."
    yield ""
    observed = case.observed
    facts = {
        "Action": f"{case.action} ({case.reversibility}) of {case.app}",
        "Arguments": _json(case.args),
        "Result": "none: the action may or may not have happened" if case.in_doubt else _json(case.result),
        "Rewind" if is_rewound else "Run failed": case.failure,
        "Reason": f"{case.reason}. {case.detail}",
        "Opened": local_time(case.opened_at),
        "Due": local_time(case.due_at),
        "Closed": case.closed_at and local_time(case.closed_at),
        "Note": case.note,
        "Observed": observed and f"{observed.outcome} at {local_time(observed.time)}. {observed.detail}".rstrip(),
    }
    yield from (f"{name + ':':<12}{value}" for name, value in facts.items() if value)
    if case.values is not None:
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
    for difference in values.differences:
        yield f"At {difference.path}:" if difference.path else whole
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
