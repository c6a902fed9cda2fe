"""Starts what the experiment needs, and clears it away afterwards."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rollback_ledger import Ledger, LedgerError
from rollback_ledger.demo.helpdesk import Helpdesk, ShipmentProbe
from rollback_ledger.demo.simulators import Simulators
from rollback_ledger.demo.world import World
from rollback_ledger.reaching.locations import locate

_COMMAND = (sys.executable, "-m", "rollback_ledger")
_DRAIN_SECONDS = 15
_PROCESSOR_STOP_SECONDS = 20


@dataclass
class Lab:
    url: str
    world: World
    folder: Path
    """For the audit files."""
    cleanup: ExitStack
    attached: bool = False
    processor: "_Processor | None" = None
    session: str = field(default_factory=lambda: os.urandom(3).hex())
    """In every run id and app name, so that demos can share a ledger and never take each other's commands."""

    def open_helpdesk(self, variant: str = "", mistag: ShipmentProbe | None = None) -> tuple[Helpdesk, Ledger]:
        others_work = self.attached and mistag is None
        if others_work:
            from rollback_ledger.demo.app import helpdesk
        else:
            helpdesk = Helpdesk(f"helpdesk-{self.session}{variant}", self.world, mistag)
        self.cleanup.callback(helpdesk.graph.close)
        ledger = Ledger(helpdesk.catalog, self.url, worker=not others_work, drain=_DRAIN_SECONDS)
        return helpdesk, self.cleanup.enter_context(ledger)

    def check(self) -> None:
        if self.processor is not None:
            self.processor.check()


@contextmanager
def own_lab(url: str | None) -> Iterator[Lab]:
    """With no URL the ledger is temporary. A configured one is never used, since it may be in production."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rollback-ledger-demo-")))
        location = locate(f"sqlite:///{folder}/ledger.db" if url is None else url)
        processor = None
        if location.path is None:
            processor = stack.enter_context(closing(_Processor(url or location.url, folder)))
        world = stack.enter_context(closing(World(stack.enter_context(Simulators().serving()))))
        yield Lab(url or location.url, world, folder, stack, processor=processor)


@contextmanager
def attached_lab(url: str | None) -> Iterator[Lab]:
    """The simulators, the processor and a worker are already running. The worker shares our site folder."""
    from rollback_ledger.demo.app import world

    location = locate(url)
    location.site.id  # noqa: B018 (reading it creates the folder)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="demo-", dir=location.site.directory))
        yield Lab(url or location.url, world, Path(folder), stack, attached=True)


class _Processor:
    """Kafka's topics and a processor, through the commands that an operator would use."""

    def __init__(self, url: str, folder: Path) -> None:
        created = subprocess.run([*_COMMAND, "topics", "create", "--url", url], capture_output=True, text=True)
        if created.returncode != 0:
            raise LedgerError(_last_line(created.stderr))
        self._log = folder / "processor.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*_COMMAND, "processor", "--url", url],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def check(self) -> None:
        if self._process.poll() is not None:
            raise LedgerError(f"The demo's processor stopped: {_last_line(self._log.read_text())}")

    def close(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_PROCESSOR_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _last_line(output: str) -> str:
    return (output.strip().splitlines() or ["it gave no reason"])[-1].removeprefix("Error: ")
