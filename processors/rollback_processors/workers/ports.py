"""What a job needs from the place where it runs, and from its worker."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from rollback_producers.action import Action
from rollback_producers.site import Site
from rollback_producers.waiting import Waits
from rollback_schemas.commands import Command
from rollback_schemas.questions import Answer, Question
from rollback_schemas.records import Payload


class Abandoned(BaseException):
    """The job timed out or lost its claim, and must not touch anything more."""


class Host(Protocol):
    """Where a job runs: on a thread that may block, or on an event loop."""

    waits: Waits
    seconds_for_other_jobs: float
    """How long it is worth waiting for another job."""

    def timed(self, on_begin: Callable[[], None] | None = None) -> AbstractContextManager[None]:
        """Holds what is inside it to the command's timeout, or raises `Abandoned`.

        No answer is drawn up between the check that the job may go on and `on_begin`.
        """

    def untimed(self) -> None:
        """Waits for the log follow, which has a timeout of its own."""

    async def outcome(self, awaitable: Awaitable[Any]) -> Any:
        """Wait for an async handler."""


class Port(Protocol):
    """All that a job needs from its worker and the log."""

    name: str
    lease: float
    site: Site

    def action_for(self, command: Command) -> Action | None: ...

    def outage_holding(self, command: Command) -> str | None:
        """Why no handler may be called now, if none may."""

    async def ask(self, question: Question[Answer], waits: Waits) -> Answer: ...

    async def say(self, run_id: str, data: Payload, waits: Waits) -> bool:
        """Whether it counted."""
