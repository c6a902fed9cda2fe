"""The real Apprise, against a server on loopback that simulates each vendor."""

import logging
import re
import socket
import sys
import threading

import pytest
import requests

from rollback_ledger import InvalidInput
from rollback_ledger.webhooks import notifiers, read_endpoints, sending
from rollback_ledger.webhooks.inert_text import length_of
from rollback_ledger.webhooks.notifiers import Notifier
from tests.support.helpdesk import failing, outcome
from tests.support.queue import open_desk
from tests.support.tools import ROOT, cli
from tests.support.waiting import PATIENCE, until

CONSOLE = "https://ledger.example"
TOKEN = "s3cr3tT0ken"
PAGERDUTY = "pagerduty://integration@apikey"
SLACK = f"slack://T1JJ3T3L2/A1BRTD4JD/{TOKEN}"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def refusing_others(host, *rest, **options):
        assert host in ("127.0.0.1", "localhost"), f"{host} is not a simulator"
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", refusing_others)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("ROLLBACK_LEDGER_CONSOLE_URL", raising=False)


@pytest.fixture(autouse=True)
def brief_gathering(monkeypatch):
    monkeypatch.setattr(notifiers, "_QUIET_SECONDS", 0.1)


def notifier(receiver, url=None, **options):
    url = url or f"json://127.0.0.1:{receiver.server_port}/{TOKEN}"
    return Notifier(**{"name": "on-call", "url": url, "console_url": CONSOLE, "digest_every": 0, **options})


@pytest.fixture
def simulated(receiver, monkeypatch):
    """A vendor's own plugin, pointed at the receiver."""

    def pointed(url, **limits):
        found = notifier(receiver, url)
        plugin = type(found._channel._service)
        if url == PAGERDUTY:
            hosts = plugin.send.__globals__["PAGERDUTY_API_LOOKUP"]
            monkeypatch.setitem(hosts, found._channel._service.region_name, receiver.address("pagerduty"))
        else:
            monkeypatch.setattr(plugin, "webhook_url", receiver.address("slack"))
        for name, limit in limits.items():
            monkeypatch.setattr(plugin, name, limit)
        return found

    receiver.answer = lambda path, payload: 200
    return pointed


def burst(desk, run_id, cases):
    with failing(desk.ledger, run_id):
        for _ in range(cases):
            desk.app.ship_laptop("1 Main St")
    assert len(outcome(desk.ledger, run_id)) == cases


def test_a_case_is_told_with_its_link_and_next_steps(url, receiver):
    with open_desk(url) as desk, sending(url, [notifier(receiver, events=["opened", "closed"])]):
        case_id = desk.shipped("hire/42 é")
        [opened] = until(receiver.accepted)
        desk.person("ana").waive(case_id, "It may stay")
        until(lambda: len(receiver.accepted()) == 2)
    link = f"{CONSOLE}/case?id=hire%2F42+%C3%A9%3A1"
    assert (opened["title"], opened["type"]) == ("Case opened: ship_laptop in helpdesk", "warning")
    assert opened["message"].startswith(f"{link}\nhire/42 é:1 (irreversible): ")
    assert "\nNext: Intercept TRK-1 on its way to 1 Main St.\n" in opened["message"]
    assert receiver.accepted()[1]["message"] == f"{link}\nhire/42 é:1: waived by ana\nIt may stay"


def test_a_burst_is_one_digest_and_is_not_told_again(sqlite_url, receiver, monkeypatch):
    monkeypatch.setattr(notifiers, "_QUIET_SECONDS", 2.0)
    with open_desk(sqlite_url) as desk:
        burst(desk, "bad-release", 300)
        with sending(sqlite_url, [notifier(receiver)]):
            [digest] = until(receiver.accepted)
        assert digest["title"] == "300 cases opened"
        assert digest["message"] == f"{CONSOLE}/\n300 opened: ship_laptop in helpdesk (irreversible)"
        monkeypatch.setattr(notifiers, "_QUIET_SECONDS", 0.1)
        desk.shipped("later")
        with sending(sqlite_url, [notifier(receiver)]):
            until(lambda: len(receiver.accepted()) == 2)
    assert "later:1" in receiver.accepted()[1]["message"]


def test_after_a_message_the_next_cases_wait_for_a_digest_and_a_stop_loses_none(sqlite_url, receiver):
    sparing, eager = notifier(receiver, digest_every=3600), receiver.endpoint()
    with open_desk(sqlite_url) as desk:
        with sending(sqlite_url, [sparing, notifier(receiver, name="eager"), eager]):
            for number in range(1, 4):
                desk.shipped(f"hire-{number}")
                until(lambda number=number: len(receiver.accepted()) >= 2 * number + 1)
        assert len(receiver.accepted()) == 7
        receiver.requests.clear()
        with sending(sqlite_url, [sparing]):
            assert until(receiver.accepted)[0]["title"] == "2 cases opened"


def test_a_failure_is_retried_outlives_its_sender_and_logs_no_secret(sqlite_url, receiver, caplog):
    caplog.set_level(logging.INFO)
    receiver.answer = lambda path, payload: 503
    with open_desk(sqlite_url) as desk:
        desk.shipped("hire")
    with sending(sqlite_url, [notifier(receiver)]):
        until(lambda: len(receiver.requests) >= 2)
    receiver.answer = lambda path, payload: 200
    with sending(sqlite_url, [notifier(receiver)]):
        assert "hire:1" in until(receiver.accepted)[0]["message"]
    assert "Notifier on-call did not take case 'hire:1': JSON answered 503." in caplog.text
    assert TOKEN not in caplog.text


