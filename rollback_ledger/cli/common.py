"""Options, output and exit codes that the commands share."""

import json
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rollback_ledger.cli.encodings import as_printed
from rollback_schemas.reports import printable

if TYPE_CHECKING:
    from rollback_ledger.reaching.client import Client
    from rollback_processors.transports.local import LocalLog

Url = Annotated[
    str | None,
    typer.Option(
        help="sqlite:///FILE, https://SERVER or kafka://HOST:PORT. Default: ROLLBACK_LEDGER_URL, then the local ledger."
    ),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MetricsPort = Annotated[int | None, typer.Option(min=1, max=65_535, help="Serve Prometheus metrics on this port.")]
MetricsHost = Annotated[str, typer.Option(help="The address for --metrics-port. Metrics need no token.")]

_UNWRAPPED = 10_000


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    BAD_INPUT = 2
    NEEDS_HUMAN = 3
    UNFINISHED = 4


@contextmanager
def connect(url: str | None, *, decides: bool = False, create: bool = False) -> Iterator["Client"]:
    from rollback_ledger.hooks.project import wake_the_helper
    from rollback_ledger.reaching.client import Client
    from rollback_ledger.reaching.locations import locate

    location = locate(url)
    with closing(location.open(decides=decides, create=create)) as log:
        if decides:
            wake_the_helper(location.url)
        yield Client(log)


def connect_directly(url: str | None, *, decides: bool = False, create: bool = False) -> "closing[LocalLog]":
    """For the commands that work on the whole log, which no server hands out."""
    from rollback_ledger.reaching.locations import locate

    return closing(locate(url).open_directly(decides=decides, create=create))


def say(text: str = "") -> None:
    """Print one line that may hold untrusted text."""
    print(printable(text), flush=True)


def complain(text: str) -> None:
    print(f"Error: {printable(text)}", file=sys.stderr)


def agrees(question: str) -> bool:
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:
        typer.echo(err=True)
        return False


def print_json(value: object) -> None:
    """In ASCII. A path's bytes that are not UTF-8 are escaped as Python's `os.fsencode` reads them."""
    print(json.dumps(value, indent=2, default=to_jsonable_python))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are plain text, never markup. Piped output is not wrapped, so that ids stay whole."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(as_printed(printable(_cell(cell)))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _UNWRAPPED).print(table)


def local_time(moment: datetime, timespec: str = "seconds") -> str:
    local = moment.astimezone()
    return f"{local:%Y-%m-%d} {local.time().isoformat(timespec)} {local:%Z}"


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return local_time(value)
    return "" if value is None else str(value)


def stop_signal() -> threading.Event:
    """Set by Ctrl-C or SIGTERM."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop
