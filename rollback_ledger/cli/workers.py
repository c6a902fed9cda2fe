"""`worker` and `poller`."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Annotated

import typer

from rollback_ledger.cli.common import Url, connect, say, stop_signal
from rollback_schemas.vocabulary import CommandKind

commands = typer.Typer()

Target = Annotated[str, typer.Argument(metavar="MODULE:CATALOG", help="Where the app's Catalog is.")]
Lease = Annotated[float, typer.Option(help="Seconds after this process dies until its commands go to another.")]

_SECONDS_TO_FINISH = 8.0


@commands.command()
def worker(
    target: Target,
    url: Url = None,
    lease: Lease = 10,
    probes: Annotated[bool, typer.Option(help="Answer probe commands too, as a poller does.")] = True,
) -> None:
    """Undo an app's failed steps until stopped. On SQLite this also runs the processor."""
    _serve(target, url, lease, "Worker", tuple(CommandKind) if probes else (CommandKind.UNDO,))


@commands.command()
def poller(target: Target, url: Url = None, lease: Lease = 10) -> None:
    """Answer an app's probe commands until stopped. It only reads the outside systems."""
    _serve(target, url, lease, "Poller", (CommandKind.PROBE,))


def _serve(target: str, url: str | None, lease: float, role: str, kinds: Iterable[str]) -> None:
    from rollback_ledger.cli.loading import load_catalog
    from rollback_ledger.locations import locate
    from rollback_processors.workers import Worker
    from rollback_producers.clock import to_seconds
    from rollback_producers.threads import HandlerThreads

    lease = to_seconds(lease, "--lease")
    catalog = load_catalog(target)
    with ExitStack() as stack:
        client = stack.enter_context(connect(url, decides=True, create=True))
        threads = HandlerThreads()
        stack.callback(threads.close)
        taker = Worker(catalog, client.backend, client.author, locate(url).site, threads, kinds=kinds, lease=lease)
        stop = stop_signal()
        taker.open()
        stack.callback(taker.close, _SECONDS_TO_FINISH)
        say(f"{role} for {catalog.name} is ready on {client.backend.url}. Stop it with Ctrl-C.")
        stop.wait()
