"""Test your own actions and flows: an in-memory ledger on a virtual clock, a drill and a sweep."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollback_ledger.testing.drills import Drill, DrillFailed, drill, drill_async
    from rollback_ledger.testing.memory import MemoryLedger, VirtualClock
    from rollback_ledger.testing.sweeps import SweepFailed, sweep, sweep_async

__all__ = [
    "Drill",
    "DrillFailed",
    "MemoryLedger",
    "SweepFailed",
    "VirtualClock",
    "drill",
    "drill_async",
    "sweep",
    "sweep_async",
]

if not TYPE_CHECKING:
    # Names load on first use, since pytest imports this package for its plugin in every project that installs it.
    def __getattr__(name):
        if name in __all__:
            for module in ("memory", "drills", "sweeps"):
                names = vars(import_module(f"{__name__}.{module}"))
                if name in names:
                    return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
