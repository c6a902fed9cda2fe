"""Spans, with the real SDK."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from opentelemetry import trace
from pydantic import SecretStr

from rollback_ledger import Catalog, Ledger, Refusal, Seen
from rollback_ledger.tools import Invocation
from tests.agents.office import Office
from tests.observing import traced_app
from tests.support.helpdesk import Cancelled, Helpdesk, failing, outcome
from tests.support.http import cloud_event, ok
from tests.support.inside import queries_of, state_of
from tests.support.kafka import start_command
from tests.support.systems import check
from tests.support.waiting import PATIENCE, until

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"
MALFORMED = ["", "x", TRACEPARENT.upper(), f"{TRACEPARENT}-x", f"ff{TRACEPARENT[2:]}", f"00-{'0' * 32}-{SPAN}-01"]


def linked(span):
    return [link.context.span_id for link in span.links]


@pytest.mark.slow
def test_a_worker_in_another_process_carries_on_the_runs_trace(url, spans, spawn, tmp_path):
    file = tmp_path / "spans.jsonl"
    worker = "worker", "tests.observing.traced_app:catalog", "--url", url
    start_command(spawn, tmp_path / "worker.log", *worker, SPANS_FILE=str(file))
    with Ledger(traced_app.catalog, url, worker=False) as ledger:
        with spans.own("request"), failing(ledger, "r"):
            traced_app.grant("ana")
        assert outcome(ledger, "r") == ["reversed"]
        stored = state_of(ledger, "r").agent.traceparent

    run, step = spans.one("run doors"), spans.one("step grant")
    assert spans.path_to(step) == ["request", "run doors", "step grant"]
    assert stored.startswith(f"00-{run.context.trace_id:032x}-{run.context.span_id:016x}-")
    theirs = {span["name"]: span for span in map(json.loads, file.read_text().splitlines())}
    assert set(theirs) == {"undo grant", "read grant", "confirm grant", "DELETE /keys"}
    assert {int(span["context"]["trace_id"], 16) for span in theirs.values()} == {run.context.trace_id}
    for name in ("undo grant", "confirm grant"):
        assert int(theirs[name]["parent_id"], 16) == step.context.span_id
        assert [int(link["context"]["span_id"], 16) for link in theirs[name]["links"]] == [step.context.span_id]
    assert theirs["DELETE /keys"]["parent_id"] == theirs["undo grant"]["context"]["span_id"]
    assert theirs["confirm grant"]["attributes"]["rollback_ledger.read"] == "change_absent"
    assert "reversed" not in file.read_text()


def test_without_an_sdk_no_event_has_a_traceparent(sqlite_url):
    desk = Helpdesk()
    passing_through = trace.NonRecordingSpan(trace.SpanContext(int(TRACE, 16), int(SPAN, 16), is_remote=True))
    with Ledger(desk.catalog, sqlite_url) as ledger:
        with trace.use_span(passing_through), failing(ledger, "r"):
            desk.provision()
        outcome(ledger, "r")
        assert not any(b"traceparent" in row[3] for row in queries_of(ledger).rows_of("r"))


@pytest.mark.parametrize("probe_is_async", [False, True])
async def test_own_spans_nest_in_async_actions_and_handlers(sqlite_url, spans, probe_is_async):
    catalog, keys = Catalog("doors"), set()

    async def revoke(step):
        with spans.own("revoking"):
            keys.discard(step.args["user"])

    def probe(step):
        with spans.own("probing"):
            return Seen.APPLIED if step.args["user"] in keys else Seen.REVERSED

    async def probe_async(step):
        return probe(step)

    @catalog.stateful_external(reverse=revoke, probe=probe_async if probe_is_async else probe, settle=0)
    async def grant(user: str) -> None:
        await asyncio.sleep(0)
        with spans.own("granting"):
            keys.add(user)

    async with Ledger(catalog, sqlite_url) as ledger:
        with suppress(Cancelled):
            async with ledger.run("r"):
                await asyncio.gather(grant("ana"), grant("ben"))
                raise Cancelled
        assert trace.get_current_span() is trace.INVALID_SPAN
        await ledger.wait_async("r", PATIENCE)

    step = ["run doors", "step grant"]
    assert [spans.path_to(span) for span in spans.all("granting")] == [[*step, "granting"]] * 2
    assert [spans.path_to(span) for span in spans.all("revoking")] == [[*step, "undo grant", "revoking"]] * 2
    assert {spans.path_to(span)[-2] for span in spans.all("probing")} == {"step grant", "read grant", "confirm grant"}


def test_steps_on_other_threads_and_deferred_ones_lie_in_the_run(sqlite_url, spans):
    desk = Helpdesk()
    with Ledger(desk.catalog, sqlite_url) as ledger, ledger.run() as run, ThreadPoolExecutor(1) as pool:
        run.defer(desk.ship_laptop, "1 Main St")
        with spans.own("planning"):
            pool.submit(run.bind(desk.write_audit), "a line").result()
        assert pool.submit(trace.get_current_span).result() is trace.INVALID_SPAN

    assert spans.path_to(spans.one("step write_audit")) == ["run helpdesk", "planning", "step write_audit"]
    assert spans.path_to(spans.one("step ship_laptop")) == ["run helpdesk", "step ship_laptop"]
    assert spans.one("run helpdesk").attributes["rollback_ledger.outcome"] == "completed"


def test_an_invocations_steps_lie_in_the_frameworks_own_spans(sqlite_url, spans):
    with Ledger(Office().tags, sqlite_url) as ledger:
        with Invocation(ledger) as invocation, spans.own("tool node"):
            invocation.call("write_audit", {"line": "x"}, lambda: "written", "call-1")
        assert state_of(ledger, invocation.run.id).agent.traceparent is not None

    assert spans.path_to(spans.one("step write_audit")) == ["run office", "tool node", "step write_audit"]
    assert spans.one("step write_audit").attributes["rollback_ledger.call_id"] == "call-1"


def test_children_and_resumed_runs_elsewhere_are_tied_to_their_origin(url, spans):
    with Ledger(Catalog("first"), url) as first, first.run("r") as run:
        handle = run.handle
        run.pause(600)
    with Ledger(Catalog("first"), url) as second, Ledger(Catalog("other"), url) as other:
        with other.run(parent=handle):
            pass
        with spans.own("approval"), second.resume("r"):
            pass

    origin = spans.one("run first")
    assert origin.attributes["rollback_ledger.outcome"] == "paused"
    assert spans.path_to(spans.one("run other")) == ["run first", "run other"]
    assert spans.path_to(spans.one("resume first")) == ["approval", "resume first"]
    assert linked(spans.one("run other")) == linked(spans.one("resume first")) == [origin.context.span_id]


def test_no_span_holds_an_argument_a_result_or_an_errors_text(sqlite_url, spans):
    catalog = Catalog("vault")

    def undo(step):
        raise OSError(f"cannot remove {step.args['name']}")

    @catalog.file_state(undo=undo, attempts=1)
    def store(name: str, password: SecretStr) -> str:
        if name.endswith("2"):
            raise ValueError(f"{name} {password.get_secret_value()}")
        return "private result"

    with Ledger(catalog, sqlite_url) as ledger:
        with pytest.raises(ValueError, match="private"), ledger.run("r"):
            store("private 1", SecretStr("private password"))
            store("private 2", SecretStr("private password"))
        outcome(ledger, "r")
        with pytest.raises(Refusal), ledger.run("r"):
            pass

    assert "private" not in "".join(span.to_json() for span in spans.all())
    assert sorted(f"{span.name}: {span.attributes.get('error.type')}" for span in spans.all()) == [
        *("run vault: Refusal", "run vault: ValueError"),
        *("step store: None", "step store: ValueError"),
        *("undo store: raised", "undo store: raised"),
    ]


def test_the_span_of_an_undo_that_hangs_ends_with_its_timeout(sqlite_url, spans):
    catalog, let_go = Catalog("slow"), threading.Event()

    @catalog.file_state(undo=lambda step: let_go.wait(2 * PATIENCE), attempts=1, timeout=0.2)
    def write() -> None:
        pass

    with Ledger(catalog, sqlite_url, drain=0) as ledger:
        with failing(ledger):
            write()
        until(lambda: "timed_out" in [span.attributes.get("error.type") for span in spans.all("undo write")])
        let_go.set()


def test_a_later_check_has_a_trace_of_its_own_that_links_to_the_step(sqlite_url, spans):
    desk = Helpdesk(settle=0)
    with Ledger(desk.catalog, sqlite_url) as ledger:
        with failing(ledger, "r"):
            desk.assign_policy("LT-1")
        outcome(ledger, "r")
        check(ledger, "r:1")

    checking = spans.one("check assign_policy")
    assert (checking.parent, linked(checking)) == (None, [spans.one("step assign_policy").context.span_id])


def publish(server, event, *, binary):
    if not binary:
        return ok(httpx.post(f"{server}/api/v1/events", json=event, trust_env=False))
    headers = {f"ce-{name}": value for name, value in event.items() if name != "data"}
    return ok(httpx.post(f"{server}/api/v1/events", json=event["data"], headers=headers, trust_env=False))


@pytest.mark.parametrize("binary", [False, True])
def test_an_agent_in_another_language_gives_its_trace_and_labels(http_url, spans, binary):
    desk, labels = Helpdesk(), {"version": "7", "team": "東京"}
    step = {"step": 1, "action": "write_audit", "reversibility": "file_state", "args": {"line": "x"}}
    started = cloud_event("run.started", "r", owner="o", app="helpdesk", labels=labels)
    with Ledger(desk.catalog, http_url) as ledger:
        publish(http_url, started | {"traceparent": TRACEPARENT}, binary=binary)
        publish(http_url, cloud_event("step.started", "r", owner="o", **step), binary=binary)
        publish(http_url, cloud_event("step.finished", "r", owner="o", step=1, outcome="applied"), binary=binary)
        publish(http_url, cloud_event("run.failed", "r", owner="o"), binary=binary)
        assert outcome(ledger, "r") == ["reversed"]
        assert ledger.report("r").labels == labels

    undo = spans.one("undo write_audit")
    assert (undo.context.trace_id, undo.parent.span_id) == (int(TRACE, 16), int(SPAN, 16))


def test_a_malformed_traceparent_is_ignored_and_loses_no_event(http_url):
    sent = [(value, binary) for value in MALFORMED for binary in (False, True)]
    sent += [("%ff", True), *((value, False) for value in (7, None, [TRACEPARENT], {"a": 1}, f"{TRACEPARENT}\n"))]
    with Ledger(Catalog("reader"), http_url, worker=False) as ledger:
        for number, (value, binary) in enumerate([*sent, (f"01{TRACEPARENT[2:]}-more", False)]):
            event = cloud_event("run.started", f"r{number}", owner="o", app="app") | {"traceparent": value}
            assert publish(http_url, event, binary=binary)["counted"]
        stored = [state_of(ledger, f"r{number}").agent.traceparent for number in range(len(sent) + 1)]
    assert stored == [*[None] * len(sent), TRACEPARENT]
