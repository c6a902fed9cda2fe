"""Finds out why a broker cannot be used.

kafka-python reports a timeout whatever went wrong. It even misses a refused login, when the broker's answer arrives
together with the end of the connection, and then tries the password again and again. aiokafka tells the cause.
"""

import asyncio
import ssl
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.protocol.metadata import MetadataRequest

from rollback_producers.certificates import explain_tls_failure
from rollback_producers.kafka.client_logs import CLIENT_ID
from rollback_producers.kafka.settings import PREFIX

_SECONDS = 3.0


def try_connecting(brokers: Iterable[tuple[str, int]], security: dict[str, Any]) -> Exception | None:
    """`None` if a broker lets us in, a refusal if one gives that first, and otherwise the first error."""
    outcome: Future[Exception | None] = Future()

    async def connect(host: str, port: int) -> Exception | None:
        try:
            connection = _Connection(host.strip("[]"), port, client_id=CLIENT_ID, **security)
            async with asyncio.timeout(_SECONDS):
                await connection.connect()
                try:
                    await connection.send(MetadataRequest([]))  # A listener that wants a login hangs up only now.
                finally:
                    connection.close()
        except Exception as error:
            # A refused client certificate shows only in the first read, whose error aiokafka wraps.
            return error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else error
        return None

    async def connect_to_all() -> None:
        failures = []
        for attempt in asyncio.as_completed([connect(*broker) for broker in brokers]):
            error = await attempt
            if error is None or is_refused_login(error) or is_refused_handshake(error):
                outcome.set_result(error)
                return
            failures.append(error)
        outcome.set_result(failures[0])

    # The caller's thread may be running an event loop.
    threading.Thread(target=asyncio.run, args=(connect_to_all(),), name="rollback-ledger-check", daemon=True).start()
    return outcome.result()


def is_refused_login(error: Exception | None) -> bool:
    return isinstance(error, errors.SaslAuthenticationFailed | errors.UnsupportedSaslMechanismError)


def is_refused_handshake(error: Exception | None) -> bool:
    """Not one that was cut short, as by a broker that dies."""
    return isinstance(error, ssl.SSLError) and error.errno == ssl.SSL_ERROR_SSL


def describe(error: Exception | None, protocol: str) -> str:
    if error is None:
        return "it did not answer in time, though it does now."
    if isinstance(error, ssl.SSLError):
        return explain_tls_failure(error, f"{PREFIX}SSL_CA_FILE")
    if isinstance(error, ConnectionRefusedError):
        return "Connection refused. Check the address, and that the broker is running."
    if isinstance(error, OSError | UnicodeError) and not isinstance(error, ConnectionError | TimeoutError):
        return f"{error}. Check the address."
    return (
        f"it does not answer as a {protocol} listener. "
        f"Check the address, any firewall, and {PREFIX}SECURITY_PROTOCOL with the settings that go with it."
    )


class _TokenLogin(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        # A broker refuses a token with an answer that has no error code, which aiokafka takes for a yes.
        if payload:
            raise errors.SaslAuthenticationFailed(payload.decode(errors="replace"))
        return await super().step(payload)


class _Connection(AIOKafkaConnection):  # type: ignore[misc]
    def authenticator_oauth(self) -> _TokenLogin:
        return _TokenLogin(sasl_oauth_token_provider=self._sasl_oauth_token_provider)
