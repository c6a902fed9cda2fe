"""URLs and settings, which need no broker."""

import pytest

from rollback_ledger.reaching.locations import locate
from rollback_schemas.errors import InvalidInput
from tests.support.tools import cli

OAUTH = {"SECURITY_PROTOCOL": "SASL_SSL", "SASL_MECHANISM": "OAUTHBEARER"}


@pytest.mark.parametrize(
    ("given", "url", "events"),
    [
        ("kafka://broker", "kafka://broker:9092", "rollback.events"),
        (" KAFKA://a:1, b:2/ ", "kafka://a:1,b:2", "rollback.events"),
        ("kafka://[::1]:9093/staging", "kafka://[::1]:9093/staging", "staging.events"),
    ],
)
def test_a_url_names_brokers_and_a_prefix(given, url, events):
    location = locate(given)
    assert (location.url, location.cluster.topics.events) == (url, events)


def test_the_prefix_comes_from_settings_unless_the_url_has_one(monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_TOPIC_PREFIX", "team")
    assert locate("kafka://a:1").url == "kafka://a:1/team"
    assert locate("kafka://a:1/rollback").url == "kafka://a:1/rollback"


@pytest.mark.parametrize("rest", ["a:0", "a:65536", "a:x", "a,", ":9092", "/p", "a b", "a/p/q", "a/pré", "a\n:1"])
def test_a_malformed_url_is_refused(rest):
    with pytest.raises(InvalidInput, match=r"host and port|topic prefix"):
        locate(f"kafka://{rest}")


@pytest.mark.parametrize(
    "url",
    [
        "kafka://me:hunter2@a:1",
        "kafka://me:hunter2/x@a:1",
        "kafka://a:1?password=hunter2",
        "kafkas://me:hunter2@a:1",
        "kafkas://a:1?password=hunter2",
        "me:hunter2@a:1",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(InvalidInput) as refusal:
        locate(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"TIMEOUT": "soon"}, "ROLLBACK_LEDGER_KAFKA_TIMEOUT: Input should be a valid number"),
        ({"TIMEOUT": "nan"}, "ROLLBACK_LEDGER_KAFKA_TIMEOUT"),
        ({"SASL_MECHANISM": "GSSAPI"}, "'SCRAM-SHA-512' or 'OAUTHBEARER'"),
        ({"SASL_USERNAME": "me", "SASL_PASSWORD": "hunter2"}, "A SASL login is set, but"),
        ({"SECURITY_PROTOCOL": "sasl_ssl"}, "so set ROLLBACK_LEDGER_KAFKA_SASL_USERNAME"),
        (OAUTH, "set ROLLBACK_LEDGER_KAFKA_SASL_TOKEN_PROVIDER to MODULE:FUNCTION"),
        (OAUTH | {"SASL_TOKEN_PROVIDER": "a.token."}, "to MODULE:FUNCTION"),
        (OAUTH | {"SASL_TOKEN_PROVIDER": "a:b", "SASL_PASSWORD": "hunter2"}, "OAUTHBEARER would ignore"),
        (OAUTH | {"SASL_TOKEN_PROVIDER": "a:b", "SECURITY_PROTOCOL": "SSL"}, "A SASL login is set, but"),
        ({"SECURITY_PROTOCOL": "SASL_SSL", "SASL_TOKEN_PROVIDER": "a:b"}, "SASL_MECHANISM to OAUTHBEARER"),
        ({"SSL_CA_FILE": "ca.pem"}, "A TLS file is set, but"),
        ({"SECURITY_PROTOCOL": "SSL", "SSL_CA_FILE": "missing.pem"}, "Check ROLLBACK_LEDGER_KAFKA_SSL_CA_FILE"),
    ],
)
def test_a_setting_that_is_wrong_or_would_be_ignored_is_named(monkeypatch, settings, message):
    for name, value in settings.items():
        monkeypatch.setenv(f"ROLLBACK_LEDGER_KAFKA_{name}", value)
    with pytest.raises(InvalidInput, match=message):
        locate("kafka://a:1").cluster.login.options()


def test_a_kafka_command_refuses_a_sqlite_url(sqlite_url):
    assert "needs a kafka:// URL" in cli("processor", "--url", sqlite_url, expect=2).stderr
