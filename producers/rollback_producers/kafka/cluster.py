"""A ledger's place on Kafka: its brokers, its topics, and clients that are configured for them."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaProducer
from kafka import errors as kafka_errors
from kafka.net.compat import KafkaNetClient

from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.client_logs import CLIENT_ID, quieten_our_clients
from rollback_producers.kafka.connections import watched_network
from rollback_producers.kafka.consumer import FETCH_WAIT_MS, Consumer
from rollback_producers.kafka.login import Login
from rollback_producers.kafka.outages import BrokersAway
from rollback_producers.kafka.settings import PREFIX, KafkaSettings
from rollback_producers.kafka.tokens import TokenUnavailable
from rollback_schemas.errors import InvalidInput
from rollback_schemas.topics import Topics

T = TypeVar("T")

MAX_RECORD_BYTES = 4 * 2**20
"""A command or case combines several events."""

_DEFAULT_PORT = 9092
_BROKER = re.compile(r"(?P<host>[\w.-]{1,253}|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?", re.ASCII | re.IGNORECASE)
_TOPIC_PREFIX = re.compile(r"[\w.-]{1,200}", re.ASCII)
_FORM = "Use kafka://HOST:PORT, or kafka://HOST:PORT,HOST:PORT/PREFIX for several brokers and a topic prefix."
_LONGEST_REQUEST_SECONDS = 10.0
_SECONDS_BETWEEN_TRIES = 0.1


class Cluster:
    def __init__(self, address: str, settings: KafkaSettings) -> None:
        """`address` is what follows `kafka://`. Nothing is contacted yet."""
        if any(mark in address for mark in "@?;="):
            raise InvalidInput(
                f"A Kafka URL takes no credentials or options, since URLs get printed. Set {PREFIX}SASL_USERNAME, "
                f"{PREFIX}SASL_PASSWORD and the like instead. {_FORM}"
            )
        brokers, _, path = address.partition("/")
        prefix = path.removesuffix("/") or settings.topic_prefix
        if not _TOPIC_PREFIX.fullmatch(prefix):
            raise InvalidInput(f"The topic prefix {prefix!r} must be 1 to 200 letters, digits, '.', '_' or '-'.")
        self._brokers = [_parse_broker(broker.strip()) for broker in brokers.split(",")]
        self._was_let_in = False
        self.settings = settings
        self.login = Login(settings)
        self.topics = Topics(prefix)
        self.servers = [f"{host}:{port}" for host, port in self._brokers]
        is_implied = prefix == settings.topic_prefix == Topics().prefix
        self.url = f"kafka://{','.join(self.servers)}" + ("" if is_implied else f"/{prefix}")

    def admin(self) -> KafkaAdminClient:
        return self._connect(KafkaAdminClient)

    def producer(self, linger_seconds: float = 0) -> KafkaProducer:
        return self._connect(
            KafkaProducer,
            acks="all",
            enable_idempotence=True,
            delivery_timeout_ms=_ms(self.settings.timeout),
            max_block_ms=_ms(self.settings.timeout),
            max_request_size=MAX_RECORD_BYTES,
            batch_size=256 * 1024,
            linger_ms=_ms(linger_seconds),
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )

    def consumer(self, group: str | None = None, **options: Any) -> Consumer:
        """It commits only when told to. `options` go to kafka-python."""
        session_ms = _ms(self.settings.session_timeout)
        defaults = {
            "group_id": group,
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
            "session_timeout_ms": session_ms,
            "heartbeat_interval_ms": min(1_000, session_ms // 6),
            "fetch_max_wait_ms": FETCH_WAIT_MS,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        return self._connect(Consumer, **defaults | options)

    def ask(self, question: Callable[[], T]) -> T:
        """Make a request, and again while the brokers are away, for up to the timeout."""
        give_up_at = time.monotonic() + self.settings.timeout
        while True:
            try:
                return question()
            except kafka_errors.KafkaError as error:
                if not is_passing(error) or time.monotonic() >= give_up_at:
                    raise self.explain(error) from error
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def explain(self, error: BaseException) -> LedgerUnavailable:
        """Turn a client's error into one that names the cause and the remedy."""
        if isinstance(error, LedgerUnavailable):
            return error
        kind = type(error).__name__.removesuffix("Error")  # Either client's.
        if kind in ("SaslAuthenticationFailed", "UnsupportedSaslMechanism", "IllegalSaslState"):
            return LedgerUnavailable(f"Kafka at {self.url} refused {self.login.refusal(error)}")
        if kind.endswith("AuthorizationFailed"):
            return LedgerUnavailable(
                f"Kafka at {self.url} denied access ({error}). Grant this user the ACLs of its role, which "
                f"docs/kafka.md lists, on the topics and groups that begin with {self.topics.prefix}."
            )
        if kind == "InvalidSessionTimeout":
            return LedgerUnavailable(
                f"Kafka at {self.url} refused a session timeout of {self.settings.session_timeout:g} s. Set "
                f"{PREFIX}SESSION_TIMEOUT, in seconds, between the brokers' group.min.session.timeout.ms and "
                "group.max.session.timeout.ms, which are 6 s and 1800 s by default."
            )
        if is_passing(error):
            return self.silence(f" ({type(error).__name__})")
        return LedgerUnavailable(f"Kafka at {self.url} failed: {error!r}. {self._see_doctor()}")

    def silence(self, detail: str = "") -> BrokersAway:
        timeout = self.settings.timeout
        return BrokersAway(f"Kafka at {self.url} did not answer within {timeout:g} s{detail}. {self._see_doctor()}")

    def _see_doctor(self) -> str:
        return f"Check the brokers with `rollback-ledger doctor --url {self.url}`."

    def _connect(self, kind: Callable[..., T], **options: Any) -> T:
        quieten_our_clients()
        if (self.settings.uses_sasl or self.settings.uses_tls) and not self._was_let_in:
            self._try_connecting()
        networks: list[KafkaNetClient] = []

        def network(**configuration: Any) -> KafkaNetClient:
            networks.append(watched_network(self._describe_lost, **configuration))
            return networks[-1]

        try:
            return kind(
                bootstrap_servers=self.servers,
                client_id=CLIENT_ID,
                bootstrap_timeout_ms=_ms(min(self.settings.timeout, _LONGEST_REQUEST_SECONDS)),
                request_timeout_ms=_ms(min(self.settings.timeout / 2, _LONGEST_REQUEST_SECONDS)),
                reconnect_backoff_max_ms=500,
                kafka_client=network,
                **self.login.options() | options,
            )
        except kafka_errors.KafkaError as error:
            # A client that fails to start leaves its thread and sockets behind.
            for abandoned in networks:
                with suppress(kafka_errors.KafkaError):
                    abandoned.close()
            if not is_passing(error):
                raise self.explain(error) from None
            raise BrokersAway(self._cannot_reach(self._try_connecting())) from None

    def _try_connecting(self) -> Exception | None:
        """Raises what waiting would not mend, and returns any other error."""
        from rollback_producers.kafka import diagnosis

        if self.login.tokens is not None:
            self.login.tokens.current()
        error = diagnosis.try_connecting(self._brokers, self.login.options(for_aiokafka=True))
        if error is not None and diagnosis.is_refused_login(error):
            raise self.explain(error)
        if diagnosis.is_refused_handshake(error):
            raise LedgerUnavailable(self._cannot_reach(error))
        self._was_let_in = error is None
        return error

    def _cannot_reach(self, error: Exception | None) -> str:
        from rollback_producers.kafka import diagnosis

        return f"Cannot reach Kafka at {self.url}: {diagnosis.describe(error, self.settings.security_protocol)}"

    def _describe_lost(self, error: BaseException | None, was_accepted: bool) -> str:
        """Of a connection that a client failed to make after it had started."""
        if error is not None and isinstance(error.__cause__, TokenUnavailable):
            return str(error.__cause__)
        if not (was_accepted and self.settings.uses_sasl):
            return f"{str(error).rstrip('.')}."
        if self.login.tokens is not None:
            self.login.tokens.doubt()
        return f"it broke off, so it has stopped or has refused {self.login.refusal()}"


def is_passing(error: BaseException) -> bool:
    """Whether trying again may help. An unknown broker is a leader that has died, and has no successor yet."""
    return isinstance(error, kafka_errors.RetriableError | kafka_errors.UnknownBrokerIdError | BrokersAway)


def _parse_broker(text: str) -> tuple[str, int]:
    match = _BROKER.fullmatch(text)
    if match is None or not 0 < (port := int(match["port"] or _DEFAULT_PORT)) < 2**16:
        raise InvalidInput(f"{text!r} is not a broker's host and port. {_FORM}")
    return match["host"], port


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
