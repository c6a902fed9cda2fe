"""`runs` and `show`."""

from typing import Annotated

import typer

from rollback_ledger.cli.common import Json, RunId, Url, connect, local_time, print_json, print_table, say
from rollback_ledger.cli.filters import App, Label, Search, Since, Status, Until
from rollback_schemas.questions import TimelineOf

commands = typer.Typer()


@commands.command()
def runs(
    url: Url = None,
    label: Label = None,
    search: Search = None,
    since: Since = None,
    until: Until = None,
    status: Status = None,
    app: App = None,
    limit: Annotated[int, typer.Option(min=0, max=2**31, help="At most this many. 0 lists all.")] = 100,
    as_json: Json = False,
) -> None:
    """List runs, newest first. With several filters, those that fit them all."""
    from rollback_ledger.searching.asking import read_search

    asked = read_search(labels=label, search=search, since=since, until=until, status=status, app=app)
    if asked.reading:
        typer.echo(asked.reading, err=True)
    with connect(url) as client:
        found = list(client.runs(asked.wanted, limit + 1 if limit else None))
    listed = [
        {
            "run_id": run.run_id,
            "app": run.app,
            "status": run.status,
            "steps": run.step_count,
            "started_at": run.started_at,
            "labels": run.labels,
            "parent": run.parent,
        }
        for run in found[: limit or None]
    ]
    if as_json:
        print_json(listed)
    elif listed:
        extras = [name for name in ("labels", "parent") if any(row[name] for row in listed)]
        print_table(
            ["run", "app", "status", "steps", "started", *extras],
            [[*list(row.values())[:5], *(_in_words(row[name]) for name in extras)] for row in listed],
        )
    else:
        say("No runs." if asked.is_empty else f"No runs with {asked.in_words}.")
    if len(found) > len(listed):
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
    print(report.summary)
    if report.labels:
        say(f"Labels: {_in_words(report.labels)}")
    print()
    print_table(
        ["time", "step", "what happened"],
        [(local_time(entry.time, "milliseconds"), entry.step, entry.text) for entry in timeline],
    )


def _in_words(cell: object) -> object:
    return ", ".join(f"{name}={value}" for name, value in cell.items()) if isinstance(cell, dict) else cell
