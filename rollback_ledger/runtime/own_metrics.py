"""The metrics port of an agent, worker or poller."""

from contextlib import ExitStack

from rollback_producers.ports import Log
from rollback_schemas.errors import InvalidInput


def serve_metrics(log: Log, port: int, host: str, until: ExitStack) -> None:
    from rollback_processors.metrics import Metrics
    from rollback_processors.transports.local import LocalLog

    if not isinstance(log, LocalLog):
        raise InvalidInput(
            f"Metrics are of the whole ledger, and this process keeps no copy of {log.url}. "
            "Leave the metrics port out, and scrape the server's /metrics."
        )
    until.enter_context(Metrics(log)).serve(port, host)
