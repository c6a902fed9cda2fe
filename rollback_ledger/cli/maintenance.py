"""`rebuild`, `prune`, `export` and `import`."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, BinaryIO

import typer

from rollback_ledger.cli.common import Json, Url, connect, connect_directly, print_json, say
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.events import EventUnreadable
from rollback_schemas.reports import printable

if TYPE_CHECKING:
    from rollback_ledger.history.importing import Imported
    from rollback_producers.site import Site

commands = typer.Typer()

_DAY = 86_400


@commands.command()
def rebuild(url: Url = None, as_json: Json = False) -> None:
    """Derive all state again from the events. Nothing is decided, and no handler is called."""
    with connect_directly(url) as log:
        events = log.rebuild()
        holes = log.queries.holes()
    if as_json:
        print_json({"events": events, **_unreadable(holes)})
        return
    say(f"Rebuilt the state from {_counted(events, 'event')}.")
    for run_id, account in holes:
        say(f"Set aside as unreadable, in run {run_id!r}: {account}")


@commands.command()
def prune(
    url: Url = None,
    older_than: Annotated[float, typer.Option(metavar="DAYS", help="Only snapshots taken this long ago.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count them, and delete nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Delete this site's snapshots of finished runs' files and folders. A later rollback cannot bring them back."""
    from rollback_ledger.connectors.files import pruning
    from rollback_ledger.hooks.actions import CATALOG
    from rollback_ledger.reaching.locations import locate

    if not older_than >= 0:
        raise InvalidInput(f"--older-than must be a number of days, 0 or more, not {older_than:g}.")
    site = locate(url).site
    with connect(url) as client:
        pruned, kept = pruning.prune(
            client, site, older_than=older_than * _DAY, dry_run=dry_run, endless_app=CATALOG.name
        )
    if as_json:
        print_json({"site": str(site.directory), "dry_run": dry_run, "pruned": pruned, "kept": kept})
        return
    verb = "Would prune" if dry_run else "Pruned"
    say(f"{verb} {_counted(pruned.snapshots, 'snapshot')} ({_counted(pruned.bytes, 'byte')}) in {site.directory}.")
    if kept.snapshots:
        say(f"Kept {kept.snapshots:,} ({_counted(kept.bytes, 'byte')}): still needed, too new, or another ledger's.")


@commands.command()
def export(
    file: Annotated[str, typer.Argument(help="Where to write. The default, -, is standard output.")] = "-",
    url: Url = None,
    run: Annotated[list[str] | None, typer.Option(help="Only this run and its descendants. May be repeated.")] = None,
    as_json: Json = False,
) -> None:
    """Write the ledger's events as JSON Lines. File snapshots stay at their site."""
    from rollback_ledger.history.exporting import export_lines, parents_left_out
    from rollback_ledger.reaching.client import Client
    from rollback_schemas.questions import StatusOf

    events = 0
    holes: list[tuple[str, str]] = []
    with _output(file) as output, connect_directly(url) as log:
        for run_id in run or ():
            Client(log).ask(StatusOf(run_id))
        for line in export_lines(log.queries, frozenset(run or ()), holes.append):
            output.write(line)
            events += 1
        orphans = parents_left_out(log.queries, run or ())
    for child, parent in orphans.items():
        notice = f"Run {child!r} is a child of {parent!r}, which is left out. To move them, export the parent."
        typer.echo(printable(notice), err=True)
    for run_id, account in holes:
        notice = f"Set aside as unreadable, in run {run_id!r}: {account} It is inside a {EventUnreadable.TYPE} event."
        typer.echo(printable(notice), err=True)
    if file == "-":
        return
    if as_json:
        print_json({"file": file, "events": events, **_unreadable(holes)})
    else:
        say(f"Exported {_counted(events, 'event')} to {file}.")


@commands.command("import")
def import_(
    file: Annotated[str, typer.Argument(help="An export, or - for standard input.")],
    url: Url = None,
    skip_different: Annotated[
        bool, typer.Option("--skip-different", help="Leave out runs that the ledger has with another history.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add exported history to a ledger. No finished undo is repeated, and importing twice changes nothing."""
    from rollback_ledger.history.importing import import_history
    from rollback_ledger.history.staging import stage
    from rollback_ledger.reaching.locations import locate

    site = locate(url).site
    with (
        _input(file) as stream,
        stage(stream, "Standard input" if file == "-" else file) as staged,
        connect_directly(url, create=True) as log,
    ):
        result = import_history(staged, log, skip_different=skip_different)
    if as_json:
        print_json(result)
    else:
        present = f" Already there: {_counted(result.already_present, 'event')}." if result.already_present else ""
        say(f"Imported {_counted(result.events, 'event')} of {_counted(result.runs, 'run')}.{present}")
    for notice in _notices(result, site):
        typer.echo(printable(notice), err=True)


def _unreadable(holes: Sequence[tuple[str, ...]]) -> dict[str, object]:
    return {"unreadable": [{"run_id": run_id, "account": account} for run_id, account in holes]} if holes else {}


def _notices(result: "Imported", site: "Site") -> Iterator[str]:
    from rollback_ledger.history.importing import name_runs

    if not (result.events or result.already_present or result.skipped):
        yield "The file holds no events. Check that the export succeeded."
    if result.skipped:
        yield f"Left out, since the ledger has another history for them: {name_runs(result.skipped)}."
    if result.unfinished:
        yield (
            f"Not finished when exported: {name_runs(result.unfinished)}. This ledger's processor will carry on with "
            "them, and roll back any whose agent is silent. Make sure that the old ledger's workers have stopped."
        )
    here = site.id if (site.directory / "id").exists() else None
    if elsewhere := [other for other in result.sites if other != here]:
        yield (
            f"File steps can be undone only at the site that recorded them ({', '.join(elsewhere)}). Set "
            "ROLLBACK_LEDGER_SITE to the old site folder for this ledger's agents and workers. On SQLite that is "
            "LEDGER.db-site, beside the old ledger."
        )


@contextmanager
def _input(file: str) -> Iterator[BinaryIO]:
    try:
        stream = sys.stdin.buffer if file == "-" else Path(file).open("rb")  # noqa: SIM115 - closed just below.
    except OSError as error:
        raise InvalidInput(f"Cannot read {file}: {error.strerror}. Give a file that `export` wrote.") from None
    with stream:
        yield stream


@contextmanager
def _output(file: str) -> Iterator[IO[bytes]]:
    """A file appears whole or not at all: part of an export would pass for the history of unfinished runs."""
    if file == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(file)
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        path = path.resolve()
        _require_replaceable(path)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
            draft = Path(folder, path.name)
            draft.touch(mode=0o600)  # As private as the ledger, since it holds arguments and results.
            with draft.open("wb") as output:
                yield output
                output.flush()
                os.fsync(output.fileno())
            draft.replace(path)
    except OSError as error:
        raise LedgerError(f"Cannot write {file}: {error.strerror}. Name a file in a writable folder.") from None


def _require_replaceable(path: Path) -> None:
    if path.exists():
        with path.open("rb") as existing:
            if b"\0" in existing.read(16):  # As in a ledger file, and in its write-ahead log.
                raise InvalidInput(f"{path} is not an export, and was left as it is. A ledger goes after --url.")


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
