import threading
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from rollback_ledger import InvalidInput
from rollback_ledger.webhooks import read_endpoints, sending
from tests.support.queue import STUCK, open_desk
from tests.support.receiver import NEW_SECRET, SECRET
from tests.support.tools import COMMAND, ROOT
from tests.support.waiting import PATIENCE, until


def test_opened_overdue_and_closed_are_sent_signed_and_in_order(url, receiver):
    with open_desk(url, **STUCK, respond_within=0.1) as desk:
        endpoints = [receiver.endpoint(secret=f"{NEW_SECRET} {SECRET}"), receiver.endpoint("pager", events=["closed"])]
        with sending(url, endpoints):
            case_id = desk.stuck("hire-é")
            until(lambda: len(receiver.taken()) == 2)
            desk.person("ana").claim(case_id)
            desk.person("ana").waive(case_id, "It may stay")
            until(lambda: len(receiver.taken()) == 3 and receiver.taken("pager"))
    assert receiver.taken() == [("case.opened", case_id), ("case.overdue", case_id), ("case.closed", case_id)]
    assert receiver.taken("pager") == [("case.closed", case_id)]
    last = [request for request in receiver.requests if request.path == "/desk"][-1]
    assert Webhook(NEW_SECRET).verify(last.body, last.headers)["data"]["note"] == "It may stay"


def test_a_refused_webhook_outlives_its_sender_and_keeps_its_id(url, receiver, spawn, tmp_path, monkeypatch):
    monkeypatch.setenv("DESK_SECRET", SECRET)
    monkeypatch.setenv("ROLLBACK_LEDGER_KAFKA_SESSION_TIMEOUT", "6")
    file = tmp_path / "webhooks.toml"
    file.write_text(f'[[endpoint]]\nname = "desk"\nurl = "{receiver.address("desk")}"\nsecret_env = "DESK_SECRET"')
    receiver.answer = lambda path, payload: 503
    with open_desk(url) as desk:
        case_id = desk.shipped("hire")
        sender = spawn(*COMMAND, "webhooks", file, "--url", url)
        until(lambda: len(receiver.requests) >= 2)
        sender.kill()
        sender.wait()
        receiver.answer = lambda path, payload: 204
        with sending(url, read_endpoints(file)):
            assert until(receiver.taken) == [("case.opened", case_id)]
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 1


def test_a_refused_case_holds_up_only_its_own_later_changes(sqlite_url, receiver):
    receiver.answer = lambda path, payload: 400 if payload["data"]["run_id"] == "odd" else 204
    with open_desk(sqlite_url) as desk:
        desk.person("ana").waive(desk.shipped("odd"), "Keep it")
        desk.shipped("plain")
    with sending(sqlite_url, [receiver.endpoint()]):
        until(receiver.taken)
        receiver.answer = lambda path, payload: 204
        until(lambda: len(receiver.taken()) == 3)
    assert receiver.taken() == [("case.opened", "plain:1"), ("case.opened", "odd:1"), ("case.closed", "odd:1")]


def test_an_endpoint_that_hangs_holds_up_neither_the_others_nor_a_stop(sqlite_url, receiver):
    hanging, released = threading.Event(), threading.Event()

    def answer(path, payload):
        if path == "/slow":
            hanging.set()
            released.wait(PATIENCE)
        return 204

    receiver.answer = answer
    with (
        open_desk(sqlite_url) as desk,
        sending(sqlite_url, [receiver.endpoint("slow", timeout=300), receiver.endpoint()]),
    ):
        desk.shipped("a")
        assert hanging.wait(PATIENCE)
        desk.shipped("b")
        until(lambda: len(receiver.taken()) == 2)
    assert receiver.taken("slow") == []
    released.set()


@pytest.mark.parametrize(("status", "logged"), [(307, "redirects are not followed"), (410, "410 Gone")])
def test_a_redirect_or_gone_is_no_delivery_and_loses_nothing(sqlite_url, receiver, caplog, status, logged):
    receiver.answer = lambda path, payload: status
    with open_desk(sqlite_url) as desk:
        desk.shipped("hire")
    with sending(sqlite_url, [receiver.endpoint()]):
        until(lambda: logged in caplog.text)
    receiver.answer = lambda path, payload: 204
    with sending(sqlite_url, [receiver.endpoint()]):
        until(receiver.taken)
    assert {request.path for request in receiver.requests} == {"/desk"}
    assert receiver.address("desk") not in caplog.text


def test_since_leaves_out_older_history(sqlite_url, receiver):
    with open_desk(sqlite_url) as desk:
        desk.shipped("old")
        with sending(sqlite_url, [receiver.endpoint(since=datetime.now(UTC))]):
            desk.shipped("new")
            assert until(receiver.taken) == [("case.opened", "new:1")]


def test_a_sender_that_cannot_start_says_so(sqlite_url, receiver, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with open_desk(sqlite_url), pytest.raises(InvalidInput, match="SSL_CERT_FILE"):
        sending(sqlite_url, [receiver.endpoint()]).__enter__()


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_example_file_is_read_as_editors_save_it(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("DESK_WEBHOOK_SECRET", SECRET)
    monkeypatch.setenv("PAGER_WEBHOOK_SECRET", NEW_SECRET)
    file = tmp_path / "webhooks.toml"
    file.write_text("# Büro\n" + (ROOT / "examples" / "webhooks.toml").read_text(), encoding, newline=newline)
    desk, pager = read_endpoints(file)
    assert (desk.events, desk.since) == ({"opened", "overdue", "closed"}, None)
    assert (pager.events, pager.since) == ({"overdue"}, datetime(2026, 1, 1, tzinfo=UTC))


GOOD = f'[[endpoint]]\nname = "desk"\nurl = "https://desk.example/hook"\nsecret = "{SECRET}"\n'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", r"one or more \[\[endpoint\]\]"),
        (GOOD.replace("[[endpoint]]", "[endpoint]"), r"one or more \[\[endpoint\]\]"),
        (GOOD + "oops", "not valid TOML"),
        (GOOD.replace("name = ", "name =\xa0"), "line 2, column 7.*spaces must be plain"),
        (GOOD + GOOD, "2 endpoints .* named 'desk'"),
        (GOOD.replace('"desk"', '"büro"'), "cannot name an endpoint. Use up to 80 ASCII"),
        (GOOD + "event = []", "event: Extra inputs"),
        (GOOD + 'events = ["claimed"]', "'opened', 'overdue' or 'closed'"),
        (GOOD.replace("https://", ""), "url: must be an address"),
        (GOOD.replace(SECRET, SECRET[:20]), "24 or more bytes"),
        (GOOD.replace("secret =", "secret_env ="), "not set"),
    ],
)
def test_a_wrong_file_is_explained_without_repeating_a_secret(tmp_path, text, problem):
    (tmp_path / "webhooks.toml").write_text(text)
    with pytest.raises(InvalidInput, match=problem) as error:
        read_endpoints(tmp_path / "webhooks.toml")
    assert SECRET[6:20] not in str(error.value)
