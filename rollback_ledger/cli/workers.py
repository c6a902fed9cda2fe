"""`worker` and `poller`."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import Annotated

import typer

from rollback_ledger.cli.common import MetricsHost, MetricsPort, Url, say, stop_signal
from rollback_ledger.cli.log_levels import Level, LogLevel, log_from
from rollback_schemas.vocabulary import CommandKind

commands = typer.Typer()

Target = Annotated[str, typer.Argument(metavar="MODULE:CATALOG", help="Where the app's Catalog is, or a policy file.")]
Lease = Annotated[float, typer.Option(help="Seconds after this process dies until its commands go to another.")]

_SECONDS_TO_FINISH = 8.0


@commands.command()
def worker(
    target: Target,
    url: Url = None,
    lease: Lease = 10,
    probes: Annotated[bool, typer.Option(help="Answer probe commands too, as a poller does.")] = True,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    log_level: LogLevel = Level.INFO,
) -> None:
    """Undo an app's failed steps until stopped. On SQLite this also runs the processor."""
    log_from(log_level)
    kinds = tuple(CommandKind) if probes else (CommandKind.UNDO,)
    _serve("Worker", kinds, target, url, lease, metrics_port, metrics_host)


@commands.command()
def poller(
    target: Target,
    url: Url = None,
    lease: Lease = 10,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    log_level: LogLevel = Level.INFO,
) -> None:
    """Answer an app's probe commands until stopped. It only reads the outside systems."""
    log_from(log_level)
    _serve("Poller", (CommandKind.PROBE,), target, url, lease, metrics_port, metrics_host)


def _serve(
    role: str,
    kinds: Iterable[str],
    target: str,
    url: str | None,
    lease: float,
    metrics_port: int | None,
    metrics_host: str,
) -> None:
    from rollback_ledger.cli.loading import load_catalog
    from rollback_ledger.reaching.client import Client
    from rollback_ledger.reaching.locations import locate
    from rollback_ledger.runtime.own_metrics import serve_metrics
    from rollback_processors.kafka.starting import wait_for_brokers
    from rollback_processors.workers import Worker
    from rollback_producers.clock import to_seconds
    from rollback_producers.threads import HandlerThreads

    lease = to_seconds(lease, "--lease")
    catalog = load_catalog(target)
    with ExitStack() as stack:
        location = locate(url)
        needs_a_copy = CommandKind.UNDO in kinds or metrics_port is not None
        opening = partial(location.open_for_working, catalog.name, role.lower(), needs_a_copy=needs_a_copy)
        log = stack.enter_context(closing(wait_for_brokers(opening)))
        log.log_rollbacks(catalog.name, only_own=CommandKind.UNDO not in kinds)
        if metrics_port is not None:
            serve_metrics(log, metrics_port, metrics_host, stack)
        threads = HandlerThreads()
        stack.callback(threads.close)
        taker = Worker(catalog, log, Client(log).author, location.site, threads, kinds=kinds, lease=lease)
        wait_for_brokers(taker.open)
        stop = stop_signal()
        stack.callback(taker.close, _SECONDS_TO_FINISH)
        say(f"{role} for {catalog.name} is ready on {log.url}. Stop it with Ctrl-C.")
        stop.wait()
