"""An event from outside is either refused as `InvalidInput`, or is safe for everything that comes after."""

import json
from contextlib import closing, suppress
from copy import deepcopy
from functools import reduce
from operator import getitem

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rollback_ledger import InvalidInput, Ledger
from rollback_ledger.cli.common import connect
from rollback_ledger.history.exporting import export_lines
from rollback_processors.core import Moment, decide
from rollback_processors.families import Tree
from rollback_processors.preview import preview_of
from rollback_processors.storage import Queries, Store
from rollback_processors.storage.database import Database
from rollback_processors.timeline import timeline_of
from rollback_processors.views import report_of
from rollback_schemas.envelope import PAYLOADS, decode, decode_stored, encode, parse, reader_of, validate, wrap
from rollback_schemas.events import LEDGER_EVENTS, EventUnreadable
from rollback_schemas.limits import MAX_EVENT_BYTES, MAX_NESTING
from rollback_schemas.packing import pack, unpack
from rollback_schemas.records import model_of
from tests.support.helpdesk import Helpdesk, failing, outcome

OFTEN = settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))

WORDS = sorted(
    {
        word
        for payload in LEDGER_EVENTS
        for field in model_of(payload).model_fields.values()
        for word in (field.json_schema_extra or {}).get("enum", ())
        if word
    }
)
NAMES = sorted(
    {name for payload in LEDGER_EVENTS for name in model_of(payload).model_fields} | {"causationid", "model_config"}
)
EDGES = [
    0,
    1,
    2,
    -1,
    10_000,
    2**62 - 1,
    2**63,
    10**400,
    5e-324,
    315_360_000,
    1e308,
    "",
    "\0",
    "\ud800",
    "{0}",
    "x" * 4000,
]
TIMES = ["1970-01-01T00:00:00+23:59", "9000-12-31T23:59:59-23:59", "0001-01-01T00:00:00Z", "2030-01-01T00:00:00"]
values = st.recursive(
    st.one_of(st.sampled_from([None, True, *EDGES, *TIMES]), st.sampled_from(WORDS), st.floats(), st.text(max_size=5)),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=2),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A real run's events, as plain JSON."""
    app, url = Helpdesk(settle=0.05), f"sqlite:///{tmp_path_factory.mktemp('history')}/ledger.db"
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            app.provision()
        outcome(ledger, run)
    with connect(url) as client:
        return [json.loads(line) for line in export_lines(client.log.queries)]


def places(value, path=()):
    for key, item in value.items():
        yield (*path, key)
        if isinstance(item, dict):
            yield from places(item, (*path, key))


def mutated(draw, event):
    event = deepcopy(event)
    how = draw(st.sampled_from(["value", "value", "field", "drop", "type"]))
    if how == "type":
        # Enough fields for any type, so that each can turn up at any point in a run.
        filler = {"step": draw(st.integers(1, 3)), "by": "b", "note": "n", "outcome": "waived", "worker": "w"}
        filler |= {"until": event["time"], "deadline": "lease", "status": "reversed", "kind": "undo", "within": 1}
        return {**event, "type": draw(st.sampled_from([*PAYLOADS, "new"])), "data": filler | event["data"]}
    *parents, key = draw(st.sampled_from(list(places(event))))
    holder = reduce(getitem, parents, event)
    if how == "drop":
        del holder[key]
    else:
        holder[draw(st.sampled_from(NAMES)) if how == "field" else key] = draw(values)
    return event


