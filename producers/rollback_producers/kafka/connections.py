"""kafka-python's connections, watched for brokers that come and go. It uses that library's private API."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from rollback_producers.kafka.outages import note_reached, note_unreachable

Describe = Callable[[BaseException | None, bool], str]
"""Gets why a connection failed and whether the broker had accepted it, and returns a sentence."""


def watched_network(describe: Describe, **configuration: Any) -> KafkaNetClient:
    selector = NetworkSelector(**configuration)
    return KafkaNetClient(selector, _Connections(selector, describe, **configuration))


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    def __init__(self, selector: NetworkSelector, describe: Describe, /, **configuration: Any) -> None:
        super().__init__(selector, **configuration)
        self._describe = describe

    async def _connect(self, node: Any, conn: Any, reset_backoff_on_connect: bool = True, **options: Any) -> None:
        broker, tried_at = f"{node.host}:{node.port}", monotonic()
        # It would take a failed login for a success, and try again without a pause.
        await super()._connect(node, conn, reset_backoff_on_connect=False, **options)
        if self.closed or self.cluster.is_bootstrap(node.node_id):
            return  # A client that cannot start raises.
        if conn.connected:
            self.reset_backoff(node.node_id)
            note_reached(broker)
            return
        if not self.connection_delay(node.node_id):
            self.update_backoff(node.node_id)
        note_unreachable(broker, self._describe(conn.init_future.exception, conn.parser is not None), tried_at)
