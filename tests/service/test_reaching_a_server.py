"""URLs, certificates, proxies and tokens, as a thin client is given them."""

import select
import socket
import socketserver
import threading
from base64 import b64encode

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger, LedgerUnavailable
from rollback_ledger.server.tls import load_tls
from tests.support.certificates import issue
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import secret_of
from tests.support.ports import free_port
from tests.support.tools import cli

TOKEN = secret_of("worker")


def test_certificates_are_checked_and_a_private_ca_can_be_named(serve, tmp_path, monkeypatch):
    issued, other, app = issue(tmp_path / "ours"), issue(tmp_path / "other"), Helpdesk()
    address = serve(tls=load_tls(issued.server, None, None))
    for url, ca_file, message in (
        (address, None, "ROLLBACK_LEDGER_CA_FILE"),
        (address, other.ca, "ROLLBACK_LEDGER_CA_FILE"),
        (address.replace("127.0.0.1", "localhost"), issued.ca, "localhost"),
        (serve().replace("http:", "https:"), issued.ca, "TLS"),
    ):
        with pytest.raises(LedgerUnavailable, match=message), Ledger(app.catalog, url, token=TOKEN, ca_file=ca_file):
            pass
    with Ledger(app.catalog, address, token=TOKEN, ca_file=issued.ca) as ledger:
        with failing(ledger, "job"):
            app.assign_policy("LT-1")
        assert outcome(ledger, "job") == ["reversed"]
    monkeypatch.setenv("ROLLBACK_LEDGER_CA_FILE", str(issued.ca))
    monkeypatch.setenv("ROLLBACK_LEDGER_TOKEN", secret_of("viewer"))
    assert "rolled_back" in cli("runs", "--url", address).stdout


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("http://ledger.example.com", {}, "plain HTTP to another machine.*allow_http=True"),
        ("http://127.0.0.1.example.com", {}, "plain HTTP"),
        ("http://localhost", {"ca_file": "ca.pem"}, "does not use TLS"),
        ("https://bot:hunter2@ledger.example.com", {}, "takes no credentials"),
        ("https://ledger.example.com?token=hunter2", {}, "takes no credentials"),
        ("https://ledger.example.com:port", {}, "not a server's URL"),
        ("https:///path", {}, "names no host"),
        ("https://ledger.example.com", {"token": "Bearer hunter2"}, "only the secret"),
        ("https://ledger.example.com", {"token": "bot:agent:hunter2"}, "only the secret"),
        ("https://ledger.example.com", {"token": ["hunter2"]}, "`token`: "),
        (None, {"token": "hunter2"}, "`token` is for a server"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_sent_and_no_secret_is_repeated(url, options, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        Ledger(Catalog("ours"), url, **options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("given", "options", "url"),
    [
        (" HTTPS://Ledger.Example.com/ ", {}, "https://ledger.example.com"),
        ("https://example.com:8443/ledger/api/v1/", {}, "https://example.com:8443/ledger"),
        ("http://[::1]:8000", {}, "http://[::1]:8000"),
        ("http://ledger:8000", {"allow_http": True}, "http://ledger:8000"),
    ],
)
def test_urls_are_read_as_people_write_them(given, options, url):
    assert Ledger(Catalog("ours"), given, **options)._location.url == url


def test_a_server_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_TIMEOUT", "1")
    assert "Connection refused" in cli("runs", "--url", f"http://127.0.0.1:{free_port()}", expect=1).stderr


def test_a_url_that_leads_to_something_else_is_named(address, monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_TOKEN", secret_of("viewer"))
    assert "leads to `rollback-ledger serve`" in cli("runs", "--url", f"{address}/runs", expect=1).stderr


class Tunnel(socketserver.StreamRequestHandler):
    """An outgoing proxy, which takes every name for this machine."""

    def handle(self):
        request = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        self.server.requests.append(request)
        with socket.create_connection(("127.0.0.1", int(request.split()[1].rpartition(":")[2]))) as onward:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: onward, onward: self.connection}
            while data := (side := select.select(list(other), [], [])[0][0]).recv(65536):
                other[side].sendall(data)


def test_an_outgoing_proxy_is_used_and_sees_no_token(serve, tmp_path, monkeypatch):
    issued = issue(tmp_path, server=("subjectAltName=DNS:ledger.test", "authorityKeyIdentifier=keyid"))
    address = serve(tls=load_tls(issued.server, None, None), allowed_hosts=["ledger.test"])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.requests, proxy.daemon_threads = [], True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://bot:p%40ss@127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("no_proxy", "elsewhere.test")
        url = address.replace("127.0.0.1", "ledger.test")
        with Ledger(Catalog("ours"), url, token=TOKEN, ca_file=issued.ca) as ledger:
            assert ledger.cases() == []
        proxy.shutdown()
    assert proxy.requests[0].startswith("CONNECT ledger.test:")
    assert (b64encode(b"bot:p@ss").decode() in proxy.requests[0], TOKEN in proxy.requests[0]) == (True, False)
