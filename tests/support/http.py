"""An agent that knows only HTTP and JSON, and the tokens that the server's tests use."""

import re
import uuid
from datetime import UTC, datetime
from urllib.parse import quote

from rollback_ledger.server.tokens import load_tokens
from tests.support.waiting import until

PEOPLE = {"dana": "operator", "omar": "operator", "viewer": "viewer", "agent": "agent", "poller": "poller"}


def secret_of(name):
    return f"secret-of-{name}-for-tests"


def tokens_for(roles):
    """From names and roles, which may end in `@APP`."""
    return load_tokens(listed=",".join(f"{name}:{role}:{secret_of(name)}" for name, role in roles.items()))


def escaped(identifier):
    return quote(identifier, safe="").replace(".", "%2E")


def cloud_event(kind, run_id, /, **data):
    return {
        "specversion": "1.0",
        "id": uuid.uuid4().hex,
        "source": "tests/agent",
        "type": f"rollback.{kind}",
        "subject": run_id,
        "time": datetime.now(UTC).isoformat(),
        "data": data,
    }


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def form_key(page):
    return re.search(r'name="form_key" value="([^"]+)"', page.text)[1]


def sign_in(browser, name, **fields):
    key = form_key(browser.get("/sign-in"))
    return browser.post("/sign-in", data={"token": secret_of(name), "form_key": key, **fields})


class HttpRun:
    def __init__(self, client, run_id, app="helpdesk"):
        self.client, self.id, self.owner, self.steps = client, run_id, uuid.uuid4().hex, 0
        ok(self.publish("run.started", app=app, lease=3600))

    def publish(self, kind, /, **data):
        return self.client.post("/events", json=cloud_event(kind, self.id, owner=self.owner, **data))

    def step(self, action="ship_laptop", reversibility="true_side_effect", result=None, **intent):
        self.steps += 1
        ok(self.publish("step.started", step=self.steps, action=action, reversibility=reversibility, **intent))
        ok(self.publish("step.finished", step=self.steps, outcome="applied", result=result))
        return self

    def fail(self, error="the hire was cancelled"):
        ok(self.publish("run.failed", error=error))
        return self


def shipped_box(server, run_id="onboard-42", **intent):
    """Returns once its case is open, with the case's path in the API."""
    HttpRun(server.agent, run_id).step(**intent).fail()
    path = f"/cases/{escaped(f'{run_id}:1')}"
    until(lambda: server.viewer.get(path).is_success)
    return path
