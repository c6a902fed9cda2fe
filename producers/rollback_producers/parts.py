"""A run's attempts, savepoints and rewinds, as its agent sees them (rule 12)."""

import logging
import threading
from asyncio import CancelledError
from typing import TYPE_CHECKING, NamedTuple

from rollback_producers.attempts import ATTEMPTS, MAY_BELONG_TO, Attempt
from rollback_producers.errors import LedgerUnavailable, NotRolledBack, Refusal, RunLost
from rollback_producers.part_reports import once_settled
from rollback_producers.session import Session
from rollback_producers.step import ENCLOSING_STEPS
from rollback_producers.waiting import Waits
from rollback_schemas.base import utc
from rollback_schemas.errors import LimitExceeded
from rollback_schemas.events import AttemptStarted, RewindStarted, SavepointSet
from rollback_schemas.handles import Handle
from rollback_schemas.limits import MAX_ATTEMPT_DEPTH, MAX_MARKS, check_name, clip, split_step_id
from rollback_schemas.questions import ObjectionToRewind, Past, StatusOf
from rollback_schemas.records import Payload
from rollback_schemas.reports import Report
from rollback_schemas.summaries import caveats
from rollback_schemas.vocabulary import RunStatus

if TYPE_CHECKING:
    from rollback_producers.run import Run

logger = logging.getLogger("rollback_ledger")


class _Savepoint(NamedTuple):
    attempts: tuple[Attempt, ...] = ()
    """Those that it was set in."""
    last_step: int = 0


