"""Ids, bodies, credentials and mistakes in a declaration. The API is simulated."""

import inspect
from datetime import date
from uuid import UUID

import httpx
import pytest

from rollback_ledger import Catalog, DeclarationError, InvalidInput, Ledger
from rollback_ledger.connectors.http import HttpError, HttpResource
from rollback_ledger.testing import VirtualClock
from rollback_producers.errors import NoActiveRun
from tests.http.simulator import BASE_URL, Api
from tests.http.support import ADA, verdicts

TOKEN = "token-for-tests"


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("a/b", "a%2Fb"),
        ("a?b#c", "a%3Fb%23c"),
        ("%2e%2e", "%252e%252e"),
        ("å b", "%C3%A5%20b"),
        (0, "0"),
        (UUID(int=1), UUID(int=1)),
    ],
)
def test_an_id_stays_one_segment(scene, given, sent):
    s = scene(create_by="PUT")
    s.do(lambda: s.customers.create(given, {"name": "Bo"}))
    assert list(s.api.records) == ["/customers/7", f"/customers/{sent}"]
    assert verdicts(s.roll_back()) == ["reversed"]


@pytest.mark.parametrize(
    "given", ["", " ", ".", "..", "../7", "7/..", "a\\..\\7", "..;x", "7/", "a\n", "x" * 2001, None, True, 1.5, [7]]
)
def test_an_id_that_could_name_something_else_is_refused_before_any_request(scene, given):
    s = scene()
    for work in (lambda: s.customers.update(given, {}), lambda: s.customers.delete(given)):
        error, report = s.failed(work)
        assert (type(error), "`id`" in str(error), report.steps, s.api.requests) == (InvalidInput, True, [], [])


@pytest.mark.parametrize("body", ['{"a": 1}', b"{}", [1], None, {"a": object()}, {"a": float("nan")}, {(1, 2): 3}])
def test_a_body_that_is_no_record_is_refused_before_any_request(scene, body):
    s = scene()
    error, _ = s.failed(lambda: s.customers.create(body))
    assert (type(error), "body" in str(error), s.api.requests) == (InvalidInput, True, [])


def test_dates_and_uuids_are_sent_as_text(scene):
    s = scene()
    s.do(lambda: s.customers.update(7, {"since": date(2031, 1, 2), "key": UUID(int=1)}))
    assert s.ada == ADA | {"since": "2031-01-02", "key": str(UUID(int=1))}
    assert verdicts(s.roll_back()) == ["reversed"]


def test_a_wrong_call_names_the_parameters(scene):
    s = scene()
    with pytest.raises(TypeError, match=r"customers_update\(id, body\): missing"):
        s.customers.update(7)
    with pytest.raises(NoActiveRun):
        s.customers.delete(7)
    assert s.api.requests == []


@pytest.mark.parametrize(
    ("template", "client"),
    [
        ("/customers/{id}", {"headers": {"Authorization": f"Bearer {TOKEN}"}}),
        ("/customers/{id}", {"headers": {"X-Api-Key": TOKEN}}),
        ("/customers/{id}", {"params": {"access_token": TOKEN}}),
        (f"/customers/{{id}}?key={TOKEN}", {"params": {"api-version": "2"}}),
        (f"http://agent:{TOKEN}@api.test/v1/customers/{{id}}", {}),
    ],
)
def test_credentials_are_sent_and_never_recorded(template, client, sqlite_url, tmp_path, caplog):
    api, actions = Api(VirtualClock(), tidy=lambda record: record | {"link": f"/x?t={TOKEN}"}), Catalog("shop")
    api.seed("/customers/7", **ADA, link=f"/x?t={TOKEN}")
    customers = HttpResource(actions, api.client(**client), template, ignore=["link"], settle=0)

    def fail(request):
        raise httpx.ConnectError(f"cannot reach {request.url} with {TOKEN}")

    with Ledger(actions, sqlite_url) as ledger:
        with ledger.run() as run:
            customers.update(customers.create({"name": "Bo"})["id"], {"plan": "pro"})
            customers.delete(7)
            for failure in (fail, lambda request: httpx.Response(400, text=f"bad: {TOKEN} at {request.url}")):
                api.intercept = lambda request, failure=failure: request.method == "POST" and failure(request)
                with pytest.raises(HttpError) as raised:
                    customers.create({})
                assert TOKEN not in str(raised.value)
        ledger.rollback(run.id)
        assert verdicts(ledger.wait(run.id, timeout=60))[:3] == ["reversed", "reversed", "irreversible"]
    assert all(TOKEN in f"{request.url} {request.headers.raw}" for request in api.requests)
    assert all(client.get("params", {}).keys() <= request.url.params.keys() for request in api.requests)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (b"customers/7" in stored, TOKEN.encode() in stored, TOKEN in caplog.text) == (True, False, False)


