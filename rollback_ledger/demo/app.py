"""For a worker or poller in a process of its own: `rollback-ledger worker rollback_ledger.demo.app:actions`."""

import os

from rollback_ledger.demo.helpdesk import Helpdesk
from rollback_ledger.demo.world import ADDRESS_VARIABLE, DEFAULT_ADDRESS, World

world = World(os.environ.get(ADDRESS_VARIABLE) or DEFAULT_ADDRESS)
helpdesk = Helpdesk("helpdesk", world)
actions = helpdesk.catalog