class Parts:
    """Safe from any thread."""

    def __init__(self, run: "Run", session: Session) -> None:
        self.session = session
        self.rewinds = 0
        self._unfinished: set[str] = set()
        self._run = run
        self._lock = threading.Lock()
        self.last_attempt = 0
        self._last_step = 0
        self._open: set[Attempt] = set()
        self._savepoints: dict[str, _Savepoint] = {}
        self._being_set: set[str] = set()

    @property
    def has_unfinished_rewind(self) -> bool:
        return bool(self._unfinished)

    def take_up(self, past: Past) -> None:
        self._savepoints = dict.fromkeys(past.savepoints, _Savepoint())
        self.last_attempt, self.rewinds = past.last_attempt, past.rewinds

    def here(self) -> tuple[Attempt, ...]:
        """This run's attempts around the running code, outermost first."""
        return tuple(attempt for attempt in ATTEMPTS.get() if attempt.parts is self)

    def attempt_here(self) -> int | None:
        return _innermost(self.here())

    def handle_here(self, depth: int) -> Handle:
        return Handle(self._run.id, depth, self.attempt_here() or 0, len(self._savepoints), self.rewinds)

    def has_savepoint(self, name: str) -> bool:
        """Whether it is in the log, so that any step from now on comes after it."""
        return name in self._savepoints

    def open_within_here(self) -> list[Attempt]:
        here = self.here()
        with self._lock:
            return [one for one in self._open if one.enclosing[: len(here)] == here]

    def place_step(self, number: int, action: str) -> int | None:
        """The attempt that a step begun here belongs to."""
        here = self.here()
        for attempt in here:
            if attempt.is_rewound:
                raise RunLost(f"{action} was not run: attempt {attempt.number} of run {self._run.id!r} has failed.")
        for attempt in MAY_BELONG_TO.get():
            if attempt.parts is self and here == attempt.enclosing[: len(here)]:
                attempt.strays.append(number)
        self._last_step = number
        return _innermost(here)

    async def enter(self, attempt: Attempt, waits: Waits) -> None:
        consequence, here = "The attempt was not begun", self.here()
        self._run.require_current(consequence)
        if attempt.number:
            raise Refusal(f"{consequence}: it has been entered before. Call `run.attempt()` for each block.")
        if len(here) >= MAX_ATTEMPT_DEPTH:
            raise LimitExceeded(f"{consequence}: attempts nest at most {MAX_ATTEMPT_DEPTH} deep.")
        with self._lock:
            if self.last_attempt == MAX_MARKS:
                raise LimitExceeded(f"{consequence}: a run is limited to {MAX_MARKS:,} attempts. Split the job.")
            attempt.number = self.last_attempt = self.last_attempt + 1
        started = AttemptStarted(owner=self._run.owner, attempt=attempt.number, within=_innermost(here))
        await self._say(started, consequence, waits)
        attempt.enclosing, attempt.thread = here, threading.current_thread()
        with self._lock:
            self._open.add(attempt)

    async def leave(self, attempt: Attempt, error: BaseException | None, waits: Waits) -> None:
        """Returns if `error` may be raised again as it is."""
        with self._lock:
            self._open.discard(attempt)
        if error is None or not self._run.is_in_this_process:
            return
        attempt.is_rewound = True
        original = error.error or error if isinstance(error, NotRolledBack) else error
        rewind = RewindStarted(owner=self._run.owner, attempt=attempt.number, error=self._run.describe(original))
        # Ctrl-C, an exit and a closed generator want out at once. A cancellation is often caught, as a timeout.
        is_caught = isinstance(error, Exception | CancelledError)
        try:
            report = await self._rewind(rewind, attempt.seconds if is_caught else None, waits)
        except RunLost as lost:
            if is_caught and not isinstance(error, RunLost):
                raise lost from error
            return
        if is_caught and not _is_clean(report := _with_strays(report, attempt.strays)):
            raise NotRolledBack(report, original) from error
        if report.not_covered:
            logger.warning("%s", " ".join(caveats(report)))  # The agent gets no report that would tell it.

    async def savepoint(self, name: str, waits: Waits) -> None:
        consequence, here = f"The savepoint {check_name(name, 'savepoint name')!r} was not set", self.here()
        self._run.require_open(consequence)
        with self._lock:
            if name in self._savepoints or name in self._being_set:
                raise Refusal(f"{consequence}: run {self._run.id!r} already has one of that name. Each needs its own.")
            if len(self._savepoints) >= MAX_MARKS:
                raise LimitExceeded(f"{consequence}: a run is limited to {MAX_MARKS:,} savepoints. Split the job.")
            self._being_set.add(name)  # It stays so if the write fails, which may yet have counted.
        savepoint = _Savepoint(here, self._last_step)
        await self._say(SavepointSet(owner=self._run.owner, name=name, attempt=_innermost(here)), consequence, waits)
        with self._lock:
            self._savepoints[name] = savepoint
            self._being_set.remove(name)

    async def rollback_to(self, name: str, seconds: float, waits: Waits, cause: str = "") -> Report:
        run = self._run
        consequence = f"Run {run.id!r} was not rolled back to {check_name(name, 'savepoint name')!r}"
        run.require_open(consequence)
        if not run.is_recorded:
            raise Refusal(f"{consequence}: the run has no savepoints.")
        if objection := await self.session.log.ask(ObjectionToRewind(run.id, name, by_its_agent=True), waits):
            is_running = await self.session.log.ask(StatusOf(run.id), waits) is RunStatus.RUNNING
            raise (Refusal if is_running else RunLost)(f"{consequence}: {objection}.")
        here, savepoint = self.here(), self._savepoints.get(name, _Savepoint())
        for run_id, number in map(split_step_id, ENCLOSING_STEPS.get()):
            if run_id == run.id and number > savepoint.last_step:
                raise Refusal(f"{consequence}: this is called from the action of step {number}, which it would undo.")
        # Set and used within one attempt, it is that attempt's alone.
        shared = tuple(one for one in here if one in savepoint.attempts)
        with self._lock:
            others = [one.number for one in self._open if one not in here and one.enclosing[: len(shared)] == shared]
        if others:
            raise Refusal(
                f"{consequence}: attempt {min(others)} is still open in another task, and would lose its steps "
                "without knowing. Wait for that task first."
            )
        rewind = RewindStarted(owner=run.owner, to=name, attempt=_innermost(shared), error=clip(cause))
        report = await self._rewind(rewind, seconds, waits)
        if shared:
            report = _with_strays(report, [number for number in shared[-1].strays if number > savepoint.last_step])
        if not _is_clean(report):
            raise NotRolledBack(report)
        return report

    async def _say(self, data: Payload, consequence: str, waits: Waits) -> None:
        await self._run.ensure_recorded(waits)
        if (refusal := await self._run.say(data, waits)) is not None:
            raise RunLost(f"{consequence} in run {self._run.id!r}: {refusal}")

    async def _rewind(self, data: RewindStarted, seconds: float | None, waits: Waits) -> Report:
        """Without `seconds` it is only begun."""
        run, session = self._run, self.session
        run.require_open("Its part was not rolled back")
        event = run.event(data)
        with self._lock:
            self.rewinds += 1
            self._unfinished.add(event.id)
        with waits.at_length():
            try:
                refusal = await run.send(event, waits)
            except LedgerUnavailable as error:
                # Whether it counted is not known, so no later step could be told what stands.
                await run.give_up(error, waits)
                return self._unknown(data, f"It could not be recorded, so the whole run has failed. {error}")
            if refusal is not None:
                raise RunLost(f"A part of run {run.id!r} was not rolled back by itself: {refusal}")
            if seconds is None:
                return self._unknown(data, "Its rollback has begun.")
            try:
                report = await once_settled(session.log, session.author.clock, run.id, event.id, seconds, waits)
            except LedgerUnavailable as error:
                return self._unknown(data, f"Its rollback has begun, but cannot be followed. {error}")
        if report.status.settled:
            self._unfinished.discard(event.id)
        return report

    def _unknown(self, data: RewindStarted, why: str) -> Report:
        return Report(
            run_id=self._run.id,
            app=self.session.app,
            status=RunStatus.ROLLING_BACK,
            started_at=utc(self.session.author.clock.now()),
            failure=why,
            steps=[],
            part=f"attempt {data.attempt}" if data.to is None else f"part after savepoint {data.to!r}",
        )


def _innermost(attempts: tuple[Attempt, ...]) -> int | None:
    return attempts[-1].number if attempts else None


def _is_clean(report: Report) -> bool:
    return report.status is RunStatus.ROLLED_BACK and not report.unplaced


def _with_strays(report: Report, numbers: list[int]) -> Report:
    if not numbers:
        return report
    listed = ", ".join(map(str, numbers[:20])) + ", …" * (len(numbers) > 20)
    about = (
        f"step{'s' * (len(numbers) > 1)} {listed}, of a function that was started during the attempt but bound outside "
        "it. Call `run.bind` inside the attempt that the function belongs to."
    )
    return report.model_copy(update={"unplaced": [*report.unplaced, about]})