def test_a_record_that_echoes_the_credentials_is_refused(scene):
    s = scene(client={"params": {"token": TOKEN}})
    s.api.seed("/customers/7", **ADA, link=f"/x?token={TOKEN}")
    error, _ = s.failed(lambda: s.customers.update(7, {"plan": "pro"}))
    assert ("`ignore=`: link" in str(error), TOKEN in str(error), s.api.writes) == (True, False, [])


@pytest.mark.parametrize(
    ("template", "options", "words"),
    [
        ("/customers", {}, "has no placeholder"),
        ("/customers/:id", {}, "has no placeholder"),
        ("/customers/{id", {}, "a brace that is no placeholder"),
        ("/customers/{id:int}", {}, "a brace that is no placeholder"),
        ("/customers/{}", {}, "needs another name"),
        ("/customers/{customer-id}", {}, "needs another name"),
        ("/a/{id}/b/{id}", {}, "needs another name"),
        ("/a/{body}", {}, "needs another name"),
        ("/customers?id={id}", {}, "only in its path"),
        ("https://{tenant}.api.test/a/{id}", {}, "only in its path"),
        ("ftp://api.test/{id}", {}, "starts with http"),
        (None, {}, "is text"),
        ("/a/{id}", {"create_by": "PATCH"}, '`create_by` must be "POST" or "PUT"'),
        ("/a/{id}/profile", {"create_by": "POST"}, '`create_by` must be "PUT"'),
        ("/a/{id}", {"raw": True, "update_by": "PATCH"}, '`update_by` must be "PUT"'),
        ("/a/{id}", {"raw": True, "ignore": ["x"]}, "has no fields"),
        ("/a/{id}", {"raw": "yes"}, "True or False"),
        ("/a/{id}", {"undo_delete_by": True}, '`undo_delete_by` must be "hand"'),
        ("/a/{id}", {"undo_delete_by": "PATCH"}, "Give `gone_if=`"),
        ("/a/{id}", {"gone_if": "deleted"}, "plain function"),
        ("/a/{id}", {"created_status": "200"}, "200, 201 or 204"),
        ("/a/{id}", {"ignore": ["*"]}, "nothing to compare"),
        ("/a/{id}", {"ignore": 5}, "list of strings"),
        ("/a/{id}", {"children": ["/b/{id}/c"]}, "must start with /a/{id}"),
        ("/a/{id}", {"envelope": ["data"]}, "must be a string"),
        ("/a/{id}", {"setle": 1}, "no option `setle=`"),
        ("/a/{id}", {"settle": -1}, "`settle` must be"),
        ("/a/{id}", {"settle": 5, "confirm_within": 1}, "longer than `settle`"),
        ("/a/{id}", {"name": "a b"}, "`name` must be"),
    ],
)
def test_a_mistake_is_found_at_once_and_declares_nothing(template, options, words):
    actions = Catalog("shop")
    with pytest.raises(DeclarationError) as raised:
        HttpResource(actions, Api(None).client(), template, **options)
    assert (words in str(raised.value), list(actions)) == (True, [])


def test_the_other_arguments_are_checked():
    actions, api = Catalog("shop"), Api(None)
    HttpResource(actions, api.client(), "/a/{id}")
    mistakes = {
        "must be a Catalog": (api.client(), actions, "/b/{id}"),
        "must be an httpx.Client": (actions, BASE_URL, "/b/{id}"),
        "Give the client a `base_url`": (actions, api.client(base_url=""), "/b/{id}"),
        "Give this one `name=`": (actions, api.client(), "/api/v2/a/{id}"),
    }
    for words, arguments in mistakes.items():
        with pytest.raises(DeclarationError, match=words):
            HttpResource(*arguments)
    assert api.requests == []


@pytest.mark.parametrize(
    ("template", "name", "parameters", "posted_to"),
    [
        ("customers/{id}", "customers_create", ["body"], "/v1/customers"),
        ("/api/v2/customers/{id}/", "customers_create", ["body"], "/v1/api/v2/customers/"),
        ("/customers/{id}.json", "customers_create", ["body"], "/v1/customers.json"),
        ("/orgs/{org}/members/{id}", "orgs_members_create", ["org", "body"], "/v1/orgs/1/members"),
    ],
)
def test_what_follows_from_the_template(scene, template, name, parameters, posted_to):
    s = scene(name="other")
    create = HttpResource(s.actions, s.client, template).create
    assert (create.__name__, list(inspect.signature(create).parameters)) == (name, parameters)
    s.answer("*", 403)
    s.failed(lambda: create(*[1][: len(parameters) - 1], {}))
    assert s.api.writes == [("POST", posted_to)]


def test_a_snapshot_from_a_newer_release_is_not_acted_on(scene, monkeypatch):
    s = scene(confirm_within=30)
    with monkeypatch.context() as newer:
        newer.setattr("rollback_ledger.connectors.http.states._FORMAT", 2)
        s.do(lambda: s.customers.update(7, {"plan": "pro"}))
    (step,) = s.roll_back().steps
    assert (step.status, "newer release" in step.model_dump_json(), s.ada["plan"]) == ("needs_human", True, "pro")
