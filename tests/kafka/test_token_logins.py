"""OAUTHBEARER, against a broker that ends each session when its token expires."""

import logging
import os

import pytest

from rollback_ledger import Ledger
from rollback_producers.errors import LedgerUnavailable
from tests.kafka import token_issuer
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import KafkaLedger, running_broker, start_command, until_said
from tests.support.tools import COMMAND, ROOT, cli
from tests.support.waiting import until


@pytest.fixture(scope="module")
def checks_tokens(tmp_path_factory):
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    listener = "listener.name.sasl_plaintext.oauthbearer"
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{listener}.sasl.jaas.config": f'{module} required unsecuredLoginStringClaim_sub="broker";',
        "connections.max.reauth.ms": "3600000",
    }
    with running_broker(tmp_path_factory.mktemp("tokens"), ("SASL_PLAINTEXT",), properties) as broker:
        yield broker


@pytest.fixture
def log_in(checks_tokens, monkeypatch):
    def with_provider(function):
        monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_SECURITY_PROTOCOL", "SASL_PLAINTEXT")
        monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_SASL_MECHANISM", "OAUTHBEARER")
        monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_SASL_TOKEN_PROVIDER", f"{token_issuer.__name__}:{function}")
        return KafkaLedger(f"127.0.0.1:{checks_tokens.ports['SASL_PLAINTEXT']}")

    return with_provider


def roll_back(app, ledger):
    with failing(ledger) as run:
        app.assign_policy(run.id)
    return outcome(ledger, run)


def test_agent_and_processor_outlive_their_tokens_and_log_none(log_in, spawn, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    kafka, app, log = log_in("like_msks_signer").create_topics(), Helpdesk(), tmp_path / "log"
    program = f"""if True:
        import logging
        logging.basicConfig(level=logging.DEBUG)
        from rollback_ledger.reaching.locations import locate
        from rollback_processors.kafka.processor import run_processor
        run_processor(locate({kafka.url!r}).cluster, print)
    """
    with log.open("w") as output:
        processor = spawn(COMMAND[0], "-c", program, stderr=output)

    def times_the_processor_was_dropped():
        return log.read_text().count("Failed fetch messages from")

    with Ledger(app.catalog, kafka.url) as ledger:
        assert roll_back(app, ledger) == ["reversed"]
        dropped = times_the_processor_was_dropped()
        while times_the_processor_was_dropped() < dropped + 2:
            assert roll_back(app, ledger) == ["reversed"]
        assert roll_back(app, ledger) == ["reversed"]
    assert processor.poll() is None
    logged = caplog.text + log.read_text()
    assert [token for token in token_issuer.ISSUED.read_text().split() if token.split(".")[1] in logged] == []


def test_a_provider_that_fails_for_a_while_is_named_once_and_stops_nothing(log_in, spawn, caplog, tmp_path):
    kafka, app = log_in("like_msks_signer").create_topics(), Helpdesk()
    cause = "like_msks_signer raised ConnectionError: the issuer is down"
    processor = start_command(spawn, log := tmp_path / "log", "processor", "--url", kafka.url)
    with Ledger(app.catalog, kafka.url) as ledger:
        assert roll_back(app, ledger) == ["reversed"]
        token_issuer.OUT_OF_ORDER.touch()
        until_said(processor, log, cause)
        until(lambda: cause in caplog.text)
        token_issuer.OUT_OF_ORDER.unlink()
        assert roll_back(app, ledger) == ["reversed"]
    assert (processor.poll(), caplog.text.count(cause), log.read_text().count(cause)) == (None, 1, 1)


def test_a_bare_token_logs_in(log_in):
    kafka = log_in("bare").create_topics()
    assert kafka.records(kafka.topics.events) == []


def test_a_refused_token_gets_a_clear_error(log_in):
    kafka = log_in("without_a_subject")
    with pytest.raises(LedgerUnavailable, match=r"refused the OAUTHBEARER login .*without_a_subject .*invalid_token"):
        kafka.create_topics()
    assert "Check the token's issuer" in cli("processor", "--url", kafka.url, expect=1).stderr


def test_a_provider_that_fails_at_the_start_ends_the_processor(log_in):
    token_issuer.OUT_OF_ORDER.touch()
    complaint = cli("processor", "--url", log_in("like_msks_signer").url, expect=1).stderr
    assert "raised ConnectionError: the issuer is down" in complaint