def test_a_service_that_hangs_is_given_up_on(sqlite_url, receiver, caplog):
    released = threading.Event()
    receiver.answer = lambda path, payload: released.wait(PATIENCE) and 200
    with open_desk(sqlite_url) as desk, sending(sqlite_url, [notifier(receiver, timeout=0.2)]):
        desk.shipped("hire")
        until(lambda: "did not take case 'hire:1'" in caplog.text)
        released.set()


@pytest.mark.parametrize("query", ["", "?blocks=yes", "?format=markdown"])
def test_users_text_is_no_mention_or_link_in_slack(sqlite_url, receiver, simulated, query):
    with open_desk(sqlite_url) as desk, sending(sqlite_url, [simulated(SLACK + query)]):
        desk.shipped("hire", "<!channel> <@U1> @here <https://evil.example|here> [x](https://evil.example)")
        until(receiver.accepted)
    body = receiver.requests[0].body.decode()
    assert f"{CONSOLE}/case?id=hire%3A1" in body
    assert "channel" in body
    assert not re.search("<!|<@|@here|https://evil|evil.example", body)


def test_the_link_survives_pagerdutys_limit(sqlite_url, receiver, simulated):
    with open_desk(sqlite_url) as desk, sending(sqlite_url, [simulated(PAGERDUTY)]):
        desk.shipped("h" * 200, "😀" * 3000)
        summary = until(receiver.accepted)[0]["payload"]["summary"]
    assert 900 < length_of(summary) <= 1024
    assert f"{CONSOLE}/case?id={'h' * 200}%3A1\n" in summary


@pytest.mark.parametrize(("run_id", "link"), [("hire", "/case?id=hire%3A1"), ("h" * 200, "/")])
def test_a_text_message_has_the_cases_link_or_else_the_queues(sqlite_url, receiver, simulated, run_id, link):
    short = simulated(PAGERDUTY, body_maxlen=160)
    with open_desk(sqlite_url) as desk, sending(sqlite_url, [short]):
        desk.shipped(run_id)
        summary = until(receiver.accepted)[0]["payload"]["summary"]
    assert len(summary) <= 160
    assert summary.splitlines()[:2] == ["Case opened: ship_laptop in helpdesk", CONSOLE + link]


def test_teams_gets_a_link_that_works_and_no_mention_within_its_limit(sqlite_url, receiver, monkeypatch):
    teams = notifier(receiver, f"workflows://127.0.0.1:{receiver.server_port}/abc123/{TOKEN}")
    post = requests.post  # The plugin speaks only https.
    monkeypatch.setattr(requests, "post", lambda url, **options: post(receiver.address("teams"), **options))
    receiver.answer = lambda path, payload: 200
    with open_desk(sqlite_url) as desk, sending(sqlite_url, [teams]):
        desk.shipped("new_hire-" + "_a" * 90, "<at>ana@example.com</at> " + "_a" * 900)
        card = until(receiver.accepted)[0]["attachments"][0]["content"]
    text = card["body"][-1]["text"]
    assert text.startswith(f"[Open in the console]({CONSOLE}/case?id=new_hire-{'_a' * 90}%3A1)\n")
    assert 900 < len(text) <= 1000
    assert "entities" not in card["msteams"]


def test_the_example_takes_its_url_from_the_environment(monkeypatch):
    monkeypatch.setenv("ON_CALL_APPRISE_URL", SLACK)
    assert cli("webhooks", ROOT / "examples" / "notify.toml", "--check").stdout == "on-call gets: opened, overdue\n"


GOOD = f'console_url = "{CONSOLE}"\n[[notify]]\nname = "on-call"\nurl = "{SLACK}"\n'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (GOOD.replace("slack:", "slak:"), "Notifier 1 .* Apprise cannot use the URL"),
        (GOOD.replace("T1JJ3T3L2/A1BRTD4JD/", ""), "Apprise cannot use the URL"),
        (GOOD.replace(SLACK, f"{SLACK}, json://127.0.0.1"), "table of its own"),
        (GOOD.replace("\nurl =", "\nurl_env ="), "`url_env` names is empty or not set"),
        (GOOD + 'url_env = "OTHER"', "either `url` or `url_env`"),
        (GOOD.partition("\n")[2], "needs the console's address"),
        (GOOD.replace("https://", f"https://ana:{TOKEN}@"), "console_url: .* no password"),
        (GOOD.replace("https://", ""), "console_url: must be an address"),
        (GOOD.replace("[[notify]]", "[notify]"), "Check `notify`"),
    ],
)
def test_a_wrong_table_is_explained_without_its_secret(tmp_path, caplog, text, problem):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "webhooks.toml").write_text(text)
    with pytest.raises(InvalidInput, match=problem) as error:
        read_endpoints(tmp_path / "webhooks.toml")
    assert TOKEN not in str(error.value) + caplog.text


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    monkeypatch.delitem(sys.modules, "rollback_ledger.webhooks.apprise_channel", raising=False)
    (tmp_path / "webhooks.toml").write_text(GOOD)
    with pytest.raises(InvalidInput, match="Install the `apprise` extra"):
        read_endpoints(tmp_path / "webhooks.toml")
