"""`runs` and `show`."""

from typing import Annotated

import typer

from rollback_ledger.cli.common import Json, RunId, Url, connect, local_time, print_json, print_table, say
from rollback_schemas.base import utc
from rollback_schemas.questions import Runs, TimelineOf
from rollback_schemas.vocabulary import RunStatus

commands = typer.Typer()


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