def put_through_everything(bodies):
    """Returns how many were accepted."""
    accepted = []
    for body in bodies:
        with suppress(InvalidInput):
            accepted.append(decode(body if isinstance(body, bytes) else body.encode()))
    with closing(Database(None)) as database:
        store, queries = Store(database), Queries(database)
        with store.transaction() as batch:
            for event in accepted:
                assert encode(decode_stored(encode(event))) == encode(event)
                batch.append(event, 2e9)
                decide(batch.state(event.subject), Moment(2e9))
            for run_id in (run_ids := {event.subject for event in accepted}):
                for now in (2e9, 2e9 + 100, 3e9):
                    decide(batch.state(run_id), Moment(now))  # The store would only log an error in this.
                    batch.advance(run_id, Moment(now))
            for change in batch.changes:
                for message in (*change.commands(), *change.case_updates()):
                    decode_stored(encode(wrap(message, id="1", source="s", run_id="r", time=2e9)))
        for run_id in run_ids:
            run = queries.state(run_id)
            report = report_of(run)
            assert json.loads(report.model_dump_json())["run_id"] == run_id
            assert report.summary.encode()
            preview_of(Tree(run, {}), queries)
            for entry in timeline_of(queries.timeline(run_id)):
                entry.model_dump_json()
        store.rebuild()
    return len(accepted)


@OFTEN
@given(st.binary() | (st.text() | values.map(json.dumps)).map(str.encode))
def test_anything_else_is_invalid_input(body):
    with pytest.raises(InvalidInput):
        decode(body)


@OFTEN
@given(data=st.data())
def test_damaged_bytes_are_refused_or_harmless(history, data):
    body = json.dumps(data.draw(st.sampled_from(history))).encode()
    at = data.draw(st.integers(0, len(body)))
    damaged = body[:at] + data.draw(st.binary(max_size=3)) + body[at + data.draw(st.integers(0, 3)) :]
    assert put_through_everything([json.dumps(history[0]), damaged]) >= 1


@OFTEN
@given(data=st.data())
def test_whatever_is_accepted_survives_the_core_the_store_and_the_views(history, data):
    events = history[: data.draw(st.integers(4, len(history)))]
    for index in data.draw(st.sets(st.integers(0, len(events) - 1), min_size=1, max_size=3)):
        events[index] = mutated(data.draw, events[index])
    assert put_through_everything(map(json.dumps, events)) >= len(events) - 3


@OFTEN
@given(data=st.data())
def test_the_quick_reader_takes_only_what_pydantic_takes_and_reads_it_alike(history, data):
    body = json.dumps(mutated(data.draw, data.draw(st.sampled_from(history)))).encode()

    def read(how):
        with suppress(InvalidInput):
            return how(body)

    assert (event := read(decode_stored)) == read(lambda body: validate(parse(body)))
    if read(decode) is not None:
        assert encode(unpack(event.subject, pack(event))) == encode(event)


@pytest.mark.parametrize(
    "payload", [each for each in LEDGER_EVENTS if each is not EventUnreadable], ids=lambda payload: payload.TYPE
)
def test_each_event_has_a_quick_reader(payload):
    assert reader_of(payload.TYPE).type is payload


def nested(levels):
    return "[" * levels + "]" * levels


@pytest.mark.parametrize(
    "value",
    ["1e999", "-1e999", "9" * 4000, "9" * 5000, nested(MAX_NESTING - 1), nested(MAX_NESTING), nested(100_000)],
    ids=lambda value: f"{value[:6]}*{len(value)}",
)
def test_json_at_the_edges_is_refused_or_kept_as_it_is(history, value):
    first, second, *rest = map(json.dumps, history)
    second = second.replace('"laptop LT-1"', value)
    if put_through_everything([first, second, *rest]) == len(history):
        assert json.loads(encode(decode(second.encode())))["data"]["args"] == {"line": json.loads(value)}


@pytest.mark.parametrize("letter", ["x", "é"])
def test_an_event_at_the_size_limit_is_refused_or_can_be_stored(history, letter):
    brief = {
        **history[1],
        "data": {key: history[1]["data"][key] for key in ("owner", "step", "action", "reversibility")},
    }
    brief["data"]["args"] = {"line": "?"}
    body = json.dumps(brief, separators=(",", ":"))
    body = body.replace("?", letter * (MAX_EVENT_BYTES - len(body)))
    assert put_through_everything([json.dumps(history[0]), body]) >= 1
