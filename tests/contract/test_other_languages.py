"""Runs the shell, JSON and Python of docs/other-languages.md as they are printed."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from rollback_ledger import Ledger
from rollback_ledger.cli.common import connect
from rollback_ledger.server.running import serving
from rollback_ledger.server.tokens import Role, add_token, load_tokens
from tests.support.contract import check_event
from tests.support.helpdesk import outcome
from tests.support.pages import code
from tests.support.tools import require
from tests.support.waiting import until


def blocks(language):
    return code("docs/other-languages.md", language)


TO_KAFKA, OVER_HTTP = blocks("sh")
*RUN, CONFIRMATION = blocks("json")


@pytest.fixture
def assigned():
    """The simulated outside system, just after the agent's step."""
    return {"LT-1001"}


@pytest.fixture
def catalog(assigned, monkeypatch):
    monkeypatch.setitem(sys.modules, "mdm", SimpleNamespace(unassign=assigned.discard))
    exec(*blocks("python"), names := {})
    return names["actions"]


def publish(function, topic, event, **environment):
    script = f"{function}\npublish {topic} onboard-42"
    subprocess.run(["sh", "-ec", script], input=event, text=True, check=True, env=os.environ | environment)


def play(ledger, assigned, send, probes):
    for event in RUN:
        send("events", event)
    answered = set()

    def poll():
        for command in probes():
            if command["id"] not in answered:
                answered.add(command["id"])
                seen = "applied" if command["args"]["device"] in assigned else "reversed"
                send("confirmations", CONFIRMATION.replace("COMMAND_ID", command["id"]).replace("reversed", seen))
        return answered and ledger.report("onboard-42").status.settled

    until(poll)
    assert (outcome(ledger, "onboard-42"), assigned) == (["reversed", "needs_human/irreversible"], set())
    assert ledger.cases()[0].next_steps == ["Ask fulfilment to stop the parcel to 1 Main St."]


def test_the_samples_fit_the_schemas():
    assert len({check_event(event) for event in (*RUN, CONFIRMATION)}) == 5


def test_with_kcat(kafka, kafka_url, broker, catalog, assigned):
    require("kcat", "install it with your package manager")

    def send(topic, event):
        publish(TO_KAFKA, topic, event, BROKER=broker.address, PREFIX=kafka.topics.prefix)

    def probes():
        commands = [
            json.loads(record.value)["data"] for record in kafka.records(kafka.topics.commands("stateful_external"))
        ]
        return [command for command in commands if (command["kind"], command["method"]) == ("probe", "external")]

    with Ledger(catalog, kafka_url) as ledger:
        play(ledger, assigned, send, probes)


def test_with_curl(sqlite_url, catalog, assigned, tmp_path):
    require("curl", "install it with your package manager")
    roles = {"events": Role.AGENT, "confirmations": Role.POLLER}
    tokens = {topic: add_token(tmp_path / "tokens", str(role), role) for topic, role in roles.items()}

    def send(topic, event):
        publish(OVER_HTTP, topic, event, SERVER=server, TOKEN=tokens[topic], no_proxy="*")

    def probes():
        headers = {"Authorization": f"Bearer {tokens['confirmations']}"}
        return httpx.get(f"{server}/api/v1/probes", headers=headers, trust_env=False, timeout=60).json()["items"]

    with (
        Ledger(catalog, sqlite_url) as ledger,
        connect(sqlite_url) as client,
        serving(client.log, port=0, tokens=load_tokens(tmp_path / "tokens", "")) as server,
    ):
        play(ledger, assigned, send, probes)
