import pytest
from fastapi import HTTPException

from rollback_ledger.server import rate_limits
from rollback_ledger.server.access import Caller
from tests.support.http import HttpRun, ok, sign_in


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(rate_limits, "monotonic", lambda: now[0])
    return now


def test_a_token_over_its_limit_waits_but_still_renews_its_leases(sqlite_url, serve, clock):
    server = serve(sqlite_url, rate_limit=4)
    run = HttpRun(server.agent, "r")
    assert [server.agent.get("/runs/r").status_code for _ in range(5)] == [200, 200, 200, 200, 429]
    for refused in (run.publish("run.completed"), server.agent.post("/events", content="junk")):
        assert "--rate-limit" in ok(refused, 429)["detail"]
        assert refused.headers["Retry-After"] == "1"
    assert all(ok(run.publish("run.renewed"))["counted"] for _ in range(20))
    assert ok(server.viewer.get("/runs/r"))["status"] == "running"

    clock[0] += 1
    assert ok(run.publish("run.completed"))["status"] == "completed"


def test_the_console_counts_against_its_token(sqlite_url, serve, clock):
    server = serve(sqlite_url, rate_limit=1)
    sign_in(server.browser, "dana")
    assert [server.browser.get("/").status_code for _ in range(3)] == [200, 200, 429]
    assert (server.dana.get("/runs").status_code, server.omar.get("/runs").status_code) == (429, 200)


def test_a_batch_larger_than_the_bucket_passes_and_is_then_paid_off(clock):
    limits, caller = rate_limits.RateLimits(100), Caller("a", None, digest="1")
    limits.charge(caller, 500)
    with pytest.raises(HTTPException) as refused:
        limits.charge(caller)
    assert refused.value.headers == {"Retry-After": "4"}
    limits.charge(caller, 0)
    limits.charge(Caller("a", None, digest="2"))
    clock[0] += 4
    limits.charge(caller)
