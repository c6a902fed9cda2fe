"""Which runs a process logs."""

from collections import OrderedDict

from rollback_schemas import events
from rollback_schemas.envelope import Event

_OWN_RUNS_REMEMBERED = 10_000
_MAKE_A_RUN_ITS_OWN = frozenset(
    {events.RunStarted, events.RunResumed, events.RunFailed, events.RollbackRequested, events.RewindRequested}
)


class Interest:
    """As `Log.log_rollbacks` describes it."""

    def __init__(self, app: str | None, *, only_own: bool) -> None:
        self.app = app
        self.only_own = only_own
        self.own: OrderedDict[str, None] = OrderedDict()

    def note_sent(self, event: Event) -> None:
        if self.only_own and type(event.data) in _MAKE_A_RUN_ITS_OWN:
            self.own[event.subject] = None
            if len(self.own) > _OWN_RUNS_REMEMBERED:
                self.own.popitem(last=False)

    def is_in(self, run_id: str, app: str) -> bool:
        return run_id in self.own if self.only_own else self.app in (None, app)
