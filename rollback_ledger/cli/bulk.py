"""`rollback` with a filter, and `bulk`, which follows such rollbacks."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, redirect_stdout
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from rollback_ledger.bulk.words import counted, headline, remarks, tally
from rollback_ledger.cli.common import (
    Exit,
    Json,
    Url,
    agrees,
    complain,
    connect,
    local_time,
    print_json,
    print_table,
    say,
)
from rollback_schemas.base import utc
from rollback_schemas.bulk import BulkOf, BulkPreview, BulkRollback, Bulks, PreviewOfBulk
from rollback_schemas.reports import printable
from rollback_schemas.searches import RunSearch
from rollback_schemas.vocabulary import RunStatus

if TYPE_CHECKING:
    from rollback_ledger.reaching.client import Client
    from rollback_ledger.searching.asking import Asked

commands = typer.Typer()

Wait = Annotated[bool, typer.Option("--wait", help="Exit 0 if rolled back, 3 if a person is needed.")]
Timeout = Annotated[float, typer.Option(min=0, max=1e8, help="With --wait, exit 4 after these seconds.")]

_RUNS_NAMED = 10
_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_LINES = 2.0
_SECONDS_TO_REACH_ALL = 60.0
_EXITS = {RunStatus.ROLLING_BACK: Exit.UNFINISHED, RunStatus.NEEDS_HUMAN: Exit.NEEDS_HUMAN}


class Consent(NamedTuple):
    dry_run: bool
    yes: bool
    previewed: str | None


def roll_back_many(
    url: str | None, asked: "Asked", consent: Consent, reason: str, patience: float | None, as_json: bool
) -> None:
    from rollback_ledger.bulk.requesting import request_bulk
    from rollback_ledger.casework import check_note

    check_note(reason, "reason")
    # Not as a processor, which would act on the ledger before anyone has agreed.
    with connect(url) as client:
        preview = client.ask(PreviewOfBulk(asked.wanted))
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        _print_preview(preview, asked)
        if consent.dry_run and preview.newest_start:
            say("Nothing was changed. To roll back exactly these runs:")
            say(f"  {_command_for(asked.wanted, preview.newest_start, _fingerprint(preview), url, reason)}")
    if consent.previewed not in (None, _fingerprint(preview)):
        complain("These are not the runs that were previewed, so nothing was rolled back. Run --dry-run again.")
        raise typer.Exit(Exit.ERROR)
    if consent.dry_run or not preview.run_ids:
        if as_json:
            about = {"filter": asked.in_words, "reading": asked.reading, "previewed": _fingerprint(preview)}
            print_json(about | preview.model_dump())
        return
    if not (consent.yes or agrees(f"Roll back {counted(len(preview.run_ids), 'run')}?")):
        complain("Nothing was rolled back. Answer y, or pass --yes.")
        raise typer.Exit(Exit.ERROR)
    with connect(url, decides=True) as client:
        begun = request_bulk(client, preview.run_ids, by=client.user, reason=reason, filter=asked.in_words)
        typer.echo(f"Bulk rollback {begun.id} is on record, and goes on even if this command ends.", err=True)
        if patience is None and not client.log.needs_a_processor:
            # This process may be the only processor, and a run that is not reached goes on acting.
            begun = _follow(client, begun, _SECONDS_TO_REACH_ALL, lambda bulk: not bulk.waiting)
        _conclude(client, begun, patience, as_json)


@commands.command()
def bulk(
    bulk_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Without it, the latest are listed.")] = None,
    url: Url = None,
    wait: Wait = False,
    timeout: Timeout = 900,
    limit: Annotated[int, typer.Option(min=1, max=200, help="List at most this many.")] = 20,
    as_json: Json = False,
) -> None:
    """Show how far bulk rollbacks have come, and who asked for them. `rollback` with a filter begins one."""
    if wait and bulk_id is None:
        raise typer.BadParameter("it needs the id of a bulk rollback.", param_hint="--wait")
    with connect(url, decides=wait) as client:
        if bulk_id is not None:
            _conclude(client, client.ask(BulkOf(bulk_id)), timeout if wait else None, as_json)
            return
        latest = client.ask(Bulks(limit))
    if as_json:
        print_json(latest)
    elif latest:
        rows = [(each.id, each.requested_at, each.by, each.status, tally(each), each.reason) for each in latest]
        print_table(["id", "asked", "by", "status", "progress", "reason"], rows)
    else:
        say("No bulk rollbacks.")


def _print_preview(preview: BulkPreview, asked: "Asked") -> None:
    say(f"Filter: {asked.in_words}")
    if asked.reading:
        say(asked.reading)
    if not preview.run_ids:
        say("No run that fits is left to roll back." if preview.left_out else "No run fits.")
    else:
        named, steps = ", ".join(preview.run_ids[:_RUNS_NAMED]), preview.steps
        more = f" and {len(preview.run_ids) - _RUNS_NAMED:,} more" * (len(preview.run_ids) > _RUNS_NAMED)
        say(f"To roll back, {counted(len(preview.run_ids), 'run')}: {named}{more}.")
        say()
        rows = [
            (each.app, each.action, each.undo, each.person, each.conflict, each.nothing) for each in preview.actions
        ]
        rows.append(("all steps", "", steps.undo, steps.person, steps.conflict, steps.nothing))
        print_table(["app", "action", "will be undone", "need a person", "known to conflict", "nothing to undo"], rows)
        say()
    for conflict in preview.conflicts:
        say(f"Conflict at {conflict.step} ({conflict.action}). {conflict.detail}")
    if preview.steps.conflict > len(preview.conflicts):
        say(f"And {counted(preview.steps.conflict - len(preview.conflicts), 'more conflict')}.")
    for remark in remarks(preview):
        say(remark)


def _fingerprint(preview: BulkPreview) -> str:
    return blake2b("\n".join(sorted(preview.run_ids)).encode(), digest_size=6).hexdigest()


def _command_for(wanted: RunSearch, newest_start: datetime, fingerprint: str, url: str | None, reason: str) -> str:
    """Its times are fixed, so that neither the clock nor a new run changes the set."""
    from rollback_ledger.reaching.locations import locate

    # `until` leaves its own time out, and the start was rounded to a microsecond.
    until = newest_start + timedelta(microseconds=2)
    options = [
        ("url", url and locate(url).url),
        *(("label", f"{name}={value}") for name, value in wanted.labels),
        ("search", wanted.text),
        ("since", None if wanted.since is None else utc(wanted.since).isoformat()),
        ("until", until.isoformat()),
        ("status", wanted.status),
        ("app", wanted.app),
        ("reason", reason or "WHY"),
        ("previewed", fingerprint),
    ]
    words = [word for name, value in options if value is not None for word in (f"--{name}", value)]
    return shlex.join(["rollback-ledger", "rollback", *words, "--yes"])


def _conclude(client: "Client", bulk: BulkRollback, patience: float | None, as_json: bool) -> None:
    if not bulk.status.settled:
        apps = ", ".join(bulk.apps)
        hint = f"The undoing needs a worker for {apps}: rollback-ledger worker MODULE:CATALOG{client.processor_hint}"
        typer.echo(printable(hint), err=True)
    if patience is not None:
        bulk = _follow(client, bulk, patience, lambda latest: latest.status.settled)
    if as_json:
        print_json(bulk)
    else:
        for line in _lines_of(bulk):
            say(line)
    if patience is not None:
        raise typer.Exit(_EXITS.get(bulk.status, Exit.OK))


def _lines_of(bulk: BulkRollback) -> Iterator[str]:
    yield headline(bulk)
    yield tally(bulk)
    yield f"{bulk.by} asked for it at {local_time(bulk.requested_at)}" + (f": {bulk.reason}" if bulk.reason else ".")
    if bulk.filter:
        yield f"Filter: {bulk.filter}"
    if bulk.needs_human:
        yield f"Its cases: rollback-ledger cases list --search {shlex.quote(bulk.id)}"
    if not bulk.status.settled:
        yield f"To follow it: rollback-ledger bulk {shlex.quote(bulk.id)} --wait"


def _follow(
    client: "Client", bulk: BulkRollback, seconds: float, is_far_enough: Callable[[BulkRollback], bool]
) -> BulkRollback:
    """A terminal gets a bar, and a log file a line now and then."""
    give_up_at, next_line_at, told = time.monotonic() + seconds, 0.0, ""
    is_terminal, columns = sys.stderr.isatty(), (BarColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not is_terminal) as bar:
        task = bar.add_task("", total=bulk.runs)
        while not is_far_enough(bulk) and (now := time.monotonic()) < give_up_at:
            bar.update(task, description=tally(bulk), completed=bulk.runs - bulk.waiting - bulk.rolling_back)
            if not is_terminal and now >= next_line_at and tally(bulk) != told:
                typer.echo(told := tally(bulk), err=True)
                next_line_at = now + _SECONDS_BETWEEN_LINES
            bulk = client.ask(BulkOf(bulk.id))
            if not is_far_enough(bulk):
                time.sleep(max(_POLL_SECONDS, 10 * (time.monotonic() - now)))
    return bulk
