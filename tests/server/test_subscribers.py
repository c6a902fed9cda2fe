"""What only a subscription through a server has. tests/behaviour/test_subscriptions.py has the contract."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest

from rollback_ledger import Ledger, LedgerUnavailable, Subscription
from rollback_ledger.reaching.client import Client
from rollback_ledger.reaching.locations import locate
from rollback_ledger.server.tokens import load_tokens
from rollback_ledger.server.tokens_file import TokensFile
from rollback_ledger.subscriptions import http_feed
from rollback_processors.transports.http.requester import Requester, TryAgain
from rollback_producers.errors import AccessDenied
from rollback_schemas.errors import InvalidInput
from rollback_schemas.exchange import PATH
from rollback_schemas.subscriptions import HoldSubscription, Move, NextChanges, ReleaseSubscription
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import secret_of
from tests.support.ports import free_port
from tests.support.queue import open_desk
from tests.support.served import served
from tests.support.shipped_proxy import is_listening, shipped_proxy
from tests.support.tools import COMMAND
from tests.support.waiting import PATIENCE, until

RIGHTS = {
    **{role: role for role in ("viewer", "operator", "agent", "worker", "poller")},
    "hr": "viewer@hr",
    "hr-rotated": "operator@hr",
    "it": "viewer@it",
}
TOKENS = load_tokens(listed=",".join(f"{name}:{rights}:{secret_of(name)}" for name, rights in RIGHTS.items()))


def open_case(url, app_name, run_id, address="1 Main St"):
    app = Helpdesk(app_name)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger, run_id):
            app.ship_laptop(address)
        assert outcome(ledger, run_id) == ["needs_human/irreversible"]


def handle(changes):
    """The next change's run, acknowledged."""
    delivery = changes.receive(PATIENCE)
    delivery.ack()
    return delivery.case.run_id


def test_viewers_and_operators_may_subscribe_and_nobody_else(sqlite_url):
    open_case(sqlite_url, "hr", "hire")
    with served(sqlite_url, tokens=TOKENS) as address:
        for role in ("viewer", "operator"):
            with Subscription(role, address, token=secret_of(role)) as changes:
                assert changes.receive(0).case.id == "hire:1"
        with pytest.raises(AccessDenied, match="needs a token"), Subscription("tickets", address):
            pass
        for role in ("agent", "worker", "poller"):
            with closing(locate(address, token=secret_of(role)).open()) as log:
                for question in (
                    NextChanges("", {}),
                    HoldSubscription("tickets", "me", 5, "", {}),
                    ReleaseSubscription("tickets", "me"),
                ):
                    with pytest.raises(AccessDenied, match="needs the role operator or viewer"):
                        Client(log).ask(question)


def test_a_limited_token_gets_its_apps_cases_and_a_place_that_its_successor_keeps(direct_url):
    def subscribe(token):
        return Subscription("tickets", address, token=secret_of(token))

    open_case(direct_url, "it", "laptop")
    open_case(direct_url, "hr", "hire")
    with served(direct_url, tokens=TOKENS) as address:
        with subscribe("hr") as hr:
            assert handle(hr) == "hire"
            with subscribe("it") as it, subscribe("viewer") as everything:
                assert handle(it) == "laptop"
                assert {handle(everything), handle(everything)} == {"laptop", "hire"}
                open_case(direct_url, "hr", "promote")
                assert handle(everything) == "promote"
                assert it.receive(0.3) is None
        with subscribe("hr-rotated") as hr:
            assert handle(hr) == "promote"
            assert hr.receive(0) is None


def test_a_limited_token_is_not_told_of_another_apps_steps(sqlite_url):
    open_case(sqlite_url, "it", "laptop")
    open_case(sqlite_url, "hr", "hire", "the desk that step laptop:1 is using")
    with served(sqlite_url, tokens=TOKENS) as address, Subscription("tickets", address, token=secret_of("hr")) as hr:
        assert "a step of another app is using" in hr.receive(PATIENCE).case.next_steps[0]


