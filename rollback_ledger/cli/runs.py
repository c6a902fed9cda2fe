"""`runs`, `show` and `rollback`."""

from typing import TYPE_CHECKING, Annotated

import typer

from rollback_ledger.cli.common import Exit, Json, Url, complain, connect, local_time, print_json, print_table, say
from rollback_schemas.base import utc
from rollback_schemas.questions import PreviewOf, Runs, TimelineOf
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import RunStatus

if TYPE_CHECKING:
    from rollback_ledger.client import Client

commands = typer.Typer()

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]


@commands.command()
def runs(
    url: Url = None,
    status: Annotated[RunStatus | None, typer.Option(case_sensitive=False, help="Only runs with this status.")] = None,
    app: Annotated[str | None, typer.Option(help="Only this app's runs.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=2**31, help="At most this many. 0 lists all.")] = 100,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    with connect(url) as client:
        rows = client.ask(Runs(status, app, limit + 1 if limit else None))
    listed = [
        {
            "run_id": row.run_id,
            "app": row.app,
            "status": row.status,
            "steps": row.steps,
            "started_at": utc(row.started_at),
        }
        for row in rows[: limit or None]
    ]
    if as_json:
        print_json(listed)
    elif listed:
        print_table(["run", "app", "status", "steps", "started"], [list(row.values()) for row in listed])
    else:
        say("No runs.")
    if len(rows) > len(listed):
        typer.echo(f"These are the newest {limit}. Use --limit for more.", err=True)


@commands.command()
def show(run_id: RunId, url: Url = None, as_json: Json = False) -> None:
    """Show a run's steps, the evidence for each verdict, and its timeline."""
    with connect(url) as client:
        report = client.report(run_id)
        timeline = client.ask(TimelineOf(run_id))
    if as_json:
        print_json({**report.model_dump(), "summary": report.summary, "timeline": timeline})
        return
    print(report.summary, end="\n\n")
    print_table(
        ["time", "step", "what happened"],
        [(local_time(entry.time, "milliseconds"), entry.step, entry.text) for entry in timeline],
    )


@commands.command()
def rollback(
    run_id: RunId,
    url: Url = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Exit 0 if rolled back, 3 if a person is needed.")] = False,
    timeout: Annotated[float, typer.Option(min=0, max=1e8, help="With --wait, exit 4 after these seconds.")] = 900,
    reason: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    as_json: Json = False,
) -> None:
    """Roll a run back, even one that completed long ago. A worker for its app does the undoing."""
    with connect(url, decides=not dry_run) as client:
        if dry_run:
            _preview(client, run_id, as_json)
            return
        client.rollback(run_id, reason=reason)
        report = _wait(client, run_id, timeout) if wait else client.report(run_id)
    if as_json:
        print_json(report)
    else:
        print(report.summary)
    if report.status is RunStatus.ROLLING_BACK:
        typer.echo(f"The undoing needs a worker for {report.app}: rollback-ledger worker MODULE:CATALOG", err=True)
    if wait and report.status is not RunStatus.ROLLED_BACK and report.status is not RunStatus.RESOLVED:
        raise typer.Exit(Exit.NEEDS_HUMAN if report.status is RunStatus.NEEDS_HUMAN else Exit.UNFINISHED)


def _wait(client: "Client", run_id: str, timeout: float) -> Report:
    try:
        return client.wait(run_id, timeout)
    except TimeoutError as error:
        complain(str(error))
        return client.report(run_id)


def _preview(client: "Client", run_id: str, as_json: bool) -> None:
    planned = client.ask(PreviewOf(run_id))
    if as_json:
        print_json({"run_id": run_id, "steps": planned})
        return
    say(f"A rollback of {run_id} would do this, newest step first. Nothing was changed.")
    rows = [(step.number, step.action, step.reversibility, step.plan, step.detail) for step in planned]
    print_table(["step", "action", "class", "plan", "detail"], rows)
