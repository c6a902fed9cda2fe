"""The cache in front of a token provider, which needs no broker."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from rollback_producers.kafka import tokens
from rollback_producers.kafka.tokens import Tokens, TokenUnavailable
from rollback_schemas.errors import InvalidInput
from tests.support.waiting import until

NOW = 2_000_000_000


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=NOW)
    monkeypatch.setattr(tokens, "time", SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def cache_of(monkeypatch):
    def make(provider):
        monkeypatch.setitem(sys.modules, "issuer", SimpleNamespace(token=provider))
        return Tokens("issuer:token")

    return make


@pytest.mark.parametrize(
    ("first", "reused_for"),
    [
        (("first", (NOW + 900) * 1000), 450),
        (["first", NOW + 900.0], 450),
        (("first", datetime.fromtimestamp(NOW + 900, UTC)), 450),
        ("first\n", 10),
    ],
)
def test_a_token_is_shared_until_it_is_due(clock, cache_of, first, reused_for):
    cache = cache_of(iter([first, "second"]).__next__)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cache.current(), range(32))) == {"first"}
    clock.now += reused_for - 1
    assert cache.current() == "first"
    clock.now += 1
    assert until(lambda: cache.current() == "second")


def test_the_last_token_bridges_a_failing_provider_until_it_expires(clock, cache_of):
    cache = cache_of([("first", NOW + 900)].pop)
    assert cache.current() == "first"
    clock.now += 899
    assert cache.current() == "first"
    clock.now += 1
    with pytest.raises(TokenUnavailable, match="issuer:token raised IndexError: pop from empty list"):
        cache.current()


def test_a_provider_that_hangs_is_given_up_on_and_asked_again(cache_of, monkeypatch):
    monkeypatch.setattr(tokens, "_SECONDS_TO_ANSWER", 0.1)
    released = threading.Event()
    calls = iter([released.wait, lambda: "second"])
    cache = cache_of(lambda: next(calls)())
    with pytest.raises(TokenUnavailable, match="did not answer in time"):
        cache.current()
    monkeypatch.setattr(tokens, "time", SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + 60))
    monkeypatch.setattr(tokens, "_SECONDS_TO_ANSWER", 60)
    assert cache.current() == "second"
    released.set()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "but gave NoneType"),
        ({"access_token": "hunter2"}, "but gave dict"),
        ("", "is empty"),
        ("Bearer hunter2", "the token alone"),
        (("hunter2", 3_600), "not a duration"),
        (("hunter2", "hunter2"), "a datetime, not str"),
    ],
)
def test_a_wrong_answer_is_named_and_not_repeated(cache_of, answer, message):
    with pytest.raises(TokenUnavailable, match=message) as refusal:
        cache_of(lambda: answer).current()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "message"), [("nowhere:token", "No module named"), ("os:token", "no attribute"), ("os:sep", "is a str")]
)
def test_a_provider_that_cannot_be_loaded_is_named(name, message):
    with pytest.raises(InvalidInput, match=message):
        Tokens(name)
