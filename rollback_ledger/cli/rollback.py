"""`rollback`, of a whole run, back to a savepoint, or of all the runs that fit a filter."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from rollback_ledger.cli import bulk, filters
from rollback_ledger.cli.common import Exit, Json, Url, complain, connect, print_json, print_table, say
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import check_name
from rollback_schemas.questions import PreviewOf, PreviewOfRewind
from rollback_schemas.reports import Report, printable
from rollback_schemas.vocabulary import RunStatus, StepStatus

if TYPE_CHECKING:
    from rollback_ledger.reaching.client import Client

commands = typer.Typer()

_TO_BE_UNDONE = (StepStatus.STARTED, StepStatus.APPLIED, StepStatus.IN_DOUBT, StepStatus.REVERSING)


@commands.command()
def rollback(
    run_id: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="The run's id, unless a filter is given.")
    ] = None,
    url: Url = None,
    to: Annotated[
        str | None, typer.Option(metavar="SAVEPOINT", help="Undo only what a completed run did after this savepoint.")
    ] = None,
    label: filters.Label = None,
    search: filters.Search = None,
    since: filters.Since = None,
    until: filters.Until = None,
    status: filters.Status = None,
    app: filters.App = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With a filter, do not ask first.")] = False,
    previewed: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="Refuse unless the runs are those of the --dry-run that gave this."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")] = False,
    wait: bulk.Wait = False,
    timeout: bulk.Timeout = 900,
    reason: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    as_json: Json = False,
) -> None:
    """Roll a run and its children back, even if it completed long ago, or all the runs that fit a filter.

    A worker for each app does the undoing.
    """
    from rollback_ledger.searching.asking import read_search

    patience = timeout if wait else None
    asked = read_search(labels=label, search=search, since=since, until=until, status=status, app=app)
    if run_id is None:
        if asked.is_empty:
            raise InvalidInput("Name a run, or give a filter: --label, --search, --since, --until, --status or --app.")
        if to is not None:
            raise InvalidInput("--to needs a run's id. A filter rolls whole runs back.")
        bulk.roll_back_many(url, asked, bulk.Consent(dry_run, yes, previewed), reason, patience, as_json)
        return
    if not asked.is_empty or previewed is not None:
        raise InvalidInput(f"Give either a run or a filter, and not both. {run_id!r} was taken for a run's id.")
    if to is not None:
        check_name(to, "savepoint name")
    with connect(url, decides=not dry_run) as client:
        if dry_run:
            _preview(client, run_id, to, as_json)
            return
        report = _whole(client, run_id, reason, patience) if to is None else _part(client, run_id, to, reason, patience)
    if as_json:
        print_json(report)
    else:
        print(report.summary)
    if report.status is RunStatus.ROLLING_BACK:
        apps = ", ".join(dict.fromkeys(_apps_with_work(report))) or report.app
        typer.echo(printable(f"The undoing needs a worker for {apps}: rollback-ledger worker MODULE:CATALOG"), err=True)
    if wait:
        raise typer.Exit(_exit_code(report))


commands.add_typer(bulk.commands)


def _whole(client: "Client", run_id: str, reason: str, patience: float | None) -> Report:
    client.rollback(run_id, reason=reason)
    if patience is not None:
        try:
            return client.wait(run_id, patience)
        except TimeoutError as error:
            complain(str(error))
    return client.report(run_id)


def _part(client: "Client", run_id: str, to: str, reason: str, patience: float | None) -> Report:
    report = client.part(run_id, client.rewind(run_id, to, reason=reason), patience or 0)
    if patience is not None and not report.status.settled:
        complain(f"Run {run_id!r} is still going back to {to!r} after {patience:g} s.{client.processor_hint}")
    return report


def _exit_code(report: Report) -> Exit:
    if report.status is RunStatus.RESOLVED:
        # A script goes on from a savepoint as if the part were gone, and a waived step is not.
        return Exit.OK if report.part is None else Exit.NEEDS_HUMAN
    if report.status is RunStatus.ROLLED_BACK:
        return Exit.OK
    return Exit.NEEDS_HUMAN if report.status is RunStatus.NEEDS_HUMAN else Exit.UNFINISHED


def _apps_with_work(report: Report) -> Iterator[str]:
    if any(step.status in _TO_BE_UNDONE for step in report.steps):
        yield report.app
    for child in report.children:
        if child.report is not None:
            yield from _apps_with_work(child.report)
        elif child.status not in (RunStatus.ROLLED_BACK, RunStatus.RESOLVED):
            yield child.app


def _preview(client: "Client", run_id: str, to: str | None, as_json: bool) -> None:
    planned = client.ask(PreviewOf(run_id)) if to is None else client.ask(PreviewOfRewind(run_id, to))
    if as_json:
        print_json({"run_id": run_id, **({} if to is None else {"to": to}), "steps": planned})
        return
    what = f"A rollback of {run_id}" if to is None else f"Taking {run_id} back to {to!r}"
    if not planned:
        say(f"{what} would undo no steps. Nothing was changed.")
        return
    say(f"{what} would do this, newest step first. Nothing was changed.")
    headings = ["run", "step", "action", "class", "plan", "detail"]
    rows = []
    for step in planned:
        is_hidden_child = step.child is not None and not step.number
        number, kind = (None, None) if is_hidden_child else (step.number, step.reversibility)
        rows.append((step.child or run_id, number, step.action, kind, step.plan, step.detail))
    first = 0 if any(step.child for step in planned) else 1
    print_table(headings[first:], [row[first:] for row in rows])
