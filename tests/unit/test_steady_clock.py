"""However the machine's clocks jump between two processes, the store's never gains on real time or runs backwards."""

from itertools import count

import pytest

from rollback_processors.engine import Engine
from rollback_processors.storage import Store
from rollback_processors.storage.database import Database
from rollback_producers.clock import Clock
from rollback_schemas.envelope import wrap
from rollback_schemas.events import RunStarted

_ids = count()


class Machine(Clock):
    def __init__(self, wall, uptime):
        self.wall, self.uptime = wall, uptime

    def now(self):
        return self.wall

    def monotonic(self):
        return self.uptime


def arrival(engine):
    with engine.turn() as turn:
        turn.append(wrap(RunStarted(owner="me", app="app"), id="1", source="test", run_id=f"r{next(_ids)}", time=1e9))
    return turn.now


@pytest.mark.parametrize(
    ("wall", "uptime", "counted"),
    [(10, 10, 10), (3610, 10, 10), (-3590, 10, 0), (10, -4000, 0), (3610, -4000, 0), (10, 900_000, 10)],
    ids=["no jump", "wall forward", "wall back", "reboot", "reboot and wall forward", "another machine"],
)
def test_ten_seconds_across_a_restart_count_for_no_more_than_ten(wall, uptime, counted):
    database = Database(None)
    first = arrival(Engine(Store(database), Machine(1e9, 5000)))
    later = Machine(1e9 + wall, 5000 + uptime)
    engine = Engine(Store(database), later)
    assert arrival(engine) - first == counted
    later.uptime += 5
    later.wall -= 100
    assert arrival(engine) - first == counted + 5
