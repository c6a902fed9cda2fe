"""Roll back what an AI agent did, and never report "reversed" when it isn't."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollback_ledger.ledger import Ledger
    from rollback_ledger.subscriptions import Delivery, Subscription
    from rollback_producers.catalog import Catalog
    from rollback_producers.declaration import EXTERNAL
    from rollback_producers.errors import (
        Conflict,
        DeclarationError,
        LedgerUnavailable,
        NotApplied,
        NotApproved,
        NotRolledBack,
        Refusal,
        ResourceBusy,
        RetryAfter,
        RunLost,
        UnknownRun,
    )
    from rollback_producers.run import Run
    from rollback_producers.step import Step, current_step
    from rollback_schemas.cases import Case
    from rollback_schemas.errors import InvalidInput, LedgerError
    from rollback_schemas.reports import Report
    from rollback_schemas.searches import RunSummary
    from rollback_schemas.vocabulary import CaseReason, Reversibility, RunStatus, Seen, StepStatus

__all__ = [
    "EXTERNAL",
    "Case",
    "CaseReason",
    "Catalog",
    "Conflict",
    "DeclarationError",
    "Delivery",
    "InvalidInput",
    "Ledger",
    "LedgerError",
    "LedgerUnavailable",
    "NotApplied",
    "NotApproved",
    "NotRolledBack",
    "Refusal",
    "Report",
    "ResourceBusy",
    "RetryAfter",
    "Reversibility",
    "Run",
    "RunLost",
    "RunStatus",
    "RunSummary",
    "Seen",
    "Step",
    "StepStatus",
    "Subscription",
    "UnknownRun",
    "current_step",
]

# Cheapest first. Names load on first use, so that `--help` does not pay for the whole product.
_MODULES = (
    "rollback_schemas.vocabulary",
    "rollback_schemas.errors",
    "rollback_producers.errors",
    "rollback_producers.step",
    "rollback_schemas.reports",
    "rollback_schemas.cases",
    "rollback_schemas.searches",
    "rollback_producers.declaration",
    "rollback_producers.run",
    "rollback_producers.catalog",
    "rollback_ledger.ledger",
    "rollback_ledger.subscriptions",
)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in __all__:
            for module in map(import_module, _MODULES):
                if name in vars(module):
                    globals()[name] = vars(module)[name]
                    return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
