"""One invocation of an agent as one run. Each framework's integration is a thin layer over this."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Self

from rollback_ledger.ledger import Ledger
from rollback_ledger.tools.calls import Dialect, MadeCall, fit_call_id, fit_name, to_its_end
from rollback_ledger.tools.catalog import ToolCatalog
from rollback_ledger.tools.conversation import Conversation, checked_conversation
from rollback_ledger.tools.held import CallByName, lend_tools
from rollback_ledger.tools.model_savepoints import Answer, Answers, Calls, ModelSavepoints
from rollback_ledger.tools.recorder import Attempt, Recorder
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.contexts import holding
from rollback_producers.errors import NoActiveRun, Refusal
from rollback_producers.recording import CallId
from rollback_producers.run import CURRENT_RUN, REWIND_SECONDS, Run
from rollback_producers.waiting import Waits, complete
from rollback_schemas.errors import InvalidInput
from rollback_schemas.labels import check_labels
from rollback_schemas.questions import PastOf, PausedRuns

logger = logging.getLogger("rollback_ledger")

DEFAULT_PAUSE_SECONDS = 86_400

CURRENT_INVOCATION: ContextVar["Invocation | None"] = ContextVar("rollback_ledger_invocation", default=None)

OnRun = Callable[[str], object]

_PLAIN = Dialect()


def tool_catalog(ledger: Ledger) -> ToolCatalog:
    catalog = getattr(ledger, "catalog", None)
    if not isinstance(catalog, ToolCatalog):
        raise InvalidInput('This takes a Ledger that knows the tools\' tags, as in Ledger(load_policy("policy.toml")).')
    return catalog


def checked_on_run(on_run: OnRun | None) -> OnRun | None:
    if on_run is not None and (not callable(on_run) or iscoroutinefunction(on_run)):
        raise InvalidInput("`on_run` must be a plain function that takes the run's id, such as `ids.append`.")
    return on_run


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    return {} if labels is None else check_labels(labels)


def current_invocation(remedy: str) -> "Invocation":
    invocation = CURRENT_INVOCATION.get()
    if invocation is None:
        raise NoActiveRun(f"A tool was called outside a run, so it was not run. {remedy}")
    return invocation


class Invocation:
    """Records an agent's tool calls. Use it with `with` or `async with`.

    Inside `ledger.run()`, `ledger.resume()` or another invocation, it joins that run. Otherwise it has its own,
    which reaches the ledger with its first recorded call.

    Args:
        ledger: an open ledger whose catalog is a `ToolCatalog`.
        key: take up the run that was paused with this key, if there is one.
        resuming: refuse to start a new run, because the agent believes that its earlier steps still stand.
        pause_for: how long `pause` waits before the run is rolled back.
        call_by_name: calls a tool by name, for calls that were held back before a pause.
        on_run: called once with the run's id, as soon as the invocation has a run in the ledger.
        conversation: an id that only this conversation has in this app. `notice` tells of the runs made with it.
        labels: for the run that it starts. One that it joins or resumes keeps its own.
    """

    run: Run
    _former_key: str | None = None
    """What an earlier release would have paused the run with."""

    def __init__(
        self,
        ledger: Ledger,
        *,
        key: str | None = None,
        resuming: bool = False,
        pause_for: Duration = DEFAULT_PAUSE_SECONDS,
        call_by_name: CallByName | None = None,
        on_run: OnRun | None = None,
        conversation: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        self.tools = tool_catalog(ledger)
        self.conversation = Conversation(ledger._runtime.session, checked_conversation(conversation))
        self.is_new = False
        """Whether it started its run, as opposed to joining or resuming one."""
        self._ledger = ledger
        self._runtime = ledger._runtime
        self._key = key
        self._resuming = resuming
        self._pause_for = to_seconds(pause_for, "pause_for")
        self._call_by_name = call_by_name
        self._on_run = checked_on_run(on_run)
        self._labels = checked_labels(labels)
        self._owns_run = False
        self._nested = False
        self._pausing = False
        self._context = ExitStack()

    def __enter__(self) -> Self:
        complete(self.begin(self._runtime.session.blocking))
        self._context.enter_context(self.as_current())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._context:
            complete(self.end(error, self._runtime.session.blocking))

    async def __aenter__(self) -> Self:
        await self.begin(self._runtime.session.suspending)
        self._context.enter_context(self.as_current())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._context:
            await self.end(error, self._runtime.session.suspending)

    def call(
        self,
        tool: str,
        args: Mapping[str, Any],
        execute: Callable[[], Any],
        call_id: str | CallId | None = None,
        dialect: Dialect = _PLAIN,
    ) -> Any:
        """Record a call of `tool`, which `execute` performs. Raises `ToolRefused` if the tool may not run."""
        attempt = Attempt(tool, dict(args), execute, fit_call_id(call_id), dialect, is_async=False)
        with self.as_current():
            return complete(self._recorder.call(attempt))

    async def call_async(
        self,
        tool: str,
        args: Mapping[str, Any],
        execute: Callable[[], Awaitable[Any]],
        call_id: str | CallId | None = None,
        dialect: Dialect = _PLAIN,
    ) -> Any:
        attempt = Attempt(tool, dict(args), execute, fit_call_id(call_id), dialect, is_async=True)
        with self.as_current():
            return await self._recorder.call(attempt)

    def pause(self, key: str | None = None) -> None:
        """Pause the run when the block ends. A later invocation with the same `key` takes it up."""
        self._pausing, self._key = True, key or self._key

    def notice(self) -> str | None:
        """What the model must be told before its next answer, if anything in the conversation was rolled back."""
        return complete(self.conversation.notice(self._runtime.session.blocking))

    async def notice_async(self) -> str | None:
        return await self.conversation.notice(self._runtime.session.suspending)

    # The methods below are for the integrations, and are not part of the public API.

    @property
    def has_run(self) -> bool:
        """Whether its run is in the ledger."""
        return self.run.is_recorded

    def note_made(self, calls: Iterable[MadeCall]) -> None:
        """Record calls that the model's provider, or anyone else, makes without asking."""
        complete(self._recorder.note_made(calls, self._runtime.session.blocking))

    async def note_made_async(self, calls: Iterable[MadeCall]) -> None:
        await to_its_end(self._recorder.note_made(calls, self._runtime.session.suspending))

    def call_own(self, tool: str, name: object) -> Answer:
        """Answer the model's call of the savepoint tool or the rewind tool."""
        return complete(self._savepoints.call(tool, name, self.conversation, self._runtime.session.blocking))

    async def call_own_async(self, tool: str, name: object, seconds: float = REWIND_SECONDS) -> Answer:
        return await self._savepoints.call(tool, name, self.conversation, self._runtime.session.suspending, seconds)

    def open_turn(self, turn: object, calls: Calls) -> Answers:
        return complete(self._savepoints.open_turn(turn, calls, self._runtime.session.blocking))

    async def open_turn_async(self, turn: object, calls: Calls) -> Answers:
        return await self._savepoints.open_turn(turn, calls, self._runtime.session.suspending)

    def raise_if_failed(self) -> None:
        """Stops an agent whose framework swallowed the error that failed its run."""
        self._recorder.raise_if_failed()

    @contextmanager
    def as_current(self) -> Iterator[None]:
        with (
            self.run.within_span(),
            holding(CURRENT_RUN, self.run),
            holding(CURRENT_INVOCATION, self),
            self.conversation.recording(),
        ):
            yield

    def leave_context(self) -> None:
        """For a generator, so that what its reader does between items is no part of this run."""
        self._context.close()

    async def begin(self, waits: Waits) -> None:
        run, outer = CURRENT_RUN.get(), CURRENT_INVOCATION.get()
        if outer is not None and outer.run is run:
            self.run, self._nested = outer.run, True
            # Its own recorder, since a sub-agent's call ids say nothing about those of its caller.
            self._recorder: Recorder = outer._recorder.for_sub_agent()
            self._savepoints: ModelSavepoints = outer._savepoints
            self._tell_run_id()
            return
        self._owns_run = run is None
        if run is not None and (lacking := run.labels_lacking(self._labels)):
            remedy = "Pass them to `ledger.run(labels=...)`."
            logger.warning("Run %r had begun, so it lacks the labels %s. %s", run.id, ", ".join(lacking), remedy)
        self.run = run or await self._open_run(waits)
        self._recorder = Recorder(self.tools, self.run, self._runtime.session)
        self._savepoints = ModelSavepoints(self.run, self._runtime.session)
        if self._call_by_name is not None:
            lend_tools(self.run, self._call_by_name)
        try:
            if not self.is_new and self.has_run:
                self._recorder.remember(await self._runtime.log.ask(PastOf(self.run.id), waits))
            self._tell_run_id()
        except BaseException as error:
            await self.end(error, waits)
            raise

    async def end(self, error: BaseException | None, waits: Waits) -> None:
        if self._nested:
            return
        try:
            if error is None:
                self.raise_if_failed()
                if self._pausing:
                    await self.run.pause_with(self._pause_for, waits, self._key and fit_name(self._key))
        except BaseException as failure:
            error = failure
            raise
        finally:
            if self._owns_run:
                if error is not None and self.has_run:
                    logger.warning("Run %s failed. `rollback-ledger show %s` has its rollback.", *[self.run.id] * 2)
                await self.run.end(error, waits)

    def _tell_run_id(self) -> None:
        if self._on_run is not None:
            self.run.when_recorded(partial(self._on_run, self.run.id))

    async def _open_run(self, waits: Waits) -> Run:
        paused = [] if self._key is None else await self._paused_runs(self._key, waits)
        if len(paused) > 1:
            raise Refusal(f"The runs {', '.join(paused)} wait for this same answer. Pick one with `ledger.resume(id)`.")
        if paused:
            run = self._ledger.resume(paused[0])
            try:
                await run.begin(waits)
                return run
            except Refusal:
                if self._resuming:
                    raise
        if self._resuming:
            raise nothing_to_resume()
        run, self.is_new = self._ledger.run(labels=self._labels), True
        run.begin_unrecorded()
        return run

    async def _paused_runs(self, key: str, waits: Waits) -> list[str]:
        for each in (key, self._former_key):
            if each is not None and (
                paused := await self._runtime.log.ask(PausedRuns(self.tools.name, fit_name(each)), waits)
            ):
                return paused
        return []


def nothing_to_resume() -> Refusal:
    return Refusal(
        "The agent was not resumed, because no paused run belongs to it. If its run failed or its pause expired, "
        "its earlier steps are rolled back, so start the task again. To go on regardless, call it inside "
        "`with ledger.run():`."
    )