def test_a_token_whose_apps_change_skips_nothing_and_a_revoked_one_is_told(sqlite_url, tmp_path, monkeypatch):
    monkeypatch.setattr(http_feed, "LEASE_SECONDS", 2)
    open_case(sqlite_url, "it", "laptop")
    open_case(sqlite_url, "hr", "hire")
    file = tmp_path / "tokens"

    def set_token(entry):
        (tmp_path / "draft").write_text(entry)
        (tmp_path / "draft").replace(file)

    set_token(f"desk:viewer@hr:{secret_of('desk')}")
    with (
        served(sqlite_url, tokens=TokensFile(file, "")) as address,
        Subscription("tickets", address, token=secret_of("desk")) as changes,
    ):
        assert changes.receive(PATIENCE).case.run_id == "hire"
        set_token(f"desk:viewer@hr+it:{secret_of('desk')}")
        assert [handle(changes), handle(changes)] == ["laptop", "hire"]
        set_token(f"other:viewer:{secret_of('other')}")
        with pytest.raises(AccessDenied, match="revoked"):
            changes.receive(PATIENCE)


def test_direct_and_served_consumers_share_one_place(direct_url):
    with open_desk(direct_url) as desk, served(direct_url) as address:
        for number, url in enumerate([direct_url, address, direct_url, address]):
            desk.shipped(f"hire-{number}")
            with Subscription("tickets", url) as changes:
                assert handle(changes) == f"hire-{number}"

        with Subscription("tickets", direct_url) as direct:
            desk.shipped("unhandled")
            assert direct.receive(PATIENCE).case.run_id == "unhandled"
            with Subscription("tickets", address) as thin:
                assert thin.receive(0.3) is None
                direct.close()
                assert handle(thin) == "unhandled"


def test_a_direct_consumer_of_a_file_waits_for_a_served_one(sqlite_url):
    open_case(sqlite_url, "hr", "hire")
    with (
        served(sqlite_url) as address,
        Subscription("tickets", address) as thin,
        Subscription("tickets", sqlite_url) as direct,
    ):
        assert direct.receive(0) is None
        thin.close()
        assert handle(direct) == "hire"


def test_the_lease_of_a_dead_consumer_lapses_and_its_late_acknowledgement_moves_nothing(direct_url):
    open_case(direct_url, "hr", "hire")
    with served(direct_url) as address, closing(locate(address).open()) as log:
        ask = Client(log).ask
        place = ask(HoldSubscription("tickets", "dead", 1, "", {})).place
        moves = {number: Move(0, end) for number, end in ask(NextChanges("", place, seconds=20)).read_to.items()}
        with Subscription("tickets", address) as heir:
            assert heir.receive(PATIENCE).case.run_id == "hire"
            ask(ReleaseSubscription("tickets", "dead"))
            assert ask(HoldSubscription("tickets", "dead", 1, "", moves)) is None
        with Subscription("tickets", address) as changes:
            assert handle(changes) == "hire"


def test_a_backlog_arrives_whole_and_once_though_every_other_answer_is_lost(direct_url, monkeypatch):
    app = Helpdesk()
    with Ledger(app.catalog, direct_url) as ledger:
        with failing(ledger, "crowd"):
            for _ in range(130):
                app.ship_laptop("1 Main St")
        outcome(ledger, "crowd")
    exchange, lost = Requester.exchange, set()

    def lose_the_first_answer(connections, body, timeout):
        reply = exchange(connections, body, timeout)
        lost.symmetric_difference_update({connections})
        if connections in lost:
            raise TryAgain("the answer was lost")
        return reply

    monkeypatch.setattr(Requester, "exchange", lose_the_first_answer)
    steps = []
    with served(direct_url) as address:
        for count in (110, 20):
            with Subscription("tickets", address) as changes:
                deliveries = [changes.receive(PATIENCE) for _ in range(count)]
                for delivery in reversed(deliveries):
                    delivery.ack()
                steps += [delivery.case.step for delivery in deliveries]
    assert sorted(steps) == list(range(1, 131))


