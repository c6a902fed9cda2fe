from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1.conversion import to_binary
from cloudevents.v1.http import CloudEvent as OlderCloudEvent

from tests.support.http import cloud_event, escaped, ok

STARTED = {"owner": "o", "app": "helpdesk"}


def send(server, run_id="r", body=b'{"owner": "o", "app": "helpdesk"}', **changes):
    attributes = cloud_event("run.started", run_id) | {"data": None}
    headers = {f"ce-{name}": value for name, value in attributes.items()}
    headers |= {name.replace("_", "-"): value for name, value in changes.items()}
    return server.agent.post("/events", content=body, headers={k: v for k, v in headers.items() if v is not None})


def test_the_official_sdk_publishes_a_run_and_either_mode_repeats_it(server):
    run_id = 'Zoë\'s "50%" run/1'
    step = {"owner": "o", "step": 1, "action": "ship", "reversibility": "true_side_effect", "args": {"to": "東京"}}
    for kind, data in (("run.started", STARTED), ("step.started", step)):
        attributes = {"type": f"rollback.{kind}", "source": "sdk", "subject": run_id, "schemaversion": 2}
        event = CloudEvent(attributes | {"datacontenttype": "application/json"}, data)
        for message, is_repeat in ((to_binary_event(event), False), (to_structured_event(event), True)):
            receipt = ok(server.agent.post("/events", headers=message.headers, content=message.body))
            assert (receipt["counted"], receipt["duplicate"]) == (True, is_repeat)
    assert ok(server.agent.get(f"/runs/{escaped(run_id)}"))["steps"][0]["args"] == {"to": "東京"}


def test_the_sdks_older_interface_publishes_too(server):
    headers, body = to_binary(OlderCloudEvent({"type": "rollback.run.started", "source": "s", "subject": "r"}, STARTED))
    assert ok(server.agent.post("/events", headers=headers, content=body))["status"] == "running"


def test_headers_are_unquoted_and_then_decoded_once(server):
    for sent, run_id in (("a%2520b", "a%20b"), ('"a \\"b\\" %c3%a9"', 'a "b" é'), ("a+b", "a+b"), ("100%", "100%")):
        ok(send(server, sent))
        assert server.log.queries.status(run_id) == "running"


def test_a_structured_event_may_repeat_its_attributes_as_headers(server):
    ok(server.agent.post("/events", json=cloud_event("run.started", "r", **STARTED), headers={"ce-subject": "other"}))
    assert server.log.queries.status("r") == "running"


def test_a_mistake_is_named_and_nothing_is_recorded(server):
    for changes, status, problem in [
        ({"ce_time": None}, 422, "ce-time: an event in binary mode needs"),
        ({"ce_time": "yesterday"}, 422, "time: "),
        ({"ce_subject": "%C0%A0"}, 422, "ce-subject: it must be UTF-8"),
        ({"ce_specversion": "0.3"}, 422, "specversion: "),
        ({"ce_schemaversion": "two"}, 422, "schemaversion: "),
        ({"ce_data": "{}"}, 422, "ce-data: "),
        ({"ce_causationid": "x"}, 403, "causationid: "),
        ({"content_type": "application/xml"}, 415, "must be JSON"),
        ({"body": b'{"owner": "o", "app": "a"}, "subject": "other"'}, 422, "body: "),
        ({"body": b'{"owner": "o", "app": "a", "leese": 1}'}, 422, "data.leese: "),
        ({"body": b""}, 422, "data.owner: "),
        ({"body": b"[]"}, 422, "data"),
    ]:
        assert problem in ok(send(server, **changes), status)["detail"]
    assert list(server.log.queries.events()) == []


def test_the_document_describes_both_modes(server):
    operation = ok(server.anonymous.get("/openapi.json"))["paths"]["/api/v1/events"]["post"]
    assert {"ce-id", "ce-subject", "ce-time"} <= {parameter["name"] for parameter in operation["parameters"]}
    assert "PublishedData" in str(operation["requestBody"]["content"]["application/json"])
