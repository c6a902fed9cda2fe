"""With the test kit, as agents' tools, and as the page and the example show it. The API is simulated."""

import re
import subprocess
import sys

import httpx
import pytest
from agents import function_tool
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from langchain_core.tools import tool
from pydantic_ai import Agent, ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from rollback_ledger import Catalog, InvalidInput, Ledger
from rollback_ledger.connectors.http import HttpResource
from rollback_ledger.integrations.pydantic_ai import RollbackCapability
from rollback_ledger.testing import DrillFailed, MemoryLedger, VirtualClock, drill, sweep, sweep_async
from rollback_ledger.tools import ToolCatalog
from tests.http.simulator import Api
from tests.http.support import ADA, verdicts
from tests.support.pages import code
from tests.support.tools import ROOT


def test_the_drill(scene):
    s = scene(settle=0, undo_delete_by="PUT")
    assert drill(s.customers.update, 7, {"plan": "pro"}).caveats == []
    assert drill(s.customers.delete, 7).caveats == []
    (caveat,) = drill(s.customers.create, {"name": "Bo"}).caveats
    assert "a step in doubt will need a person" in caveat
    assert s.api.records == {"/customers/7": ADA}


def test_the_drill_names_a_field_that_belongs_in_ignore(scene):
    s = scene({"tidy": lambda record: record | {"updated_at": "now"}}, settle=0)
    with pytest.raises(DrillFailed, match="in: updated_at"):
        drill(s.customers.update, 7, {"plan": "pro"})


def test_the_drill_does_not_delete_for_good(scene):
    s = scene()
    with pytest.raises(InvalidInput, match="true side effect"):
        drill(s.customers.delete, 7)
    assert s.ada == ADA


def reset(api):
    api.clear()
    api.seed("/customers/7", **ADA)


def cases_in(reports):
    return {name for name, report in reports.items() if report.status != "rolled_back"}


@pytest.mark.parametrize("etags", ["strong", None])
def test_the_sweep_on_a_server_that_lags(scene, etags):
    s = scene({"lag": 3, "flips": True, "etags": etags}, undo_delete_by="PUT")

    def flow(run):
        s.customers.update(s.customers.create({"name": "Bo"})["id"], {"plan": "pro"})
        s.customers.update(7, {"plan": "pro"})
        s.customers.delete(7)

    reports = sweep(s.actions, flow, view=lambda: s.api.records, reset=lambda: reset(s.api), clock=s.clock)
    assert cases_in(reports) == {"before 1 customers_create", "during 1 customers_create"}


async def test_the_sweep_with_an_async_client():
    clock, actions = VirtualClock(), Catalog("shop")
    api = Api(clock, lag=3)
    customers = HttpResource(actions, api.client(httpx.AsyncClient), "/customers/{id}", create_by="PUT")

    async def flow(run):
        await customers.create(8, {"name": "Bo"})
        await customers.update(8, {"plan": "pro"})
        await customers.delete(7)

    reports = await sweep_async(actions, flow, view=lambda: api.records, reset=lambda: reset(api), clock=clock)
    assert (len(reports), cases_in(reports)) == (10, set())


@pytest.mark.parametrize("kind", [httpx.Client, httpx.AsyncClient])
async def test_as_an_agents_tools(kind, sqlite_url):
    tools, api = ToolCatalog("shop", strict=True), Api(VirtualClock())
    reset(api)
    customers = HttpResource(tools, api.client(kind), "/customers/{id}", undo_delete_by="PUT", settle=0)
    calls = [
        ToolCallPart("customers_create", {"body": {"name": "Bo"}}),
        ToolCallPart("customers_update", {"id": "7", "body": {"plan": "pro"}}),
        ToolCallPart("customers_delete", {"id": 7}),
    ]

    def scripted_model(messages, info):
        if not calls:
            raise ConnectionError("the model is down")
        return ModelResponse([calls.pop(0)])

    async with Ledger(tools, sqlite_url) as ledger:
        run_ids = []
        agent = Agent(
            FunctionModel(scripted_model),
            tools=[customers.create, customers.update, customers.delete],
            capabilities=[RollbackCapability(ledger, on_run=run_ids.append)],
        )
        with pytest.raises(ConnectionError):
            await agent.run("Tidy up the customers.")
        report = await ledger.wait_async(run_ids[0], timeout=60)
    assert (verdicts(report), api.records) == (["reversed"] * 3, {"/customers/7": ADA})


def test_other_frameworks_read_the_signature(scene):
    s = scene()
    for_langchain, for_openai = tool(s.customers.update), function_tool(s.customers.update, strict_mode=False)
    assert (for_langchain.name, list(for_langchain.args)) == ("customers_update", ["id", "body"])
    assert (for_openai.name, for_openai.params_json_schema["required"]) == ("customers_update", ["id", "body"])
    assert verdicts(s.undone(lambda: for_langchain.invoke({"id": 7, "body": {"plan": "pro"}}))) == ["reversed"]


def test_a_fastapi_app_through_its_test_client():
    app, notes = FastAPI(), {}

    @app.post("/notes/", status_code=201)
    def create(note: dict):
        notes[1] = note | {"id": 1}
        return notes[1]

    @app.get("/notes/{key}")
    def read(key: int):
        if key not in notes:
            raise HTTPException(404)
        return notes[key]

    @app.delete("/notes/{key}", status_code=204)
    def delete(key: int):
        del notes[key]

    actions = Catalog("notes")
    resource = HttpResource(actions, TestClient(app), "/notes/{id}")
    with MemoryLedger(actions) as ledger:
        with ledger.run() as run:
            resource.create({"text": "a"})
        assert notes == {1: {"text": "a", "id": 1}}
        ledger.rollback(run.id)
        assert (verdicts(ledger.wait(run.id)), notes) == (["reversed"], {})


def test_the_example():
    command = [sys.executable, ROOT / "examples" / "undo_http.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    before, changed, after = re.findall(r":\n((?:  /customers.*\n)+)", printed)
    assert before == after != changed
    assert "was rolled back (3 reversed)" in printed


def test_the_first_code_on_the_page(monkeypatch, capsys):
    api = Api(VirtualClock())
    reset(api)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda self, request: api(request))
    exec(code("docs/http.md")[0], {})
    assert ("was rolled back (2 reversed)" in capsys.readouterr().out, api.records) == (True, {"/customers/7": ADA})
