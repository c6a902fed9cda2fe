"""TLS and SASL, against a broker that requires them."""

import logging
import ssl
from contextlib import closing

import pytest
from kafka.admin import UserScramCredentialUpsertion

from rollback_ledger import Ledger
from rollback_producers.errors import LedgerUnavailable
from tests.support.certificates import issue, without_key_usage
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import KafkaLedger, running_broker
from tests.support.tools import COMMAND, cli

PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    issued = issue(folder)
    modules = "org.apache.kafka.common.security"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(issued.server),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(issued.ca),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    }
    for listener in ("listener.name.sasl_plaintext", "listener.name.sasl_ssl"):
        plain = f'{modules}.plain.PlainLoginModule required user_agent="{PASSWORD}";'
        properties[f"{listener}.plain.sasl.jaas.config"] = plain
        for bits in (256, 512):
            properties[f"{listener}.scram-sha-{bits}.sasl.jaas.config"] = f"{modules}.scram.ScramLoginModule required;"
    with running_broker(folder, ("SSL", "SASL_PLAINTEXT", "SASL_SSL"), properties) as broker:
        with closing(KafkaLedger(broker.address).cluster.admin()) as admin:
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
                admin.alter_user_scram_credentials([UserScramCredentialUpsertion("agent", mechanism, PASSWORD)])
        yield broker


@pytest.fixture
def log_in(secured, monkeypatch):
    ledgers = []

    def configure(protocol, port_of=None, **overrides):
        settings = {"SECURITY_PROTOCOL": protocol}
        if "SASL" in protocol:
            settings |= {"SASL_USERNAME": "agent", "SASL_PASSWORD": PASSWORD}
        if "SSL" in protocol:
            settings["SSL_CA_FILE"] = secured.folder / "ca.pem"
        if protocol == "SSL":
            settings |= {"SSL_CERT_FILE": secured.folder / "server.pem", "SSL_KEY_FILE": secured.folder / "server.key"}
        for name, value in (settings | overrides).items():
            monkeypatch.setenv(f"ROLLBACK_LEDGER_KAFKA_{name}", str(value))
        ledgers.append(KafkaLedger(f"127.0.0.1:{secured.ports[port_of or protocol]}"))
        return ledgers[-1]

    yield configure
    for ledger in ledgers:
        ledger.stop_processors()


def roll_back_a_run(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            app.assign_policy("LT-1")
        return outcome(ledger, run)


@pytest.mark.parametrize(
    ("protocol", "mechanism"), [("SASL_PLAINTEXT", "SCRAM-SHA-256"), ("SASL_SSL", "SCRAM-SHA-512"), ("SSL", "")]
)
def test_agent_and_processor_log_in(log_in, protocol, mechanism):
    kafka = log_in(protocol, SASL_MECHANISM=mechanism)
    kafka.create_topics().start_processor()
    assert roll_back_a_run(kafka.url) == ["reversed"]


def test_a_plain_password_is_in_no_log(log_in, spawn, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    kafka = log_in("SASL_PLAINTEXT").create_topics()
    with_every_log = (
        "import logging; logging.basicConfig(level=0); from rollback_ledger.reaching.locations import locate; "
    )
    processor = f"{with_every_log}from rollback_processors.kafka.processor import *; "
    with (tmp_path / "log").open("w") as log:
        spawn(COMMAND[0], "-c", f"{processor}run_processor(locate({kafka.url!r}).cluster, print)", stderr=log)
    assert roll_back_a_run(kafka.url) == ["reversed"]
    for text in (caplog.text, (tmp_path / "log").read_text()):
        assert "sasl_plain_password" in text
        assert PASSWORD not in text


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_gets_a_clear_error(log_in, mechanism):
    kafka = log_in("SASL_SSL", SASL_MECHANISM=mechanism, SASL_PASSWORD="hunter2")
    with pytest.raises(LedgerUnavailable, match=f"refused the {mechanism} login of 'agent'"):
        roll_back_a_run(kafka.url)
    complaint = cli("processor", "--url", kafka.url, expect=1).stderr
    assert "Check ROLLBACK_LEDGER_KAFKA_SASL_USERNAME" in complaint
    assert "hunter2" not in complaint


def test_an_untrusted_certificate_is_refused(log_in):
    kafka = log_in("SASL_SSL", SSL_CA_FILE="", TIMEOUT=1)
    with pytest.raises(LedgerUnavailable, match="certificate verify failed"):
        roll_back_a_run(kafka.url)


def test_a_ca_that_the_strict_checks_refuse_is_explained(log_in, secured, monkeypatch, tmp_path):
    def as_python_3_13(*, cafile, create=ssl.create_default_context):
        context = create(cafile=cafile)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_python_3_13)
    kafka = log_in("SASL_SSL", SSL_CA_FILE=without_key_usage(secured.folder, tmp_path / "lax.pem"))
    with pytest.raises(LedgerUnavailable, match=r"strict X\.509 checks .* keyUsage=critical.*KAFKA_SSL_CA_FILE"):
        roll_back_a_run(kafka.url)


def test_a_refused_certificate_ends_a_starting_processor(log_in):
    kafka = log_in("SSL", SSL_CA_FILE="")
    assert "not signed by a CA that is trusted here" in cli("processor", "--url", kafka.url, expect=1).stderr


def test_a_listener_that_wants_a_login_is_explained(log_in):
    kafka = log_in("PLAINTEXT", port_of="SASL_PLAINTEXT", TIMEOUT=1)
    with pytest.raises(LedgerUnavailable, match="does not answer as a PLAINTEXT listener"):
        roll_back_a_run(kafka.url)
