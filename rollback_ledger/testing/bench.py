"""One real call of an action, whose handlers a drill then calls as it likes. What the reads must show is not here."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, cast

from rollback_ledger.testing.hooks import with_hooks
from rollback_ledger.testing.memory import MemoryLedger
from rollback_processors.core import RunState
from rollback_processors.core.run.state import NEVER, OpenCommand
from rollback_processors.views import command_of
from rollback_producers.action import Action
from rollback_producers.catalog import Catalog
from rollback_producers.large_values import whole_command
from rollback_producers.lazy_work import handler_to_its_end
from rollback_schemas.commands import Command
from rollback_schemas.events import CommandIssued, Intent, Reading
from rollback_schemas.records import replace
from rollback_schemas.vocabulary import CommandKind


class Bench(MemoryLedger):
    """Records the step as any ledger would, so that the handlers get just what they would after a crash."""

    def __init__(self, action: Action, run_id: str, loop: asyncio.AbstractEventLoop | None) -> None:
        super().__init__(Catalog("drill"))
        self._action = action
        self._run_id = run_id
        self._later_snapshot: tuple[Any, ...] = ()
        self._enter(loop)
        self._log.stop_serving(self._queued)  # The drill makes every call itself.

    def close(self) -> None:
        self.__exit__()

    def apply(self, args: tuple[Any, ...], kwargs: dict[str, Any], check: Callable[[Intent], None]) -> None:
        """`check` gets the read before the action, and stops the action by raising."""
        perform = self.catalog.add(with_hooks(self._action, before=lambda: check(self._state().steps[1].intent)))
        with self.run(self._run_id) as run:
            result = perform(*args, **kwargs)
            if inspect.isawaitable(result):
                self._queued.call(lambda: run.bind(_awaited)(result))

    def undo(self) -> None:
        action, site = self._action, self._runtime.session.site
        step = action.step_for(whole_command(self.command(), site), site)
        with action.guard(step):
            self._queued.call(lambda: action.undo and handler_to_its_end(action.undo(step)))

    def read(self, *, in_doubt: bool = False) -> Reading:
        command = self.command()
        if in_doubt:
            command = replace(command, result=None, in_doubt=True)
        return cast(Reading, self._queued.answer(self._queued.job(command)))

    @property
    def snapshot_is_due(self) -> bool:
        """Without `expect`, if the snapshot right after the action did not show what it did."""
        return self._state().steps[1].snapshot_due_at is not None and not self._later_snapshot

    def take_as_effect(self, reading: Reading) -> None:
        self._later_snapshot = reading.value or ()

    def command(self) -> Command:
        run = self._state()
        order = CommandIssued(step=1, kind=CommandKind.PROBE, within=self._action.terms.timeout)
        command = command_of(run, run.steps[1], OpenCommand(self._run_id, order, NEVER))
        return replace(command, expected=self._later_snapshot or command.expected)

    def _state(self) -> RunState:
        return self._log.queries.state(self._run_id)


async def _awaited(awaitable: Any) -> Any:
    return await awaitable
