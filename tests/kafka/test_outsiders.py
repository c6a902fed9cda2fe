"""Programs that have none of our code: what they read, what they write, and what becomes of their bad records."""

import ast
import json
import sys

import pytest
from confluent_kafka import Producer

from rollback_ledger import EXTERNAL, Catalog, Ledger
from rollback_ledger.casework import Casework
from rollback_ledger.cli.common import connect
from rollback_producers.kafka.writer import partition_of
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import cloud_event
from tests.support.tools import ROOT
from tests.support.waiting import PATIENCE, until

EXAMPLE = ROOT / "examples" / "outside_poller.py"


def policies_in(folder, *, reverse_works=True, **options):
    catalog = Catalog("helpdesk")
    folder.mkdir(exist_ok=True)

    def unassign(step):
        if reverse_works:
            (folder / step.args["device"]).unlink(missing_ok=True)

    @catalog.stateful_external(reverse=unassign, probe=EXTERNAL, creates=True, **options)
    def assign_policy(device: str, policy: str) -> None:
        (folder / device).write_text(policy)

    return catalog, assign_policy


def test_the_example_poller_confirms_what_is_gone_and_nothing_else(kafka, kafka_url, tmp_path, spawn):
    imports = [
        node for node in ast.walk(ast.parse(EXAMPLE.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert not any("rollback" in ast.unparse(node) for node in imports)
    folder = tmp_path / "policies"
    catalog, assign_policy = policies_in(folder, settle=0.2)
    options = ["--prefix", kafka.topics.prefix, "--app", "helpdesk", "--action", "assign_policy", "--folder", folder]
    spawn(sys.executable, EXAMPLE, kafka.address, *options)
    runs = [f"run-{number}" for number in range(6)]
    with Ledger(catalog, kafka_url) as ledger:
        for run_id in runs:
            with failing(ledger, run_id):
                assign_policy(run_id, "baseline")
        with failing(ledger, "overwritten"):
            assign_policy("shared", "baseline")
            (folder / "shared").write_text("someone else's")
        assert [outcome(ledger, run_id) for run_id in runs] == [["reversed"]] * 6
        assert outcome(ledger, "overwritten") == ["needs_human/conflict"]
    assert [path.name for path in folder.iterdir()] == ["shared"]
    answers = kafka.records(kafka.topics.confirmations)
    assert any(record.partition != partition_of(record.key, 2) for record in answers), "librdkafka agreed by chance"


def test_a_stale_duplicate_or_early_confirmation_closes_nothing(kafka, kafka_url, tmp_path):
    catalog, assign_policy = policies_in(
        tmp_path / "policies", reverse_works=False, settle=3600, confirm_within=7200, poll_every=0.05
    )
    topic = kafka.topics.commands("stateful_external")

    def command(number):
        until(lambda: len(kafka.records(topic)) > number)
        return kafka.messages(topic)[number]["data"]

    def confirm(command_id, seen):
        event = cloud_event("run", "confirmation", step=1, command=command_id, seen=seen)
        kafka.publish(kafka.topics.confirmations, "run", event)
        return event

    with Ledger(catalog, kafka_url, drain=0) as ledger, connect(kafka_url) as client:
        with failing(ledger, "run"):
            assign_policy("LT-1", "baseline")
        sent = [confirm("never-issued", "reversed"), confirm(command(0)["id"], "applied")]
        assert [command(number)["kind"] for number in range(3)] == ["probe", "undo", "probe"]
        sent += [confirm(command(0)["id"], "reversed"), confirm(command(1)["id"], "reversed")]
        sent += [confirm(command(2)["id"], "reversed"), confirm(command(2)["id"], "reversed")]
        kafka.publish(kafka.topics.confirmations, "run", sent[-2])
        sent += [confirm(command(3)["id"], "reversed")]
        command(4)

        client.log.sync()
        counted = [
            (change.event.id, change.after.refusal is None)
            for change in client.log.queries.timeline("run")
            if change.event.source == "outsider"
        ]
        expected = [False, True, False, False, True, False, True]
        assert counted == [(event["id"], counts) for event, counts in zip(sent, expected, strict=True)]
        assert ledger.report("run").steps[0].status == "reversing", "two reads do not span `settle`"


def test_a_case_and_its_changes_reach_the_human_compensation_topic(kafka, kafka_url):
    app, topic = Helpdesk(), kafka.topics.human_compensation
    with Ledger(app.catalog, kafka_url) as ledger, connect(kafka_url) as client:
        with failing(ledger, "onboard-42") as run:
            app.provision()
        outcome(ledger, run)
        Casework(client, "desk").claim("onboard-42:3")
        Casework(client, "desk").resolve("onboard-42:3", "Returned.")
    until(lambda: len(kafka.records(topic)) == 3)
    assert {record.key for record in kafka.records(topic)} == {b"onboard-42:3"}
    updates = [message["data"] for message in kafka.messages(topic)]
    assert [update["change"] for update in updates] == ["opened", "claimed", "closed"]
    assert {name: updates[0]["case"][name] for name in ("args", "result", "failure", "detail", "next_steps")} == {
        "args": {"address": "1 Main St"},
        "result": {"tracking": "TRK-1"},
        "failure": "Cancelled: the hire was cancelled",
        "detail": "It happened, and no call can undo it.",
        "next_steps": ["Intercept TRK-1 on its way to 1 Main St."],
    }
    for reversibility, action in (("file_state", "write_audit"), ("stateful_external", "assign_policy")):
        topic = kafka.topics.commands(reversibility)
        assert {message["data"]["action"] for message in kafka.messages(topic)} == {action}


@pytest.mark.parametrize("topic_name", ["events", "confirmations"])
def test_bad_records_become_dead_letters_and_stop_nothing(kafka, topic_name):
    kafka.create_topics(partitions=1).start_processor()
    topic = getattr(kafka.topics, topic_name)
    good = cloud_event("run", "confirmation", step=1, command="c", seen="reversed")
    bad = [
        ("run", b"\xff\xfe not JSON", "not valid JSON"),
        ("run", b"x" * 2_000_000, "the limit is 256 KiB"),
        ("run", b"[" * 5_000, "levels of nesting"),
        ("run", None, "has no value"),
        (None, None, "has no value"),
        (None, good, "has no key"),
        ("another-run", good, "key is not the run id"),
        ("run", cloud_event("run", "confirmation", step=0), "data.step"),
    ]
    if topic_name == "confirmations":
        bad.append(("run", cloud_event("run", "verdict", step=1, status="reversed"), "takes only"))
    app = Helpdesk()
    with Ledger(app.catalog, kafka.url) as ledger:
        for key, value, _ in bad:
            kafka.publish(topic, key, value)
        with failing(ledger, "run"):
            app.assign_policy("LT-1")
        assert outcome(ledger, "run") == ["reversed"]

    until(lambda: len(kafka.records(kafka.topics.dead_letter)) >= len(bad))
    letters, originals = kafka.records(kafka.topics.dead_letter), kafka.records(topic)[: len(bad)]
    for letter, original, (_, _, reason) in zip(letters, originals, bad, strict=True):
        headers = {name: value.decode() for name, value in letter.headers}
        assert reason in headers["rollback-reason"]
        assert headers["rollback-origin"] == f"{topic}:0:{original.offset}"
        assert headers["rollback-original-bytes"] == str(len(original.value or b""))
        assert (letter.key, letter.value) == (original.key, (original.value or b"")[: 512 * 1024])


def test_misplaced_and_compressed_events_count_once(kafka, kafka_url):
    app, codecs = Helpdesk(), ["gzip", "snappy", "lz4", "zstd"]
    with Ledger(app.catalog, kafka_url) as ledger, connect(kafka_url) as client:
        for codec in codecs:
            with ledger.run(codec):
                app.write_audit(codec)
            request = cloud_event(codec, "run.rollback-requested", by="outsider", reason="compressible " * 100)
            elsewhere = 1 - partition_of(codec.encode(), 2)
            kafka.publish(kafka.topics.events, codec, request, elsewhere, **{"compression.type": codec})
        until(lambda: all(ledger.report(codec).status == "rolled_back" for codec in codecs))
        client.log.sync()
        assert [change.event.source for change in client.log.queries.timeline("zstd")].count("outsider") == 1
    assert app.lines == []


def test_a_transactions_marker_is_not_taken_for_lag_or_loss(kafka):
    kafka.create_topics(partitions=1).start_processor()
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": kafka.topics.prefix})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    started = cloud_event("run", "run.started", app="outsider", owner="me", lease=1)
    producer.produce(kafka.topics.events, json.dumps(started), "run")
    producer.commit_transaction(PATIENCE)
    with Ledger(Helpdesk().catalog, kafka.url) as ledger:
        # The lease lapses only once the processor sees that it has read everything.
        assert ledger.wait("run", PATIENCE).status == "rolled_back"
