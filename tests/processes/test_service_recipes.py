"""The recipes in examples/services, under real gunicorn and Celery, as thin clients of a real server."""

import os
import signal
import socket
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from celery import Celery

from rollback_ledger.reaching.client import Client
from rollback_ledger.reaching.locations import locate
from rollback_schemas.questions import Runs
from tests.support.http import secret_of
from tests.support.pages import code
from tests.support.ports import free_port
from tests.support.shipped_proxy import is_listening
from tests.support.tools import COMMAND, ROOT
from tests.support.waiting import PATIENCE, until

EXAMPLES = ROOT / "examples" / "services"


class Deployment:
    def __init__(self, spawn, sqlite_url):
        self._spawn, self._sqlite_url, self._port = spawn, sqlite_url, free_port()
        self._url = f"http://127.0.0.1:{self._port}"
        self.output = Path("service.log")

    def start_server(self):
        tokens = f"seats:worker@seats:{secret_of('seats')},viewer:viewer:{secret_of('viewer')}"
        environment = os.environ | {"ROLLBACK_LEDGER_TOKENS": tokens}
        self._spawn(*COMMAND, "serve", "--url", self._sqlite_url, "--port", self._port, env=environment)
        until(lambda: is_listening(self._port))

    def start_service(self, example, opens, *arguments, **options):
        environment = os.environ | {
            "ROLLBACK_LEDGER_URL": self._url,
            "ROLLBACK_LEDGER_TOKEN": secret_of("seats"),
            "PYTHONPATH": os.pathsep.join(map(str, [EXAMPLES, Path(__file__).parent])),
            "XDG_RUNTIME_DIR": str(Path.cwd()),  # For gunicorn's control socket.
            "EXAMPLE": example,
            "OPENS": opens,
        }
        with self.output.open("w") as log:
            self.service = self._spawn(
                sys.executable, "-m", *arguments, env=environment, stdout=log, stderr=log, process_group=0, **options
            )

    def statuses(self):
        with closing(locate(self._url, token=secret_of("viewer")).open()) as log:
            return sorted(row.status for row in Client(log).ask(Runs()))

    def stop_service(self):
        self.service.terminate()
        assert self.service.wait(PATIENCE) == 0, self.output.read_text()
        assert "Still rolling back" not in self.output.read_text()


@pytest.fixture
def deployment(spawn, sqlite_url):
    deployment = Deployment(spawn, sqlite_url)
    yield deployment
    if deployment.service.poll() is None:
        os.killpg(deployment.service.pid, signal.SIGKILL)  # Its workers too.


def processes(word):
    return {int(note.name.partition("-")[2]) for note in Path().glob(f"{word}-*")}


def booked():
    return [file.stem for file in Path().glob("seats/*")]


def start_celery(deployment, opens):
    """Returns the function that queues a booking."""
    Path("queue").mkdir()
    deployment.start_service("tasks", opens, "celery", "--app", "watched_service", "worker", "--concurrency", 2)
    queue = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], "queue")
    producer = Celery(broker="filesystem://", broker_transport_options=queue, set_as_current=False)
    return lambda seat, card: producer.send_task("tasks.book_seat", (seat, card))


@pytest.mark.parametrize(
    ("opens", "flags"),
    [("after the fork", []), ("after the fork", ["--preload"]), ("at import and after the fork", ["--preload"])],
    ids=["plain", "preloaded", "also opened before the fork"],
)
def test_each_gunicorn_worker_has_a_ledger_and_finishes_its_rollbacks_before_it_ends(deployment, opens, flags):
    deployment.start_server()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        arguments = ["--bind", f"fd://{listener.fileno()}", "--worker-class", "uvicorn_worker.UvicornWorker", *flags]
        arguments += ["--workers", 2, "watched_service:app"]
        deployment.start_service("web", opens, "gunicorn", *arguments, pass_fds=[listener.fileno()])
    until(lambda: deployment.output.read_text().count("Application startup complete") == 2)
    workers = processes("opened") - {deployment.service.pid}
    assert len(workers) == 2
    assert (deployment.service.pid in processes("opened")) == (opens != "after the fork")

    bookings = [("1A", "good"), ("1A", "good"), ("2B", "expired")]
    answers = [httpx.post(f"{address}/seats/{seat}?card={card}", timeout=PATIENCE) for seat, card in bookings]
    assert [answer.status_code for answer in answers] == [200, 409, 409]
    deployment.stop_service()
    assert (deployment.statuses(), booked()) == (["completed", "rolled_back", "rolled_back"], ["1A"])
    assert processes("closed") == workers
    assert "Traceback" not in deployment.output.read_text()


def test_each_celery_process_gets_a_ledger_once_the_server_is_up_and_closes_it(deployment):
    book = start_celery(deployment, "after the fork")
    until(lambda: "Cannot reach the server" in deployment.output.read_text())
    deployment.start_server()
    until(lambda: len(processes("opened")) == 2)
    book("1A", "good")
    until(lambda: deployment.statuses() == ["completed"])
    book("2B", "expired")
    until(lambda: "PaymentDeclined" in deployment.output.read_text())
    deployment.stop_service()
    assert (deployment.statuses(), booked()) == (["completed", "rolled_back"], ["1A"])
    assert processes("closed") == processes("opened") - {deployment.service.pid}
    assert len(processes("closed")) == 2


def test_a_ledger_that_celery_opened_before_the_fork_still_rolls_back(deployment):
    deployment.start_server()
    book = start_celery(deployment, "at import")
    book("1A", "good")
    book("2B", "expired")
    until(lambda: deployment.statuses() == ["completed", "rolled_back"])
    deployment.stop_service()
    assert booked() == ["1A"]


def test_the_page_shows_the_code_that_is_tested():
    (shown,) = code("docs/service.md")
    assert shown in (EXAMPLES / "web.py").read_text()
