"""What agents catch, and what actions and handlers raise to tell the ledger something."""

from datetime import timedelta
from typing import TYPE_CHECKING

from rollback_schemas.errors import InvalidInput, LedgerError, LimitExceeded
from rollback_schemas.limits import MAX_SECONDS

if TYPE_CHECKING:
    from rollback_schemas.reports import Report


class NotApplied(Exception):
    """Raise this from an action that is certain it changed nothing. Any other exception leaves its step in doubt."""


class NotApproved(NotApplied):
    """The ledger's `approve` callback turned a true side effect down, so it was not performed."""


class SnapshotFailed(NotApplied, LedgerError):
    """The state before an action with `require_snapshot=True` could not be read, so the action was not run."""


class Unfinished(Exception):
    """Raised by an integration whose action or undo left work running elsewhere, which can land after any read."""


class RetryAfter(Exception):
    """Raise this from a handler to be left alone for a while, as after an HTTP 429."""

    def __init__(self, seconds: float | timedelta) -> None:
        wanted = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
        self.seconds = min(wanted, MAX_SECONDS) if wanted > 0 else 0.0
        super().__init__(self.seconds)

    def __str__(self) -> str:
        return f"asked to wait {self.seconds:g} s"


class Conflict(Exception):
    """Raise this from an undo that finds someone else's change in its way. The step becomes a `conflict` case."""


class Covered(Conflict):
    """Raised by a connector's undo that changed nothing, because a newer step's change is in its way.

    The undo waits if that step is being rolled back too. Otherwise this is a conflict.
    """

    def __init__(self, message: str, step_id: str) -> None:
        super().__init__(message)
        self.step_id = step_id


class DeclarationError(InvalidInput, TypeError):
    """An action is declared wrongly."""


class UnknownRun(LedgerError, LookupError):
    """The ledger has no such run, step or case."""


class Refusal(LedgerError):
    """The request does not fit the state of the run or case, or lost a race."""


class RunLost(Refusal):
    """The run failed or was taken away, so this agent can neither add to it nor complete it."""


class NotRolledBack(LedgerError):
    """A part of the run is not fully undone. `report` is that part's, and `error` is what left an attempt's block."""

    def __init__(self, report: "Report", error: BaseException | None = None) -> None:
        super().__init__(report, error)
        self.report = report
        self.error = error

    def __str__(self) -> str:
        return self.report.summary


class ResourceBusy(LedgerError, TimeoutError):
    """Another step, or another run's rollback, did not leave the same resource in time, so the action was not run."""


class NoActiveRun(LedgerError, RuntimeError):
    """An action was called outside a run, or a ledger was used outside its `with` block."""


class SecretWithheld(LedgerError):
    """A handler read a value that was kept out of the log."""


class LedgerUnavailable(LedgerError):
    """The log cannot be opened, read or written."""


class AccessDenied(LedgerUnavailable):
    """The server does not know the token, or the token's role or apps do not allow this."""


FAULTS: dict[str, type[LedgerError]] = {
    "limit": LimitExceeded,
    "invalid": InvalidInput,
    "unknown": UnknownRun,
    "refused": Refusal,
    "denied": AccessDenied,
}
"""The errors that a server hands on to a thin client, by their names on the wire. The more specific come first."""
