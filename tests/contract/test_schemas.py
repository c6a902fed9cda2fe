import pytest
import yaml
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from jsonschema import Draft7Validator

from rollback_ledger import Ledger
from rollback_ledger.casework import Casework
from rollback_ledger.cli.common import connect
from rollback_ledger.connectors.files import FileActions
from rollback_ledger.history.exporting import export_lines
from rollback_schemas.envelope import PAYLOADS, decode
from rollback_schemas.topics import Topics
from schemas.generate import FOLDER, generated
from tests.support.contract import check_event, validator
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.waiting import until


def channels():
    """The published document's messages for each topic."""
    document = yaml.safe_load((FOLDER / "asyncapi.yaml").read_text())
    messages = document["components"]["messages"]
    return {
        channel["address"]: [messages[name] for name in channel["messages"]]
        for channel in document["channels"].values()
    }


def live_a_little(url):
    app = Helpdesk(settle=0.05)
    files = FileActions(app.catalog)
    with Ledger(app.catalog, url) as ledger:
        with ledger.run("paused") as run:
            run.defer(app.ship_laptop, "2 Side St")
            run.pause(3600)
        with ledger.resume("paused"):
            pass
        with failing(ledger, "failed") as run:
            files.write("notes", "x")
            app.provision()
        assert outcome(ledger, run)[-1] == "needs_human/irreversible"


def test_the_published_files_are_up_to_date():
    published = [FOLDER / "asyncapi.yaml", *FOLDER.glob("json/*")]
    assert {str(path.relative_to(FOLDER)): path.read_text() for path in published} == generated(), "Run `make schemas`."


def test_every_type_has_a_valid_schema_and_every_topic_a_channel():
    for kind in PAYLOADS:
        Draft7Validator.check_schema(validator(kind).schema)
    assert set(channels()) == set(Topics("{prefix}").all)
    assert {message.get("name") for messages in channels().values() for message in messages} == {*PAYLOADS, None}


def test_what_the_ledger_stores_fits_the_schemas_and_cloudevents(sqlite_url):
    live_a_little(sqlite_url)
    with connect(sqlite_url) as client:
        Casework(client, "operator").waive("failed:4", "It never left.")
        kinds = {check_event(body) for body in export_lines(client.log.queries)}
    assert kinds >= {"rollback.run.paused", "rollback.undo.reported", "rollback.confirmation", "rollback.case.resolved"}


def test_what_is_on_each_kafka_topic_is_what_the_asyncapi_document_says(kafka, kafka_url):
    live_a_little(kafka_url)
    with kafka.cluster.producer() as producer:
        producer.send(kafka.topics.events, b"not an event", b"key").get()
    for address, messages in channels().items():
        topic = address.format(prefix=kafka.topics.prefix)
        for record in until(lambda topic=topic: kafka.records(topic)):
            if topic == kafka.topics.dead_letter:
                headers = {name: value.decode() for name, value in record.headers}
                Draft7Validator(messages[0]["headers"]).validate(headers)
            elif record.value != b"not an event":
                assert check_event(record.value) in [message["name"] for message in messages]


def test_an_event_that_the_cloudevents_sdk_wrote_is_read():
    attributes = {"type": "rollback.run.started", "source": "sdk", "subject": "run-1"}
    event = decode(JSONFormat().write(CloudEvent(attributes, {"owner": "token", "app": "helpdesk"})))
    assert (event.subject, event.data.app) == ("run-1", "helpdesk")


@pytest.mark.parametrize(
    "mistake", [{"seen": "gone"}, {"step": 0}, {"step": "1"}, {"command": None}, {"retry_after": -1}], ids=str
)
def test_a_schema_catches_an_authors_mistake(mistake):
    data = {"step": 1, "command": "c", "seen": "reversed"}
    event = {"specversion": "1.0", "id": "1", "source": "s", "subject": "r", "time": "2030-01-01T00:00:00Z"}
    schema = validator(event.setdefault("type", "rollback.confirmation"))
    assert schema.is_valid({**event, "data": data})
    assert not schema.is_valid({**event, "data": data | mistake})
