"""Clients that stall, or send too much, over plain sockets and over TLS."""

import asyncio
import json
import logging
import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import httpx
import pytest
from fastapi import Request

from rollback_ledger.server import app as server_app
from rollback_ledger.server import connections
from rollback_ledger.server.tls import load_tls
from tests.support.certificates import issue
from tests.support.http import cloud_event, ok, secret_of
from tests.support.waiting import PATIENCE, until

TOKEN = f"Authorization: Bearer {secret_of('agent')}\r\n"
SECONDS = 1.0


def post(path, length, headers=TOKEN):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {length}\r\n\r\n".encode()


HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
STALLS = {
    b"": [],
    b"\r\n": [],
    b"POST /api/v1/ev": [408],
    post("/api/v1/events", 10)[:-4]: [408],
    post("/api/v1/events", 10) + b"{": [408],
    post("/api/v1/events", 10, headers="") + b"{": [401],
    HEALTH: [200],
    HEALTH + b"GET /hea": [200, 408],
}


class Wire:
    """Raw connections to one server."""

    def __init__(self, stack, server):
        self.server, self._stack = server, stack

    def connect(self, sent=b"", secure=True):
        address = httpx.URL(self.server.address)
        connection = socket.create_connection((address.host, address.port), PATIENCE)
        if secure and address.scheme == "https":
            connection = ssl.create_default_context(cafile="ca.pem").wrap_socket(
                connection, server_hostname=address.host
            )
        self._stack.enter_context(connection).sendall(sent)
        return connection


def statuses_until_closed(connection):
    received = b""
    with suppress(ConnectionError, ssl.SSLError):
        while chunk := connection.recv(65536):
            received += chunk
    return [int(answer[:3]) for answer in received.split(b"HTTP/1.1 ")[1:] if answer[:3].isdigit()]


@pytest.fixture
def polls(monkeypatch):
    """Adds a long poll to the app, and lists how each one ended."""
    create_app, seen = server_app.create_app, []

    async def poll(request: Request):
        await request.body()
        seen.append("began")
        stopping = asyncio.wrap_future(request.app.state.services.stopping)
        leaving = asyncio.ensure_future(request.receive())
        timeout = float(request.query_params.get("seconds", PATIENCE))
        await asyncio.wait([stopping, leaving], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        seen.append("stopping" if stopping.done() else leaving.result()["type"] if leaving.done() else "time")
        stopping.cancel()
        leaving.cancel()

    def with_poll(*arguments):
        app = create_app(*arguments)
        app.post("/api/v1/poll")(poll)
        return app

    monkeypatch.setattr(server_app, "create_app", with_poll)
    return seen


@pytest.fixture(params=["http", "https"])
def wire(request, sqlite_url, serve, tmp_path, polls, caplog):
    tls = load_tls(issue(tmp_path).server) if request.param == "https" else None
    with ExitStack() as stack:
        yield Wire(stack, serve(sqlite_url, tls=tls))
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.WARNING] == []


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", SECONDS)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 1.5 * SECONDS)


def test_a_stalled_connection_is_closed_and_a_long_poll_is_not(wire, impatient, polls):
    poll = wire.connect(post(f"/api/v1/poll?seconds={2 * SECONDS}", 0, f"{TOKEN}Connection: close\r\n"))
    stalled = {sent: wire.connect(sent) for sent in STALLS}
    unshaken = [wire.connect(sent, secure=False) for sent in (b"", b"\x16\x03\x01")]
    assert {sent: statuses_until_closed(connection) for sent, connection in stalled.items()} == STALLS
    assert all(statuses_until_closed(connection) in ([], [400]) for connection in unshaken)
    assert (statuses_until_closed(poll), polls) == ([200], ["began", "time"])


def test_a_request_that_trickles_in_is_cut_off(sqlite_url, serve, impatient):
    with ExitStack() as stack:
        connection = Wire(stack, serve(sqlite_url)).connect(b"GET /healthz HTTP/1.1\r\nX: ")
        connection.settimeout(SECONDS / 10)

        def is_ended():
            try:
                connection.sendall(b"x")
                return connection.recv(12) in (b"HTTP/1.1 408", b"")
            except OSError as error:
                return not isinstance(error, TimeoutError)

        assert until(is_ended)


def test_a_shutdown_answers_long_polls_and_drops_the_stalled_without_a_word(wire, polls):
    stalled = [*map(wire.connect, STALLS), wire.connect(secure=False)]
    poll = wire.connect(post("/api/v1/poll", 0) + post("/api/v1/events", 10) + b"{")
    until(lambda: polls)
    stopping = threading.Thread(target=wire.server.stop)
    stopping.start()
    assert (statuses_until_closed(poll), polls) == ([200], ["began", "stopping"])
    poll.close()
    stopping.join()
    assert all(408 not in statuses_until_closed(connection) for connection in stalled)


def test_a_long_poll_hears_that_its_client_has_left(wire, polls):
    connection = wire.connect(post("/api/v1/poll", 2) + b"{}")
    until(lambda: polls)
    connection.close()
    assert until(lambda: polls[1:]) == ["http.disconnect"]


def test_a_request_is_refused_before_its_body_is_sent(wire):
    for head, status in [
        (post("/api/v1/events", 10, ""), 401),
        (post("/api/v1/events", 10, "Authorization: Bearer wrong\r\nExpect: 100-continue\r\n"), 401),
        (post("/case", 10, ""), 401),
        (post("/api/v1/events", 256 * 1024 + 1), 413),
        (post("/api/v1/exchange", 1024 * 1024 + 1), 413),
        (post("/api/v1/exchange", 1024 * 1024, f"{TOKEN}Expect: 100-continue\r\n"), 100),
        (post("/sign-in", 100_000, ""), 413),
        (b"GET / HTTP/1.1\r\nX: ".ljust(64 * 1024 + 1, b"x"), 431),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
    ]:
        assert wire.connect(head).recv(12) == b"HTTP/1.1 %d" % status, head[:80]


def test_an_offer_of_http_2_is_passed_over(wire):
    body = json.dumps(cloud_event("run.started", "r", owner="o", app="a")).encode()
    offer = f"{TOKEN}Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
    last = b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n"
    assert statuses_until_closed(wire.connect(post("/api/v1/events", len(body), offer) + body + last)) == [200, 200]
    assert ok(wire.server.viewer.get("/runs/r"))["app"] == "a"
