"""A server on loopback that stands in for whoever gets webhooks and notifications."""

import base64
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

from rollback_ledger.webhooks import Endpoint

SECRET, NEW_SECRET = ("whsec_" + base64.b64encode(letter * 32).decode() for letter in (b"a", b"b"))


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int


class Receiver(ThreadingHTTPServer):
    """`answer(path, payload)` gives each request's status."""

    def __init__(self):
        self.requests, self.answer = [], lambda path, payload: 204
        super().__init__(("127.0.0.1", 0), Handler)

    def endpoint(self, name="desk", **options):
        return Endpoint(**{"name": name, "url": self.address(name), "secret": SECRET, **options})

    def address(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def accepted(self):
        return [json.loads(request.body) for request in self.requests if request.status < 300]

    def taken(self, name="desk"):
        accepted = [request for request in self.requests if (request.path, request.status) == (f"/{name}", 204)]
        payloads = [Webhook(SECRET).verify(request.body, request.headers) for request in accepted]
        return [(payload["type"], payload["data"]["id"]) for payload in payloads]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.answer(self.path, json.loads(body))
        self.server.requests.append(Request(self.path, dict(self.headers), body, status))
        self.send_response(status)
        self.send_header("location", self.server.address("elsewhere"))
        reply = b"ok" if status == 200 else b""  # As Slack does.
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)
