"""Apache Kafka brokers on loopback, without Docker. `make kafka` runs this file, and the tests import it."""

import argparse
import base64
import fcntl
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

HOW_TO_INSTALL = "install Java 17 or later and Maven (apt install default-jre-headless maven, or brew install maven)"

_POM = Path(__file__).with_name("pom.xml")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollback-ledger" / "broker"
_JAVA = (
    *("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),  # A quarter of the time to start.
)
_SECONDS_TO_START = 150


class BrokerError(Exception):
    pass


class Broker:
    """Keeps its data in `folder`, so it can be stopped and started again."""

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        *,
        secured: tuple[str, ...] = (),
        properties: dict[str, str] | None = None,
    ) -> None:
        """`secured` names further protocols to listen on, such as SASL_SSL. Their ports are in `ports`."""
        protocols = ("PLAINTEXT", "CONTROLLER", *secured)
        self.folder = folder.absolute()
        self.ports = dict(zip(protocols, _free_ports(len(protocols)), strict=True))
        self.ports["PLAINTEXT"] = port or self.ports["PLAINTEXT"]
        self.address = f"127.0.0.1:{self.ports['PLAINTEXT']}"
        self.log = self.folder / "broker.log"
        self._properties = properties or {}
        self._cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._nodes = [self]
        self._process: subprocess.Popen[bytes] | None = None
        self._reaper: subprocess.Popen[bytes] | None = None

    @property
    def node_id(self) -> int:
        return self._nodes.index(self) + 1

    @property
    def pid(self) -> int | None:
        return self._process and self._process.pid

    @staticmethod
    def start_together(brokers: list["Broker"]) -> None:
        """As one cluster, in which each is also a controller. None is ready until most of them are running."""
        for broker in brokers:
            broker._nodes = brokers
        with ThreadPoolExecutor(len(brokers)) as threads:
            list(threads.map(Broker.start, brokers))

    def start(self) -> None:
        """Return once it accepts clients."""
        self.folder.mkdir(parents=True, exist_ok=True)
        configuration = self.folder / "server.properties"
        configuration.write_text("".join(f"{name}={value}\n" for name, value in self._configuration().items()))
        java = [*_JAVA, "-cp", f"{_jars()}/*", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        with self.log.open("wb") as log:
            if not (self.folder / "data" / "meta.properties").exists():
                cluster_id = self._nodes[0]._cluster_id
                formatting = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", configuration]
                if subprocess.run([*java, *formatting], stdout=log, stderr=log).returncode:
                    raise self._failure("could not format its folder")
            announce = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
            command = [*java, announce, "kafka.Kafka", configuration]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        # Its input ends when we do, so the broker does not outlive a test run that was killed.
        reaping = ["sh", "-c", 'read -r _; kill -9 "$0"', str(self._process.pid)]
        self._reaper = subprocess.Popen(reaping, stdin=subprocess.PIPE, start_new_session=True)
        give_up_at = time.monotonic() + _SECONDS_TO_START
        while b"Kafka Server started" not in self.log.read_bytes():
            if self._process.poll() is not None or time.monotonic() > give_up_at:
                self.stop(signal.SIGKILL)
                raise self._failure("did not start")
            time.sleep(0.1)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self._process is not None and self._reaper is not None:
            self._reaper.kill()
            self._reaper.communicate()
            self._process.send_signal(how)
            self._process.wait()
            self._process = self._reaper = None

    def wait(self) -> None:
        if self._process is not None and self._process.wait():
            raise self._failure("stopped")

    def _configuration(self) -> dict[str, str]:
        listeners = {name: f"{name}://127.0.0.1:{port}" for name, port in self.ports.items()}
        return {
            "process.roles": "broker,controller",
            "node.id": str(self.node_id),
            "log.dirs": str(self.folder / "data"),
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(listeners.values()),
            "listener.security.protocol.map": ",".join(
                f"{name}:{'PLAINTEXT' if name == 'CONTROLLER' else name}" for name in listeners
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(
                f"{node.node_id}@127.0.0.1:{node.ports['CONTROLLER']}" for node in self._nodes
            ),
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": "1",
            "offsets.topic.replication.factor": str(len(self._nodes)),
            "transaction.state.log.num.partitions": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            "broker.heartbeat.interval.ms": "500",
            "log.cleaner.dedupe.buffer.size": str(8 * 2**20),
            **self._properties,
        }

    def _failure(self, what: str) -> BrokerError:
        return BrokerError(f"Kafka {what}. The end of {self.log}:\n{self.log.read_text(errors='replace')[-2000:]}")


def _jars() -> Path:
    """Fetched once for each version of the pom, and shared by every checkout."""
    folder = _CACHE / hashlib.sha256(_POM.read_bytes()).hexdigest()[:16]
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
            done = subprocess.run(["mvn", "-q", "-B", "-f", _POM, *goal], capture_output=True, text=True)
            if done.returncode:
                raise BrokerError(f"Maven could not fetch Kafka:\n{done.stdout}{done.stderr}")
            partial.rename(folder)
    return folder


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a local Kafka with the ledger's topics, until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--folder", type=Path, default=Path(".rollback-ledger/kafka"), help="where its data is kept")
    options = parser.parse_args()
    if not (shutil.which("java") and shutil.which("mvn")):
        sys.exit(f"To run Kafka, {HOW_TO_INSTALL}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broker = Broker(options.folder, options.port)
    url = f"kafka://{broker.address}"
    print("Starting Kafka. The first time, Maven fetches it.", flush=True)
    try:
        with suppress(KeyboardInterrupt):
            broker.start()
            subprocess.run([sys.executable, "-m", "rollback_ledger", "topics", "create", "--url", url], check=True)
            print(f"Kafka is ready. Stop it with Ctrl-C. Next: rollback-ledger processor --url {url}", flush=True)
            broker.wait()
    except (BrokerError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    finally:
        broker.stop()


if __name__ == "__main__":
    main()
