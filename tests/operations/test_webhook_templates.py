"""Headers and body templates. A server on loopback stands in for Slack and Jira."""

import json
import re
import threading
import unicodedata

import pytest
from standardwebhooks import Webhook

from rollback_ledger import InvalidInput
from rollback_ledger.webhooks import read_endpoints, sending
from rollback_ledger.webhooks.body_template import BodyTemplate, _samples
from rollback_ledger.webhooks.inert_text import inert, length_of
from tests.support.queue import open_desk
from tests.support.receiver import SECRET
from tests.support.tools import ROOT
from tests.support.waiting import PATIENCE, until

LINK = "https://ledger.example.com/case?id=hire%3A1"
ACTIVE = [
    *("<!channel>", "<!subteam^S1>", "<@U1>", "<#C1>", "<https://evil.example|here>", "@here", "@everyone", "#general"),
    *("https://evil.example", "www.evil.example", "evil.example", "mailto:a", "a@evil.example", "&lt;", ":smile:"),
    *("*bold*", "_italic_", "~gone~", "`code`", "> quoted", "<at>Ana</at>", "[here](https://evil.example)"),
    *("[~admin]", "[here|https://evil.example]", "{code}", "{{fixed}}", "!a.png!", "||a||b||", "??cited??", "(x)"),
    *("-struck-", "+under+", "^high^", "h1. Big", "bq. Said", "- item", "# item", "----", "a\\\\b", "&#91;"),
]


def rendered(source, **fields):
    case = _samples("opened")[0].model_copy(update=fields)
    body = BodyTemplate(source, ["opened"]).render(case=case, change="opened", id="1", link=LINK, time=case.opened_at)
    return json.loads(body.encode())


@pytest.mark.parametrize("text", ACTIVE)
def test_markup_loses_its_power_and_still_reads_the_same(text):
    sent = rendered('{"text": "{{ case.detail }}"}', detail=text)["text"]
    assert text not in sent
    assert not re.search(r"[<>\[\]{}*|\\]|://|@\w|evil\.example", sent)
    assert unicodedata.normalize("NFKC", sent).replace("\u200b", "") == text


@pytest.mark.parametrize("text", ["assign_policy", "LT-1 é😀", "hire/42:3", "It's 12:30, R&D (2 of 3).", "1.5"])
def test_ordinary_text_is_left_alone(text):
    assert inert(text) == text


@pytest.mark.parametrize(
    "value",
    [
        '"{{ case.detail }}"',
        "{{ case.detail | tojson }}",
        '"{{ case.detail | safe }}"',
        '"{{ case.args.note }}"',
        '"{{ "%s" | format(case.detail) }}"',
        '"{% for step in case.next_steps %}{{ step }}{% endfor %}"',
        '"{% set kept %}{{ case.detail }}{% endset %}{{ kept }}"',
        '"{% macro show(text) %}{{ text }}{% endmacro %}{{ show(case.detail) }}"',
    ],
)
def test_text_cannot_leave_its_string_however_it_is_put_there(value):
    text = 'a", "channel": "b\r\n<!here> \ud800'
    body = rendered(f'{{"text": {value}}}', detail=text[:-1], args={"note": text}, next_steps=[text])
    assert list(body) == ["text"]
    assert body["text"].rstrip() == 'a", "channel": "b \uff1c\uff01here\uff1e'


def test_values_keep_their_types_and_verbatim_keeps_the_exact_text():
    source = """{"step": {{ case.step }}, "late": {{ case.overdue }}, "by": "{{ case.claimed_by }}",
        "missing": "{{ case.args.device.name }}", "args": {{ case.args | tojson }}, "words": "{{ case.args }}",
        "exact": {{ case.args | verbatim | tojson }}, "id": "{{ case.id | verbatim }}",
        "see": {{ ("See " ~ link) | tojson }}}"""
    assert rendered(source, id='<a">:1', args={"*": ["<", 2, None]}) == {
        "step": 1,
        "late": False,
        "by": "",
        "missing": "",
        "args": {"\uff0a": ["\uff1c", 2, None]},
        "words": "\uff0a: \uff1c, 2, ",
        "exact": {"*": ["<", 2, None]},
        "id": '<a">:1',
        "see": f"See {LINK}",
    }


