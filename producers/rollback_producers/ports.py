"""All that an agent or a worker needs from a log. SQLite, Kafka and HTTP each implement it once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

from rollback_producers.pending import Pending
from rollback_producers.waiting import Waits
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.questions import Answer, Need, Question
from rollback_schemas.vocabulary import RunStatus


class Receipt(NamedTuple):
    """The event is durable, and this is what it did at its place in the log."""

    refusal: str | None
    """Why it did not count, if it did not."""
    status: RunStatus | None
    duplicate: bool = False


class Taker(Protocol):
    """A worker or poller, as a log sees it. No method blocks."""

    app: str
    kinds: frozenset[str]
    lease: float

    @property
    def site_id(self) -> str | None:
        """`None` if its site cannot be used."""

    def fits(self, need: Need | Command) -> bool:
        """Whether it has the handlers, and is at the site, that the step needs."""

    def room(self, action: str) -> int:
        """How many more commands for this action it can start now."""

    def claim(self, command: Command) -> Event:
        """The event that must count before an undo command may be started."""

    def start(self, command: Command, claimed_at: float | None, on_done: Callable[[], None] | None = None) -> None:
        """Carry out a command: an undo once its claim, made at that monotonic time, has counted.

        `on_done` is called once its answer is in the log.
        """


class Log(ABC):
    url: str
    """Without secrets."""
    user: str | None = None
    """The name under which the log records people's acts from here, if it does not take their word."""
    needs_a_processor = False
    """Rollbacks move only while a processor runs as a process of its own."""

    @abstractmethod
    def append(self, event: Event) -> Pending[Receipt]:
        """Never blocks. It ends in bounded time; if it fails, the event may or may not be in the log."""

    @abstractmethod
    async def ask(self, question: Question[Answer], waits: Waits) -> Answer: ...

    @abstractmethod
    def serve(self, taker: Taker) -> None:
        """Hand commands to `taker` from now on, each undo after its claim has counted."""

    @abstractmethod
    def stop_serving(self, taker: Taker) -> None: ...

    def log_rollbacks(self, app: str | None = None, *, only_own: bool = False) -> None:  # noqa: B027
        """From now on, write rollbacks and cases to the `rollback_ledger` logger: all, or those of one app.

        With `only_own`, those of the runs that are started, resumed or rolled back through this object. On SQLite,
        whatever this process itself decides is logged too.
        """

    @abstractmethod
    def close(self) -> None: ...
