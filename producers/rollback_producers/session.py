"""What all the runs of one open ledger share."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rollback_producers.action import Action
from rollback_producers.authors import Author
from rollback_producers.leases import Leases
from rollback_producers.observing import WeighPrior
from rollback_producers.origins import Origins
from rollback_producers.ports import Log
from rollback_producers.queues import Queues
from rollback_producers.site import Site
from rollback_producers.step import Step
from rollback_producers.unrecorded import Unrecorded
from rollback_producers.waiting import Waits


@dataclass(frozen=True)
class Session:
    app: str
    find_action: Callable[[str, str], Action | None]
    log: Log
    author: Author
    site: Site
    leases: Leases
    blocking: Waits
    suspending: Waits
    weigh_prior: WeighPrior
    approve: Callable[[Step], Any] | None = None
    on_failure: Callable[[str], None] = lambda run_id: None
    on_snapshot_due: Callable[[str], None] = lambda run_id: None
    queues: Queues = field(default_factory=Queues)
    pid: int = field(default_factory=os.getpid)
    unrecorded: Unrecorded = field(init=False)
    origins: Origins = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "unrecorded", Unrecorded(self.app, self.author.clock))
        object.__setattr__(self, "origins", Origins(self.log))
