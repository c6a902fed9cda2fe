"""The real MSAL, with an HTTP client that can reach nothing but the simulator."""

import sys

import httpx
import pytest

from rollback_ledger.connectors.graph import AppSignIn, GraphError
from rollback_ledger.demo.simulators.tenant import CLIENT_ID, CLIENT_SECRET

AUTHORITY = "https://login.invalid"


class ToTheSimulator:
    def __init__(self, address):
        self.address, self.scopes = address, []

    def get(self, url, **options):
        assert url == f"{AUTHORITY}/example/v2.0/.well-known/openid-configuration"
        endpoints = {
            "issuer": f"{AUTHORITY}/example/v2.0",
            "authorization_endpoint": f"{AUTHORITY}/example/oauth2/v2.0/authorize",
            "token_endpoint": f"{AUTHORITY}/example/oauth2/v2.0/token",
        }
        return httpx.Response(200, json=endpoints, request=httpx.Request("GET", url))

    def post(self, url, data, **options):
        self.scopes.append(data["scope"])
        return httpx.post(self.address + httpx.URL(url).path, data=data, trust_env=False, timeout=60)


@pytest.fixture
def http(address):
    return ToTheSimulator(address)


def app(http, secret=CLIENT_SECRET):
    return AppSignIn("example", CLIENT_ID, secret, authority=AUTHORITY, http_client=http)


def test_a_token_is_cached_until_graph_refuses_it(connect, http, address, tenant):
    user = tenant.add("user")
    _, graph = connect(app(http))
    assert http.scopes == []
    assert [graph.user_id(user), graph.user_id(user)] == [user, user]
    assert http.scopes == [f"{address}/.default"]
    tenant.tokens.clear()
    assert graph.user_id(user) == user
    assert len(http.scopes) == 2


def test_a_wrong_secret_is_an_error_that_does_not_show_it(connect, http, tenant):
    _, graph = connect(app(http, "hunter2"))
    with pytest.raises(GraphError, match=r"refused \(invalid_client\).*Check the tenant") as caught:
        graph.user_id(tenant.add("user"))
    assert "hunter2" not in str(caught.value)


def test_without_msal_the_error_names_the_extra(connect, http, tenant, monkeypatch):
    monkeypatch.setitem(sys.modules, "msal", None)
    _, graph = connect(app(http))
    with pytest.raises(GraphError, match="the `graph` extra"):
        graph.user_id(tenant.add("user"))
