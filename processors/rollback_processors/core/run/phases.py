"""How far a step's undo has come. Each phase holds only what is true in it.

    Starting ──► Reading ──► Confirming ──► a verdict         an external step
    Starting ──► Retrying ──► Concluded ──► a verdict         a file

An answer from a worker can also lead to `WaitingForTurn` or `Held`, and back. The reverse call itself is made while
the step has an open undo command.
"""

from msgspec import Struct

from rollback_schemas.vocabulary import CaseReason, Seen

NEVER = float("inf")


class Series(Struct, frozen=True, gc=False):
    """The reads since the latest call, and what the latest unbroken series of equal ones shows."""

    answered_at: float
    reads: int = 0
    seen: Seen | None = None
    began_at: float = 0.0
    spans_settle: bool = False
    needs_result: bool = False
    last_call_had_time_to_show: bool = False
    past_deadline: bool = False
    writes_stopped: bool = False
    went_unanswered: bool = False
    read_error: str | None = None


class Starting(Struct, frozen=True, gc=False):
    """The first command is due, or is not answered yet."""


class WaitingForTurn(Struct, frozen=True, gc=False):
    reason: str
    command_id: str
    ask_again_at: float


class Reading(Struct, frozen=True, gc=False):
    """No call has been made in this round: the state is unknown or someone else's, or the change does not show yet."""

    series: Series


class Confirming(Struct, frozen=True, gc=False):
    series: Series
    called_at: float


class Retrying(Struct, frozen=True, gc=False):
    failed_at: float


class Held(Struct, frozen=True, gc=False):
    """The action has an outage."""

    interrupted: "Phase"
    command_kind: str
    reason: str
    ask_again_at: float


class Concluded(Struct, frozen=True, gc=False):
    """The last answer settled it. Without a reason for a case, the step is reversed."""

    reason: CaseReason | None
    detail: str


class NoWorker(Struct, frozen=True, gc=False):
    command_kind: str


Phase = Starting | WaitingForTurn | Reading | Confirming | Retrying | Held | Concluded | NoWorker


class Round(Struct, frozen=True, gc=False):
    """One round of undoing a step. A retry begins a new one."""

    phase: Phase = Starting()
    first_command_time: float | None = None
    deadline: float = NEVER
    attempts: int = 0
    lost_workers: int = 0
    last_error: str | None = None
    not_before: float = 0.0
    has_turn: bool = False
    """A worker found no newer step on the resource. One could hide our change, and later bring it back."""
    waiting_since: float = NEVER


class Watch(Struct, frozen=True, gc=False):
    """Reads that go on after a verdict."""

    until: float
    answered_at: float
    reads: int = 0
    not_before: float = 0.0
