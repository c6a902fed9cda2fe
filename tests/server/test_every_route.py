"""Every role, with and without a limit to one app, against every route."""

import json
from contextlib import closing
from typing import NamedTuple

import pytest
from fastapi.routing import iter_route_contexts

from rollback_ledger.reaching.locations import locate
from rollback_ledger.server.app import create_app
from rollback_ledger.server.console.bulk import packed
from rollback_ledger.server.services import Services
from rollback_ledger.server.tokens import Role
from rollback_schemas.bulk import SUBJECT_PREFIX
from rollback_schemas.envelope import decode
from tests.support.http import PEOPLE, HttpRun, cloud_event, form_key, ok, secret_of, sign_in, tokens_for
from tests.support.waiting import until

READERS, OPERATORS = {"viewer", "operator"}, {"operator"}
AGENTS, POLLERS = {"agent", "worker"}, {"poller", "worker"}
EVERYBODY = {*Role, None}


class Route(NamedTuple):
    """`{run}` stands for a run's id. Step 1 of that run has a case, and step 2 an open probe."""

    roles: set
    query: str = ""
    json: dict | None = None
    form: dict | None = None
    lists_runs: bool = False
    whole_ledger: bool = False
    """A limited token is refused."""
    when_unknown: int = 404


NOTE = {"note": "n"}
ROUTES = {
    "GET /healthz": Route(EVERYBODY),
    "HEAD /healthz": Route(EVERYBODY),
    "GET /readyz": Route(EVERYBODY),
    "HEAD /readyz": Route(EVERYBODY),
    "GET /static": Route(EVERYBODY, "/icon.svg"),
    "GET /metrics": Route(READERS, whole_ledger=True),
    "GET /api/v1/openapi.json": Route(EVERYBODY),
    "POST /api/v1/events": Route(AGENTS, json=cloud_event("run.resumed", "{run}", owner="o"), when_unknown=409),
    "POST /api/v1/confirmations": Route(
        POLLERS, json={"run_id": "{run}", "step": 2, "command": "c", "seen": "applied"}, when_unknown=409
    ),
    "POST /api/v1/exchange": Route(set(Role), json={}),  # Each call in it has rights of its own.
    "GET /api/v1/resource-use": Route(AGENTS, "?resource=theirs-run-resource"),
    "GET /api/v1/probes": Route(POLLERS, lists_runs=True),
    "GET /api/v1/runs": Route(READERS, lists_runs=True),
    "GET /api/v1/runs/{run_id}": Route(READERS | AGENTS),
    "GET /api/v1/runs/{run_id}/timeline": Route(READERS),
    "GET /api/v1/runs/{run_id}/comparison": Route(READERS),
    "GET /api/v1/runs/{run_id}/preview": Route(READERS),
    "POST /api/v1/runs/{run_id}/rollback": Route(OPERATORS),
    "POST /api/v1/steps/{step_id}/check": Route(OPERATORS),
    "GET /api/v1/audit": Route(READERS, lists_runs=True),
    "GET /api/v1/cases": Route(READERS, lists_runs=True),
    "GET /api/v1/cases/{case_id}": Route(READERS),
    "POST /api/v1/cases/{case_id}/claim": Route(OPERATORS),
    "POST /api/v1/cases/{case_id}/release": Route(OPERATORS),
    "POST /api/v1/cases/{case_id}/comment": Route(OPERATORS, json=NOTE),
    "POST /api/v1/cases/{case_id}/resolve": Route(OPERATORS, json=NOTE),
    "POST /api/v1/cases/{case_id}/waive": Route(OPERATORS, json={"reason": "r"}),
    "POST /api/v1/cases/{case_id}/retry": Route(OPERATORS),
    "POST /api/v1/cases/{case_id}/reopen": Route(OPERATORS, json=NOTE),
    "POST /api/v1/cases/{act}": Route(OPERATORS, json={"cases": ["{run}:1"]}, when_unknown=200),
    "GET /api/v1/resource": Route(READERS, "?name={run}-resource"),
    "GET /api/v1/bulk-rollbacks/preview": Route(READERS, "?since=1h", lists_runs=True),
    "POST /api/v1/bulk-rollbacks": Route(OPERATORS, json={"run_ids": ["{run}"]}),
    "GET /api/v1/bulk-rollbacks": Route(READERS, lists_runs=True),
    "GET /api/v1/bulk-rollbacks/{bulk_id}": Route(READERS),
    "GET /sign-in": Route(EVERYBODY),
    "POST /sign-in": Route(READERS, form={}),
    "POST /sign-out": Route(READERS, form={}),
    "GET /live": Route(READERS),
    "GET /": Route(READERS, lists_runs=True),
    "GET /case": Route(READERS, "?id={run}:1"),
    "GET /runs": Route(READERS, lists_runs=True),
    "GET /run": Route(READERS, "?id={run}"),
    "GET /rewind": Route(READERS, "?id={run}&to=here"),
    "GET /overview": Route(READERS, lists_runs=True),
    "GET /audit": Route(READERS, lists_runs=True),
    "GET /reference": Route(READERS),
    "POST /case": Route(OPERATORS, form={"case": "{run}:1", "act": "comment", **NOTE}),
    "POST /check": Route(OPERATORS, form={"step": "{run}:2"}),
    "POST /rollback": Route(OPERATORS, form={"run": "{run}", **NOTE}),
    "POST /rewind": Route(OPERATORS, form={"run": "{run}", "to": "here", **NOTE}),
    "GET /resource": Route(READERS, "?name={run}-resource"),
    "GET /cases": Route(READERS, lists_runs=True),
    "POST /cases": Route(OPERATORS, form={"cases": '{"{run}:1": ""}', "act": "claim"}, when_unknown=200),
    "GET /bulk": Route(READERS, lists_runs=True),
    "GET /bulk/preview": Route(READERS, "?since=1h", lists_runs=True),
    "POST /bulk": Route(OPERATORS, form={"selection": "{run}", **NOTE}),
    "GET /bulk/rollback": Route(READERS, "?id={run}"),
}
CALLERS = {f"any-{role}": role for role in Role} | {f"limited-{role}": f"{role}@ours+spare" for role in Role}


