"""`processor`, `topics create` and `doctor`."""

import logging
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from rollback_ledger.cli.common import Exit, Json, MetricsHost, MetricsPort, Url, print_json, print_table, say
from rollback_ledger.cli.log_levels import Level, LogLevel, log_from
from rollback_ledger.reaching.platforms import warn_if_unsupported
from rollback_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from rollback_producers.kafka.cluster import Cluster

commands = typer.Typer()
topics = typer.Typer(help="Manage the Kafka topics.", no_args_is_help=True)
commands.add_typer(topics, name="topics")


@commands.command()
def processor(
    url: Url = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    verbose: Annotated[bool, typer.Option("--verbose", help="Log what Faust and the Kafka clients do.")] = False,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Decide the rollbacks of a Kafka ledger until stopped. Several processors share its partitions."""
    cluster = _cluster(url, "On SQLite the processor runs inside each Ledger and worker.")
    from rollback_processors.kafka.processor import run_processor

    warn_if_unsupported()
    log_from(log_level)
    # During an outage these log every retry. The processor says it once.
    for library in ("faust", "mode", "aiokafka", "kafka"):
        logging.getLogger(library).setLevel(logging.INFO if verbose else logging.CRITICAL)
    with ExitStack() as stack:
        metrics = None
        if metrics_port is not None:
            from rollback_processors.metrics import Metrics

            metrics = Metrics()
            stack.callback(metrics.close)
            metrics.serve(metrics_port, metrics_host)
        run_processor(cluster, lambda: say(f"Processor is ready on {cluster.url}. Stop it with Ctrl-C."), metrics)


@topics.command()
def create(
    url: Url = None,
    partitions: Annotated[
        int, typer.Option(min=1, max=1_000, help="The most processors that can share the work. It can never change.")
    ] = 6,
    replication: Annotated[
        int | None, typer.Option(min=1, max=100, help="Default: 3, or the number of brokers if that is less.")
    ] = None,
) -> None:
    """Create the topics that are missing. Those that exist are left as they are."""
    cluster = _cluster(url, "A SQLite ledger has no topics.")
    from rollback_processors.kafka.topics import create_topics

    created = create_topics(cluster, partitions, replication)
    for name in cluster.topics.all:
        say(f"{'Created' if name in created else 'Kept'} {name}")


@commands.command()
def doctor(
    url: Url = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 on warnings too, except on SQLite's version.")
    ] = False,
    json: Json = False,
) -> None:
    """Check a ledger's file, Kafka cluster or server, and SQLite's version. Exits with 1 if it finds an error."""
    from rollback_ledger.reaching.locations import locate
    from rollback_processors.storage.integrity import examine_file, examine_sqlite_version

    warn_if_unsupported()
    location = locate(url)
    at_risk = None
    if location.server is not None:
        from rollback_processors.transports.http.doctor import examine_server

        of_the_log = [examine_server(location.server)]
    elif location.cluster is None:
        assert location.path is not None
        of_the_log, at_risk = [examine_file(location.path)], "the ledger"
    else:
        from rollback_processors.kafka.doctor import examine

        of_the_log = list(examine(location.cluster))
        at_risk = f"the local copies in {location.cluster.settings.state_dir}, though not the topic"
    findings = of_the_log if at_risk is None else [*of_the_log, examine_sqlite_version(at_risk)]
    if json:
        print_json([finding._asdict() for finding in findings])
    else:
        print_table(("Level", "Check", "Detail"), findings)
    # A version number cannot show a packager's patch, so it fails no check.
    if any(finding.level == "error" or (strict and finding.level == "warning") for finding in of_the_log):
        raise typer.Exit(Exit.ERROR)


def _cluster(url: str | None, on_sqlite: str) -> "Cluster":
    from rollback_ledger.reaching.locations import locate

    cluster = locate(url).cluster
    if cluster is None:
        raise InvalidInput(f"This command needs a kafka:// URL, in --url or ROLLBACK_LEDGER_URL. {on_sqlite}")
    return cluster
