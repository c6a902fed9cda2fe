"""A ledger's place on Kafka: its brokers, its topics, and clients that are configured for them."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka import errors as kafka_errors
from kafka.net.compat import KafkaNetClient

from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.settings import PREFIX, KafkaSettings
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
_WIRE_LOGGERS = ("kafka.net.connection", "kafka.protocol.parser", "aiokafka.conn")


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
        self._login_tried = False
        self.settings = settings
        self.topics = Topics(prefix)
        self.servers = [f"{host}:{port}" for host, port in self._brokers]
        is_implied = prefix == settings.topic_prefix == Topics().prefix
        self.url = f"kafka://{','.join(self.servers)}" + ("" if is_implied else f"/{prefix}")

    def security(self) -> dict[str, Any]:
        """Options that kafka-python and aiokafka both take."""
        settings = self.settings
        options: dict[str, Any] = {"security_protocol": settings.security_protocol}
        if settings.uses_tls:
            options["ssl_context"] = settings.tls_context()
        if settings.sasl_password is not None:
            options["sasl_mechanism"] = settings.sasl_mechanism
            options["sasl_plain_username"] = settings.sasl_username
            options["sasl_plain_password"] = _Password(settings.sasl_password.get_secret_value())
            for name in _WIRE_LOGGERS:
                logging.getLogger(name).addFilter(_is_not_a_wire_dump)
        return options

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

    def consumer(self, group: str | None = None, **options: Any) -> KafkaConsumer:
        """It commits only when told to. `options` go to kafka-python."""
        session_ms = _ms(self.settings.session_timeout)
        defaults = {
            "group_id": group,
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
            "session_timeout_ms": session_ms,
            "heartbeat_interval_ms": min(1_000, session_ms // 6),
            "fetch_max_wait_ms": 400,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        return self._connect(_Consumer, **defaults | options)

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
        if isinstance(error, kafka_errors.SaslAuthenticationFailedError | kafka_errors.UnsupportedSaslMechanismError):
            return LedgerUnavailable(
                f"Kafka at {self.url} refused the {self.settings.sasl_mechanism} login of "
                f"{self.settings.sasl_username!r}. Check {PREFIX}SASL_USERNAME, _PASSWORD and _MECHANISM."
            )
        if "AuthorizationFailed" in type(error).__name__:  # Either client's.
            return LedgerUnavailable(
                f"Kafka at {self.url} denied access ({error}). Grant this user the topics and consumer groups "
                f"whose names begin with {self.topics.prefix}."
            )
        if is_passing(error):
            return self.silence(f" ({type(error).__name__})")
        return LedgerUnavailable(f"Kafka at {self.url} failed: {error!r}. {self._see_doctor()}")

    def silence(self, detail: str = "") -> LedgerUnavailable:
        timeout = self.settings.timeout
        return LedgerUnavailable(
            f"Kafka at {self.url} did not answer within {timeout:g} s{detail}. {self._see_doctor()}"
        )

    def _see_doctor(self) -> str:
        return f"Check the brokers with `rollback-ledger doctor --url {self.url}`."

    def _connect(self, kind: Callable[..., Any], **options: Any) -> Any:
        self._try_login_once()
        networks: list[KafkaNetClient] = []

        def network(**configuration: Any) -> KafkaNetClient:
            networks.append(KafkaNetClient(**configuration))
            return networks[-1]

        try:
            return kind(
                bootstrap_servers=self.servers,
                client_id="rollback-ledger",
                bootstrap_timeout_ms=_ms(min(self.settings.timeout, _LONGEST_REQUEST_SECONDS)),
                request_timeout_ms=_ms(min(self.settings.timeout / 2, _LONGEST_REQUEST_SECONDS)),
                reconnect_backoff_max_ms=500,
                kafka_client=network,
                **self.security() | options,
            )
        except kafka_errors.KafkaError as error:
            # A client that fails to start leaves its thread and sockets behind.
            for abandoned in networks:
                with suppress(kafka_errors.KafkaError):
                    abandoned.close()
            if not is_passing(error):
                raise self.explain(error) from None
            raise LedgerUnavailable(f"Cannot reach Kafka at {self.url}: {self._diagnose()}") from None

    def _diagnose(self) -> str:
        from rollback_producers.kafka import diagnosis

        error = diagnosis.try_connecting(*self._brokers[0], self.security())
        return diagnosis.describe(error, self.settings.security_protocol)

    def _try_login_once(self) -> None:
        if self.settings.uses_sasl and not self._login_tried:
            from rollback_producers.kafka import diagnosis

            if diagnosis.is_refused_login(diagnosis.try_connecting(*self._brokers[0], self.security())):
                raise self.explain(kafka_errors.SaslAuthenticationFailedError())
            self._login_tried = True


def is_passing(error: BaseException) -> bool:
    """Whether trying again may help."""
    return isinstance(error, kafka_errors.RetriableError | kafka_errors.KafkaTimeoutError)


class _Consumer(KafkaConsumer):  # type: ignore[misc]
    def poll(self, *arguments: Any, **options: Any) -> Any:
        # A join that new metadata set off, and that outlasted its poll, would be forgotten: no partitions, for good.
        if self._coordinator.rejoining:
            self._coordinator.request_rejoin()
        return super().poll(*arguments, **options)


class _Password(str):
    """kafka-python logs its whole configuration."""

    def __repr__(self) -> str:
        return "'********'"


def _is_not_a_wire_dump(record: logging.LogRecord) -> bool:
    """At DEBUG the clients log each request's bytes, the login's among them."""
    return record.levelno > logging.DEBUG


def _parse_broker(text: str) -> tuple[str, int]:
    match = _BROKER.fullmatch(text)
    if match is None or not 0 < (port := int(match["port"] or _DEFAULT_PORT)) < 2**16:
        raise InvalidInput(f"{text!r} is not a broker's host and port. {_FORM}")
    return match["host"], port


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
