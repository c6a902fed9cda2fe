"""Finds out why a broker cannot be used.

kafka-python reports a timeout whatever went wrong. It even misses a refused login, when the broker's answer arrives
together with the end of the connection, and then tries the password again and again. aiokafka tells the cause.
"""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiokafka import errors
from aiokafka.conn import create_conn

from rollback_producers.kafka.settings import PREFIX

_SECONDS = 3.0


def try_connecting(host: str, port: int, security: dict[str, Any]) -> Exception | None:
    async def connect() -> None:
        async with asyncio.timeout(_SECONDS):
            (await create_conn(host.strip("[]"), port, client_id="rollback-ledger", **security)).close()

    with ThreadPoolExecutor(1) as thread:  # The caller's may be running an event loop.
        error = thread.submit(asyncio.run, connect()).exception()
    return error if isinstance(error, Exception) else None


def is_refused_login(error: Exception | None) -> bool:
    return isinstance(error, errors.SaslAuthenticationFailed | errors.UnsupportedSaslMechanismError)


def describe(error: Exception | None, protocol: str) -> str:
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed: {error}. Check {PREFIX}SSL_CA_FILE, and that this port speaks TLS."
    if isinstance(error, ConnectionRefusedError):
        return "Connection refused. Check the address, and that the broker is running."
    if isinstance(error, OSError | UnicodeError) and not isinstance(error, ConnectionError | TimeoutError):
        return f"{error}. Check the address."
    return (
        f"it does not answer as a {protocol} listener. "
        f"Check the address, any firewall, and {PREFIX}SECURITY_PROTOCOL with the settings that go with it."
    )
