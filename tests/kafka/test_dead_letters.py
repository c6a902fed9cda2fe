"""A dead letter that was part of a run's record gives that run a case. A stranger's does not."""

import json

import pytest

from rollback_ledger import Ledger
from rollback_ledger.casework import Casework
from rollback_ledger.cli.common import connect
from rollback_producers.kafka.writer import partition_of
from tests.support.damage import DAMAGE
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.kafka import cloud_event
from tests.support.waiting import until


def body(run_id, kind, **data):
    return json.dumps(cloud_event(run_id, kind, **data), separators=(",", ":"), sort_keys=True).encode()


def intent(run_id, owner):
    return body(run_id, "step.started", owner=owner, step=1, action="write_audit", reversibility="file_state")


@pytest.mark.parametrize("misplaced", [False, True])
def test_a_run_whose_intent_is_a_dead_letter_is_not_rolled_back(kafka, kafka_url, misplaced):
    runs = {name: damage for name, damage in DAMAGE.items() if not (misplaced and name == "junk")}
    for run_id, damage in runs.items():
        for value in (
            body(run_id, "run.started", owner="me", app="helpdesk", lease=600),
            damage(intent(run_id, "me")),
            body(run_id, "step.finished", owner="me", step=1, outcome="applied"),
            body(run_id, "run.failed", owner="me"),
        ):
            kafka.publish(kafka.topics.events, run_id, value, partition_of(run_id.encode(), 2) ^ misplaced)
    with Ledger(Helpdesk().catalog, kafka_url) as ledger, connect(kafka_url) as client:
        for run_id in runs:
            until(lambda run_id=run_id: client.log.queries.status(run_id) == "needs_human")
            assert outcome(ledger, run_id) == ["needs_human/unreadable"] * 2
        for number in (0, 1):
            Casework(client, "ana").waive(f"deep:{number}", "Seen.")
        assert client.report("deep").status == "resolved"
    keys = {f"{run_id}:0".encode() for run_id in runs}
    until(lambda: keys <= {record.key for record in kafka.records(kafka.topics.human_compensation)})
    until(lambda: len(kafka.records(kafka.topics.dead_letter)) == len(runs))


def test_a_strangers_junk_disturbs_no_run(kafka, kafka_url):
    app = Helpdesk()
    with Ledger(app.catalog, kafka_url) as ledger:
        with failing(ledger, "run"):
            app.write_audit("line")
            for damage in DAMAGE.values():
                kafka.publish(kafka.topics.events, "run", damage(intent("run", "x")), partition_of(b"run", 2))
            app.assign_policy("LT-1")
        assert outcome(ledger, "run") == ["reversed"] * 2
        assert (ledger.report("run").status, ledger.cases()) == ("rolled_back", [])
