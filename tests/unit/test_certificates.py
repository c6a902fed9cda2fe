"""Real handshakes that fail, and what is said of them."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_producers.certificates import explain_tls_failure
from tests.support.certificates import PROPER_CA, PROPER_SERVER, issue


def explanation(serve, ca=None):
    """`None` if the handshake succeeds. The checks are Python 3.13's, on every version."""
    context = ssl.create_default_context(cafile=ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    ours, theirs = socket.socketpair()
    with ThreadPoolExecutor(1) as thread, ours, theirs:
        served = thread.submit(serve, theirs)
        try:
            with context.wrap_socket(ours, server_hostname="127.0.0.1"):
                served.result()
        except ssl.SSLError as error:
            return explain_tls_failure(error, "THE_CA_SETTING")
    return None


def speaking_tls(issued):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(issued.server)
    return lambda connection: context.wrap_socket(connection, server_side=True).close()


def test_certificates_that_follow_the_remedy_are_accepted(tmp_path):
    issued = issue(tmp_path)
    assert explanation(speaking_tls(issued), issued.ca) is None


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"ca": (PROPER_CA[0], PROPER_CA[2])}, ("strict X.509 checks", "key usage extension", "keyUsage=critical")),
        ({"ca": ("basicConstraints=CA:TRUE", *PROPER_CA[1:])}, ("strict X.509 checks", "not marked critical")),
        ({"server": (PROPER_SERVER[0], "authorityKeyIdentifier=none")}, ("strict X.509", "Missing Authority Key")),
        ({"ca": ("basicConstraints=critical,CA:FALSE", *PROPER_CA[1:])}, ("not marked as a CA", "CA:TRUE")),
        ({"server": ("subjectAltName=DNS:other.test", PROPER_SERVER[1])}, ("another host name", "127.0.0.1")),
        ({"days": -1}, ("has expired", "Renew it")),
    ],
)
def test_a_flawed_certificate_gets_its_cause_and_remedy(tmp_path, flaw, words):
    issued = issue(tmp_path, **flaw)
    said = explanation(speaking_tls(issued), issued.ca)
    assert [word for word in words if word not in said] == []


def test_an_unknown_ca_names_the_setting(tmp_path):
    said = explanation(speaking_tls(issue(tmp_path)))
    assert said.startswith("the server's certificate is not signed by a CA that is trusted here")
    assert "THE_CA_SETTING" in said


@pytest.mark.parametrize(
    ("answer", "words"), [(b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak TLS"), (b"", "hung up")]
)
def test_a_port_without_tls_is_named(answer, words):
    def serve(connection):
        connection.recv(65_536)
        connection.sendall(answer)
        connection.shutdown(socket.SHUT_WR)

    assert words in explanation(serve)