def test_two_servers_answer_in_turn_and_either_may_die(kafka_url, spawn, tmp_path, monkeypatch):
    monkeypatch.setattr(http_feed, "LEASE_SECONDS", 120)  # So that a slow restart hands nothing to the standby.
    ports = [free_port(), free_port()]

    def start(port):
        return spawn(*COMMAND, "serve", "--url", kafka_url, "--port", port, stdout=subprocess.DEVNULL)

    servers = [start(port) for port in ports]
    with open_desk(kafka_url) as desk, shipped_proxy(tmp_path, free_port(), *ports) as address:
        until(lambda: all(map(is_listening, ports)))
        with Subscription("tickets", address) as changes, Subscription("tickets", address) as standby:

            def expect(consumer, run_id):
                case_id = desk.shipped(run_id)
                desk.person("ana").claim(case_id)
                for change in ("opened", "claimed"):
                    delivery = consumer.receive(PATIENCE)
                    assert (delivery.case.id, delivery.change) == (case_id, change)
                    delivery.ack()

            for number in range(3):
                expect(changes, f"hire-{number}")
            servers[0].kill()
            expect(changes, "with one server")
            servers[1].kill()
            servers[0].wait()
            start(ports[0])
            expect(changes, "after a restart")
            assert standby.receive(0) is None
            changes.close()
            expect(standby, "after a handover")


def test_a_subscriber_outlasts_a_restart_and_is_told_of_a_long_outage(sqlite_url, monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_TIMEOUT", "3")
    port = free_port()
    open_case(sqlite_url, "hr", "before")
    with ExitStack() as server, ThreadPoolExecutor(1) as pool:
        address = server.enter_context(served(sqlite_url, port=port))
        with Subscription("tickets", address) as changes:
            before = changes.receive(PATIENCE)
            server.close()
            open_case(sqlite_url, "hr", "meanwhile")
            with pytest.raises(LedgerUnavailable, match="Cannot reach the server"):
                changes.receive(PATIENCE)
            server.enter_context(served(sqlite_url, port=port))
            before.ack()
            until(lambda: pool.submit(handle, changes).exception() is None)  # The outage may be reported once more.
        open_case(sqlite_url, "hr", "after")
        with Subscription("tickets", address) as changes:
            assert handle(changes) == "after"
            server.close()
            waiting = pool.submit(list, changes)
            changes.close()
            assert waiting.result(PATIENCE) == []


def test_an_idle_subscriber_waits_in_one_request(http_url, monkeypatch):
    exchange, polls = Requester.exchange, []

    def count(connections, body, timeout):
        polls.extend([body] if b"NextChanges" in body else [])
        return exchange(connections, body, timeout)

    monkeypatch.setattr(Requester, "exchange", count)
    with Subscription("tickets", http_url) as changes:
        assert changes.receive(1) is None
    assert len(polls) <= 2  # The first only looks.


def test_a_subscriber_imports_no_kafka_client(http_url):
    program = (
        "import sys, rollback_ledger\n"
        "with rollback_ledger.Subscription('tickets', sys.argv[1]) as changes: changes.receive(0)\n"
        "print(sorted({'kafka', 'aiokafka', 'faust'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, http_url], text=True) == "[]\n"


@pytest.mark.parametrize("name", ["../up", "tickets@0123", "tickets\n", "x" * 101])
def test_the_server_checks_names_too(http_url, name):
    reply = httpx.post(
        http_url + PATH, json={"questions": [{"ask": "ReleaseSubscription", "name": name, "consumer": "me"}]}
    )
    [outcome] = reply.json()["questions"]
    assert outcome["fault"] == "invalid" and "$.name" in outcome["detail"]


def test_a_servers_options_are_refused_for_a_file(sqlite_url):
    with pytest.raises(InvalidInput, match="`token` is for a server"):
        Subscription("tickets", sqlite_url, token=secret_of("viewer"))
