"""A block whose steps are undone by themselves if it raises (rule 12)."""

import threading
from contextvars import ContextVar, Token
from types import TracebackType
from typing import TYPE_CHECKING, Self

from rollback_producers.contexts import put_back
from rollback_producers.waiting import complete

if TYPE_CHECKING:
    from rollback_producers.parts import Parts

ATTEMPTS: ContextVar[tuple["Attempt", ...]] = ContextVar("rollback_ledger_attempts", default=())
"""Those whose blocks the running code is in, outermost first. A child run's follow its parent's."""
MAY_BELONG_TO: ContextVar[tuple["Attempt", ...]] = ContextVar("rollback_ledger_may_belong_to", default=())
"""In a bound function: attempts that it was not bound in, but whose block may have started it."""


class Attempt:
    """Use it with `with` or `async with`."""

    def __init__(self, parts: "Parts", seconds: float) -> None:
        self.parts = parts
        self.seconds = seconds
        self.number = 0
        """0 until it is entered."""
        self.enclosing: tuple[Attempt, ...] = ()
        self.thread: threading.Thread | None = None
        self.is_rewound = False
        self.strays: list[int] = []
        """Steps of a function that was bound outside it, and that its block may have started on another thread."""
        self._token: Token[tuple[Attempt, ...]] | None = None

    def __enter__(self) -> Self:
        complete(self.parts.enter(self, self.parts.session.blocking))
        self._token = ATTEMPTS.set((*ATTEMPTS.get(), self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        put_back(self._token)
        complete(self.parts.leave(self, error, self.parts.session.blocking))

    async def __aenter__(self) -> Self:
        await self.parts.enter(self, self.parts.session.suspending)
        self._token = ATTEMPTS.set((*ATTEMPTS.get(), self))
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        put_back(self._token)
        await self.parts.leave(self, error, self.parts.session.suspending)
