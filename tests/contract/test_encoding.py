"""Nothing is written that its reader, or an import, would refuse."""

import json
from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from pydantic_core import to_json

from rollback_ledger import InvalidInput
from rollback_ledger.cli.common import connect
from rollback_ledger.testing import VirtualClock
from rollback_ledger.testing.memory_log import MemoryLog
from rollback_producers.authors import Author
from rollback_schemas import events
from rollback_schemas.commands import Command
from rollback_schemas.envelope import decode, decode_stored, encode, wrap
from rollback_schemas.limits import MAX_NESTING
from rollback_schemas.packing import pack, unpack
from rollback_schemas.records import Extras
from tests.support.inside import SERVED

STEP = {"owner": "o", "step": 1}
INTENT = {**STEP, "action": "a", "reversibility": "file_state"}
ANSWER = {"step": 1, "command": "c"}
HOLDERS = {
    "argument": lambda value: events.StepStarted(**INTENT, args={"name": value}),
    "deferred argument": lambda value: events.StepDeferred(**INTENT, args={"name": value}),
    "snapshot before": lambda value: events.StepStarted(**INTENT, before=value),
    "expected snapshot": lambda value: events.StepStarted(**INTENT, expected=(value,)),
    "result": lambda value: events.StepFinished(**STEP, outcome="applied", result=value),
    "snapshot after": lambda value: events.StepFinished(**STEP, outcome="applied", expected=(value,)),
    "confirmation": lambda value: events.Confirmation(**ANSWER, seen="changed", value=(value,)),
    "reading": lambda value: events.UndoReported(
        **ANSWER, outcome="skipped", before=events.Reading(seen="changed", value=(value,))
    ),
    "unknown field": lambda value: events.RunRenewed(owner="o", extras=Extras(new=value)),
}
each_holder = pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)


def nested(levels, text="x"):
    value = text
    for level in range(levels):
        value = [text, value] if level % 2 else {text: value}
    return value


def event(data, run_id="run"):
    return wrap(data, id="1", source="test", run_id=run_id, time=2e9)


@each_holder
@pytest.mark.parametrize(
    "value",
    [nested(70), deque([nested(240)]), nested(70, "]]"), nested(70, '\\"]}\\'), nested(300), 10**5000, [-(10**5000)]],
    ids=["deep", "deque", "brackets in text", "escapes", "too deep to write", "integer", "negative"],
)
@pytest.mark.parametrize("write", [encode, pack])
def test_what_cannot_be_read_is_not_written(holder, value, write):
    with pytest.raises(InvalidInput):
        write(event(holder(value)))


@each_holder
@pytest.mark.parametrize(
    "value",
    [nested(MAX_NESTING), nested(MAX_NESTING, "[{"), [{"a": []}] * 500, "[" * 500, "7" * 9000, 10**4200],
    ids=["deepest", "brackets in text", "wide", "only brackets", "digits in text", "long integer"],
)
def test_what_is_within_the_limits_is_written_and_read(holder, value):
    assert decode(encode(event(holder(value)))).data == holder(value)
    assert unpack("run", pack(event(holder(value)))) == event(holder(value))


@pytest.mark.parametrize("write", [encode, pack])
@pytest.mark.parametrize(
    ("data", "field"),
    [
        (events.RunRenewed(owner=""), "data.owner"),
        (events.StepStarted(**INTENT, call_id="x" * 201), "data.call_id"),
        (events.StepStarted(**INTENT, terms=events.Terms(settle=-1)), "data.terms.settle"),
        (events.StepFinished(owner="o", step=10_001, outcome="applied"), "data.step"),
        (events.ChildJoined(handle=f"rl1.{'0' * 32}.0.0.0.0.run\n", child="c", app="a"), "data.handle"),
    ],
)
def test_a_field_past_its_bounds_is_named_and_not_written(data, field, write):
    with pytest.raises(InvalidInput, match=field):
        write(event(data))


@pytest.mark.parametrize("name", ["newer", "cls", "extras"])
def test_a_newer_writers_field_survives_a_row_and_an_answer(name):
    raw = json.loads(encode(event(events.StepStarted(**INTENT))))
    raw["data"][name] = raw[name] = {"kept": True}
    read = unpack("run", pack(decode(json.dumps(raw).encode())))
    assert json.loads(encode(read)) == raw
    answer = TypeAdapter(events.StepStarted)
    assert answer.validate_json(answer.dump_json(read.data)) == read.data


def test_a_subclass_of_str_is_written_as_its_text():
    class Owner(str):
        pass

    assert unpack("run", pack(event(events.RunRenewed(owner=Owner("o"))))).data.owner == "o"


def test_a_row_leaves_out_the_defaults_and_others_are_given_them():
    started = event(events.StepStarted(**INTENT))
    assert json.loads(pack(started))["data"] == INTENT | {"terms": {}}
    assert json.loads(encode(unpack("run", pack(started))))["data"]["terms"]["attempts"] == 5


@settings(max_examples=200, deadline=None)
@given(st.sampled_from(list(HOLDERS.values())), st.integers(60, 70), st.text('"\\[]{}u', max_size=6))
def test_the_writer_and_the_reader_agree(holder, levels, text):
    written = event(holder(nested(levels, text)))
    try:
        decode(to_json(written.spelled_out()))
    except InvalidInput:
        with pytest.raises(InvalidInput):
            encode(written)
    else:
        encode(written)


def test_a_run_id_that_an_import_would_refuse_is_not_written():
    with pytest.raises(InvalidInput, match="control character"):
        encode(event(events.RunRenewed(owner="o"), "run\n"))


def test_a_command_may_be_deeper_than_an_event_but_not_unreadable():
    def command(levels):
        words = dict.fromkeys(("id", "kind", "purpose", "app", "run_id", "method", "idempotency_key"), "x")
        flags = {"in_doubt": False, "first_call": True, "timeout": 1}
        return event(
            Command(step=1, action="a", reversibility="file_state", **words, **flags, args={"name": nested(levels)})
        )

    assert decode_stored(encode(command(100))) == command(100)
    with pytest.raises(InvalidInput):
        encode(command(220))


def refuses_one_event_alone(log):
    author = Author("test", VirtualClock())
    sent = [log.append(author.event("run", events.RunStarted(owner="o", app="app", lease=600)))]
    sent.append(log.append(author.event("run", events.StepStarted(**INTENT))))
    with pytest.raises(InvalidInput, match="nesting"):
        log.append(author.event("run", HOLDERS["result"](nested(240))))
    sent.append(log.append(author.event("run", HOLDERS["result"]("fine"))))
    assert [future.result().refusal for future in sent] == [None] * 3
    assert SERVED.get(log.url, log).rebuild() == 3


def test_a_log_refuses_the_one_event_and_takes_the_others(url):
    with connect(url, create=True) as client:
        refuses_one_event_alone(client.log)


def test_so_does_the_ledger_in_memory():
    refuses_one_event_alone(MemoryLog(VirtualClock()))