def test_the_table_has_every_route(sqlite_url):
    with closing(locate(sqlite_url).open(decides=True)) as log:
        app = create_app(Services(log, None, [], 0))
    routes = iter_route_contexts(app.routes)
    in_app = {f"{method} {route.path}" for route in routes for method in route.methods or ["GET"]}
    assert in_app | {"POST /api/v1/exchange"} == set(ROUTES)


@pytest.fixture
def server(sqlite_url, serve):
    server = serve(sqlite_url, tokens=tokens_for(PEOPLE | CALLERS))
    for app in ("ours", "theirs"):
        HttpRun(server.agent, f"{app}-run", app).step(untagged=True).step(
            "add", "stateful_external", method="external", resource=f"{app}-run-resource"
        ).fail()
    until(lambda: len(ok(server.viewer.get("/cases"))["items"]) == 2)
    for app in ("ours", "theirs"):
        server.dana.post(f"/steps/{app}-run:2/check")
    until(lambda: len(ok(server.poller.get("/probes"))["items"]) == 2)
    for run in ("ours-run", "theirs-run"):  # Each has a bulk rollback with its own id.
        for kind, runs in (("bulk.listed", [run]), ("bulk.requested", 1)):
            event = decode(json.dumps(cloud_event(kind, SUBJECT_PREFIX + run, by="dana", runs=runs)).encode())
            server.log.append(event).result()
        until(lambda run=run: any(SUBJECT_PREFIX.encode() in row[3] for row in server.log.queries.rows_of(run)))
    return server


class Caller:
    def __init__(self, server, name):
        self.name, self.client = name, server.new_browser()
        self.client.headers = {"Authorization": f"Bearer {secret_of(name)}"} if name else {}
        self.sign_in()

    def sign_in(self):
        self.sign_in_key = form_key(self.client.get("/sign-in"))
        self.form_key = form_key(self.client.get("/")) if sign_in(self.client, self.name).is_redirect else ""

    def ask(self, name, run):
        def filled(fields):
            return json.loads(json.dumps(fields).replace("{run}", run))

        (method, path), route = name.split(), ROUTES[name]
        ids = {"run_id": run, "bulk_id": run, "case_id": f"{run}:1", "step_id": f"{run}:2"}
        address = (path + route.query).format(run=run, act="claim", **ids)
        form = None if route.form is None else {**filled(route.form), "form_key": self.form_key}
        if form and "selection" in form:
            form["selection"] = packed("", [run])
        if path == "/sign-in":
            form = form and {"token": secret_of(self.name), "form_key": self.sign_in_key}
        response = self.client.request(method, address, json=filled(route.json), data=form)
        if form and path.startswith("/sign-"):
            self.sign_in()
        return response

    def read(self, name):
        """Once what is counted in the background is there."""
        return until(lambda: "data-pending" not in (text := self.ask(name, "").text) and text)


def test_every_route_admits_only_its_roles(server):
    for name in (None, "unknown", *CALLERS):
        role, _, limit = CALLERS.get(name, "").partition("@")
        caller = Caller(server, name)
        for route_name, route in ROUTES.items():
            status = caller.ask(route_name, "ours-run").status_code
            if (role or None) in route.roles and not (limit and route.whole_ledger):
                assert status in (200, 202, 303, 409), (name, route_name)
            else:
                takes_tokens = "/api/" in route_name or "/metrics" in route_name
                is_known = bool(role) if takes_tokens else role in READERS or route_name == "POST /sign-in"
                assert status == (403 if is_known else 401), (name, route_name)


def test_no_route_shows_or_changes_another_apps_run(server):
    def events_of(run):
        return [change.event for change in server.log.queries.timeline(run) if change.event.causationid is None]

    before = events_of("theirs-run")
    for name, rights in CALLERS.items():
        role, _, limit = rights.partition("@")
        caller = Caller(server, name)
        for route_name, route in ROUTES.items():
            if role not in route.roles:
                continue
            if route.lists_runs:
                text = caller.read(route_name)
                assert "ours-run" in text or "<small>ours" in text, (name, route_name)
                assert ("theirs" in text) == (not limit), (name, route_name)
            elif limit and any(mark in f"{route_name}{route}" for mark in ("{run", "_id}")):
                theirs, unknown = caller.ask(route_name, "theirs-run"), caller.ask(route_name, "unused-run")
                assert theirs.status_code == route.when_unknown, route_name
                assert theirs.text.replace("theirs-run", "unused-run") == unknown.text, route_name
            elif limit:
                assert "theirs-" not in caller.ask(route_name, "").text, (name, route_name)
    assert events_of("theirs-run") == before
    assert events_of("unused-run") == []
