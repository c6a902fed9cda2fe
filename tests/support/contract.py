import json
from functools import cache

from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from jsonschema import Draft7Validator

from schemas.generate import FOLDER


@cache
def validator(kind):
    return Draft7Validator(json.loads((FOLDER / "json" / f"{kind}.json").read_text()))


def check_event(body):
    """Returns the event's type, if both its schema and the CloudEvents SDK accept it."""
    event = json.loads(body)
    validator(event["type"]).validate(event)
    read = JSONFormat().read(CloudEvent, body)
    assert (read.get_id(), read.get_subject(), read.get_data()) == (event["id"], event["subject"], event["data"])
    return event["type"]
