"""A poller that uses nothing of Rollback Ledger's: it reads probe commands, and publishes what it sees.

    pip install confluent-kafka
    python examples/outside_poller.py localhost:9092 --app helpdesk --action assign_policy --folder policies

It serves an action declared with `probe=EXTERNAL`. The outside system here is a folder that has a file for each
device, which holds the name of the device's policy. Replace `read_real_state` with a read of yours.

It is asked before the reverse call too. Only a change that some read has shown as "applied" can be confirmed as gone.
"""

import argparse
import json
import signal
import uuid
from datetime import UTC, datetime
from pathlib import Path

from confluent_kafka import Consumer, Producer


def read_real_state(args: dict, folder: Path) -> str:
    """Read it now, and never from a cache: the answer must be no older than its command."""
    policies = {path.name: path for path in folder.iterdir()}
    if args["device"] not in policies:
        return "reversed"
    return "applied" if policies[args["device"]].read_text() == args["policy"] else "changed"


def answer(command: dict, folder: Path) -> dict:
    try:
        # The arguments are enough to find the change. Say True if your read needs command["result"], which can be lost.
        reading = {"seen": read_real_state(command["args"], folder), "needs_result": False}
    except Exception as error:
        reading = {"seen": "unknown", "detail": repr(error)[:1000]}  # Never guess.
    return {
        "specversion": "1.0",
        "id": str(uuid.uuid4()),
        "source": "examples/outside-poller",
        "type": "rollback.confirmation",
        "subject": command["run_id"],
        "time": datetime.now(UTC).isoformat(),
        "data": {"step": command["step"], "command": command["id"], **reading},
    }


def probe_for_us(value: bytes | None, app: str, action: str) -> dict | None:
    """The topic carries other apps' commands too, and undo commands, which are a worker's."""
    try:
        command = json.loads(value or b"")["data"]
        wanted = (command["app"], command["action"], command["kind"], command["method"])
    except (ValueError, KeyError, TypeError):
        return None
    return command if wanted == (app, action, "probe", "external") else None


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer the probe commands of one action.")
    parser.add_argument("brokers")
    parser.add_argument("--prefix", default="rollback")
    parser.add_argument("--app", required=True)
    parser.add_argument("--action", required=True)
    parser.add_argument("--folder", type=Path, required=True)
    options = parser.parse_args()

    connection = {"bootstrap.servers": options.brokers}
    group = f"{options.prefix}.outside-poller/{options.app}/{options.action}"
    consumer = Consumer({**connection, "group.id": group, "auto.offset.reset": "earliest"})
    producer = Producer({**connection, "enable.idempotence": True})
    consumer.subscribe([f"{options.prefix}.commands.stateful-external"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # An answer that is lost does no harm: its command expires, and the processor asks again.
        while True:
            record = consumer.poll(0.5)
            producer.poll(0)
            if record is None or record.error():
                continue
            if command := probe_for_us(record.value(), options.app, options.action):
                confirmation = json.dumps(answer(command, options.folder))
                producer.produce(f"{options.prefix}.confirmations", confirmation, key=command["run_id"])
    except KeyboardInterrupt:
        producer.flush(5)
    finally:
        consumer.close()


if __name__ == "__main__":
    main()