def test_long_values_give_way_to_the_templates_words_and_the_link():
    source = '{"text": "{{ case.detail }} / {{ case.action }} / {{ case.failure }} {{ link }}"}'
    text = rendered(source, detail="😀" * 4000, failure="<" * 100_000)["text"]
    assert 2990 < length_of(text) <= 3000
    assert "… / ship_laptop / " in text
    assert text.endswith(f"… {LINK}")


def example(name, receiver, tmp_path):
    text = (ROOT / "examples" / name).read_text().replace("https://jira.example.com/", receiver.address(""))
    (tmp_path / name).write_text(text)
    return read_endpoints(tmp_path / name)


def test_the_slack_example(sqlite_url, receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", receiver.address("services/T1/B1/secret"))
    with open_desk(sqlite_url) as desk, sending(sqlite_url, example("slack.toml", receiver, tmp_path)):
        desk.shipped("a>|<!here>", '"}<!channel>' * 300)
        [message] = until(receiver.accepted)
    header, section = (block["text"]["text"] for block in message["blocks"])
    assert message["text"] == header == "Case opened: ship_laptop in helpdesk"
    assert section.startswith("<https://ledger.example.com/case?id=a%3E%7C%3C%21here%3E%3A1|a")
    assert (section.count("<"), section.count(">"), section.count("|")) == (1, 1, 1)
    assert length_of(section) <= 3000
    assert "webhook-signature" not in receiver.requests[0].headers


def test_the_jira_example(url, receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("JIRA_AUTHORIZATION", "Basic YW5hOnRva2Vu\n")
    with open_desk(url) as desk, sending(url, example("jira.toml", receiver, tmp_path)):
        desk.person("ana").waive(desk.shipped("😀" * 200, "[~admin]\nh1. {code}"), "It may stay")
        desk.shipped("next")
        until(lambda: len(receiver.accepted()) == 2)
    [request] = [each for each in receiver.requests if "😀" in each.body.decode()]
    fields = json.loads(request.body)["fields"]
    assert (request.path, request.headers["authorization"]) == ("/rest/api/2/issue", "Basic YW5hOnRva2Vu")
    assert fields["summary"].startswith("Not rolled back: ship_laptop in helpdesk (😀")
    assert length_of(fields["summary"]) <= 255
    assert re.findall(r"\[.*?]|{|\nh1", fields["description"]) == [
        f"[Open the case|https://ledger.example.com/case?id={'%F0%9F%98%80' * 200}%3A1]"
    ]
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", fields["duedate"])
    assert fields["labels"] == ["rollback-ledger", request.headers["webhook-id"]]


def test_a_templated_body_is_signed_if_there_is_a_secret(sqlite_url, receiver):
    endpoint = receiver.endpoint(body='{"case": "{{ case.id }}"}', headers={"Content-Type": "application/x+json"})
    with open_desk(sqlite_url) as desk, sending(sqlite_url, [endpoint]):
        desk.shipped("hire")
        [request] = until(lambda: receiver.requests)
    assert Webhook(SECRET).verify(request.body, request.headers) == {"case": "hire:1"}
    assert request.headers["content-type"] == "application/x+json"


def test_a_rate_limit_holds_back_every_case_and_keeps_their_order(sqlite_url, receiver):
    receiver.answer = lambda path, payload: 200 if receiver.requests else 429
    with open_desk(sqlite_url) as desk:
        for name in "abc":
            desk.shipped(name)
    with sending(sqlite_url, [receiver.endpoint(body='"{{ case.run_id }}"')]):
        until(lambda: len(receiver.accepted()) == 3)
    assert [json.loads(request.body) for request in receiver.requests] == ["a", "a", "b", "c"]


def test_a_stop_lets_a_request_finish_so_that_it_is_not_repeated(sqlite_url, receiver, monkeypatch):
    monkeypatch.setattr("rollback_ledger.webhooks.sender._SECONDS_TO_FINISH", PATIENCE)
    arrived, stopping = threading.Event(), threading.Event()
    receiver.answer = lambda path, payload: arrived.set() or (stopping.wait(PATIENCE) and 200)
    endpoint = receiver.endpoint(body='"{{ case.run_id }}"')
    with open_desk(sqlite_url) as desk:
        desk.shipped("a")
        with sending(sqlite_url, [endpoint]):
            assert arrived.wait(PATIENCE)
            threading.Timer(0.1, stopping.set).start()
        desk.shipped("b")
        with sending(sqlite_url, [endpoint]):
            until(lambda: "b" in receiver.accepted())
    assert receiver.accepted() == ["a", "b"]


def test_a_template_that_fails_on_one_case_says_so_and_the_others_go(sqlite_url, receiver, caplog):
    endpoint = receiver.endpoint(body='{{ 1 // (0 if case.run_id == "odd" else 1) }}')
    with open_desk(sqlite_url) as desk, sending(sqlite_url, [endpoint]):
        desk.shipped("odd")
        desk.shipped("plain")
        assert until(receiver.accepted) == [1]
    assert "did not take case 'odd:1': its template failed when a case is opened: ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("""body = '{"a": "{{ case.id }"}'""", "body: line 1: unexpected '}'"),
        ("""body = '{"a": "{{ case.id | shout }}"}'""", "No filter named 'shout'"),
        ("""body = '{"a": "{{ action }}"}'""", "there is no `action`. There are: case, change"),
        ("""body = '"{% if case.in_doubt %}{{ case.acton }}{% endif %}"'""", "no `acton`. Did you mean `action`"),
        ("""body = '"{{ case["acton"] }}"'""", "no attribute 'acton'"),
        ("""body = '{"a": {{ case.id }}}'""", "does not give JSON.* Put text in quotes"),
        ("""body = '{"a": "{{ case.args | tojson }}"}'""", "does not give JSON"),
        ("""body = '{% if change == "opened" %}{}{% endif %}'""", "when a case is closed, it does not give JSON"),
        ("""body = '{{ case.args.count + 1 }}'""", "a value that a case may lack"),
        ("""body = '"{{ link }}"'""", "needs the console's address"),
        ("""body = '{% include "other" %}'""", "no loader"),
        ('headers = { A = "s3cr3t\\r\\nB: c" }', "the header A must be one line of ASCII"),
        ('headers = { "Authorization: s3cr3t" = "" }', "a header's name has only"),
        ('headers = { A = "{{ case.id }}" }', "sent as it is written"),
        ('headers = { Webhook-Id = "1" }', "sets the header Webhook-Id itself"),
        ('headers = { A = "1" }\nheaders_env = { a = "PATH" }', "given twice"),
        ('headers_env = { A = "s3cr3t" }', "`headers_env.A` names is empty or not set"),
        ("", "give either `secret` or `secret_env`"),
    ],
)
def test_a_wrong_template_or_header_is_explained_at_the_start(tmp_path, monkeypatch, setting, problem):
    monkeypatch.delenv("ROLLBACK_LEDGER_CONSOLE_URL", raising=False)
    (tmp_path / "webhooks.toml").write_text(f'[[endpoint]]\nname = "desk"\nurl = "http://127.0.0.1/"\n{setting}')
    with pytest.raises(InvalidInput, match=problem) as error:
        read_endpoints(tmp_path / "webhooks.toml")
    assert "s3cr3t" not in str(error.value)
