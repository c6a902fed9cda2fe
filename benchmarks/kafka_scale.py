"""`make bench-kafka`: what a run costs each process on Kafka, and a ledger of 100,000 runs there."""

import asyncio
import logging
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import confluent_kafka

from benchmarks import scale, servers, standard
from benchmarks.servers import COMMAND, QUIETLY, cpu_seconds
from rollback_ledger import Ledger
from rollback_ledger.cli.common import connect
from rollback_ledger.history.exporting import export_lines
from rollback_schemas.envelope import decode
from tests.support.ports import free_port
from tools.kafka.broker import Broker

RUNS = 100_000
COSTED_RUNS = 3_000
PARTITIONS = 6
STATE_DIR = "ROLLBACK_LEDGER_KAFKA_STATE_DIR"


@contextmanager
def started(name: str, state: Path, *arguments: str) -> Iterator[subprocess.Popen[str]]:
    """A processor or a server, once it says that it is ready."""
    began = time.perf_counter()
    environment = os.environ | {STATE_DIR: str(state), "ROLLBACK_LEDGER_TOKENS": f"bench:worker@bench:{servers.TOKEN}"}
    with subprocess.Popen([*COMMAND, *arguments, *QUIETLY], stdout=subprocess.PIPE, text=True, env=environment) as each:
        try:
            if not each.stdout.readline():
                raise RuntimeError(f"{arguments[0]} did not start.")
            if name:
                print(
                    f"{name:44} ready in {time.perf_counter() - began:5.1f} s, peak {peak(each.pid):.0f} MB", flush=True
                )
            yield each
        finally:
            each.terminate()


def peak(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


async def standard_runs(url: str, runs: int) -> None:
    batch = os.urandom(3).hex()
    async with Ledger(standard.actions, url) as ledger:
        await scale.many(runs, lambda device: standard.standard_run(ledger, f"{batch}-{device}"))


def costs(url: str, folder: Path, broker: Broker) -> None:
    """Thin agents use one server. Another takes no requests, and so shows what following the ledger costs."""
    with ExitStack() as running:
        processor = running.enter_context(started("", folder / "processor", "processor", "--url", url))
        busy, idle = (running.enter_context(servers.ledger_server(url)) for _ in range(2))
        pids = {
            "the agents and their workers": os.getpid(),
            "their server": busy.pid,
            "a server that only follows": idle.pid,
            "the processor": processor.pid,
            "the broker": broker.pid,
        }
        asyncio.run(standard_runs(busy.address, COSTED_RUNS // 3))  # For the broker's compiler.
        before, began = {name: cpu_seconds(pid) for name, pid in pids.items()}, time.perf_counter()
        asyncio.run(standard_runs(busy.address, COSTED_RUNS))
        print(f"CPU time for each run, at {COSTED_RUNS / (time.perf_counter() - began):.0f} runs/s:")
        for name, pid in pids.items():
            print(f"  {name:42} {(cpu_seconds(pid) - before[name]) / COSTED_RUNS * 1000:5.1f} ms", flush=True)


def fill(broker: Broker, prefix: str, folder: Path) -> None:
    """Real runs' events under new ids, as history that a processor has already dealt with."""
    asyncio.run(scale.record_template(template := f"sqlite:///{folder}/template.db"))
    with connect(template) as client:
        events = [(decode(line).subject.encode(), line.rstrip()) for line in export_lines(client.log.queries)]
    options, topic = {"bootstrap.servers": broker.address, "log_level": 0}, f"{prefix}.events"
    producer = confluent_kafka.Producer(options | {"partitioner": "murmur2_random", "enable.idempotence": True})
    for copy in range(RUNS // scale.TEMPLATE_RUNS):
        for run_id, body in events:
            new_id = b"%d-%b" % (copy, run_id)
            producer.produce(topic, body.replace(run_id, new_id).replace(b"device-", b"%d-" % copy), new_id)
        producer.flush()
    group = confluent_kafka.Consumer(options | {"group.id": f"{prefix}.processor"})
    ends = [confluent_kafka.TopicPartition(topic, number) for number in range(PARTITIONS)]
    for end in ends:
        end.offset = group.get_watermark_offsets(end)[1]
    group.commit(offsets=ends, asynchronous=False)
    group.close()
    print(f"{RUNS:,} runs: {sum(end.offset for end in ends):,} events, {gigabytes(broker.folder / 'data', topic)}")


def gigabytes(folder: Path, prefix: str = "") -> str:
    files = (path for path in folder.glob(f"{prefix}*/*") if path.suffix in (".log", ".db"))
    return f"{sum(path.stat().st_size for path in files) / 1e9:.2f} GB"


def take_over(name: str, url: str, server: str, first: subprocess.Popen[str]) -> None:
    """From the death of a processor until new runs on every partition have been rolled back."""
    first.kill()
    began = time.perf_counter()
    asyncio.run(standard_runs(server, 64))
    print(f"{name:44} {time.perf_counter() - began:5.1f} s", flush=True)


def large_ledger(url: str, folder: Path) -> None:
    first, second, copy = (folder / name for name in ("first", "second", "server"))
    processor, port = ("processor", "--url", url), free_port()
    server, address = ("serve", "--url", url, "--port", str(port)), f"http://127.0.0.1:{port}"
    with started("A new processor", first, *processor):
        print(f"  its stores: {gigabytes(first)}")
    with started("A new server", copy, *server):
        print(f"  its copy: {gigabytes(copy)}")
    with started("The processor, restarted", first, *processor) as dying:
        with started("The server, restarted", copy, *server):
            pass
        with started("A second processor, which takes half", second, *processor), started("", copy, *server) as serving:
            take_over("Takeover of partitions that it never had", url, address, dying)
            with started("", first, *processor) as dying:
                take_over("Takeover of partitions that it had before", url, address, dying)
            print(f"The server after those runs: peak {peak(serving.pid):.0f} MB")


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:  # Not /tmp, which is often in memory.
        folder = Path(name).absolute()
        os.environ.update({STATE_DIR: str(folder / "copies"), "ROLLBACK_LEDGER_SITE": str(folder / "site")})
        os.environ["ROLLBACK_LEDGER_TOKEN"] = servers.TOKEN
        broker = Broker(folder / "broker")
        broker.start()
        try:
            small, large = (f"kafka://{broker.address}/{prefix}" for prefix in ("small", "large"))
            for url in (small, large):
                creating = ["topics", "create", "--partitions", str(PARTITIONS), "--url", url]
                subprocess.run([*COMMAND, *creating], check=True, capture_output=True)
            costs(small, folder, broker)
            fill(broker, "large", folder)
            large_ledger(large, folder)
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
