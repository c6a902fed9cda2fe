"""Microsoft is never contacted: every test here talks to the simulator, over HTTP on loopback."""

from contextlib import closing

import pytest

from rollback_ledger import Catalog
from rollback_ledger.connectors.graph import Graph
from rollback_ledger.demo.simulators import Simulators
from rollback_ledger.demo.simulators.faults import Fault
from rollback_ledger.demo.world import World
from rollback_ledger.testing import MemoryLedger


@pytest.fixture(scope="module")
def simulators():
    return Simulators()


@pytest.fixture(scope="module")
def address(simulators):
    with simulators.serving() as address:
        yield address


@pytest.fixture(autouse=True)
def tenant(simulators):
    simulators.reset()
    return simulators.tenant


@pytest.fixture
def fail(simulators):
    def fail(method, mentions, status, **details):
        simulators.faults.append(Fault(method=method, mentions=mentions, status=status, **details))

    return fail


@pytest.fixture
def connect(address):
    """Gives a catalog with the connector on it."""
    graphs = []

    def connect(sign_in=None, **timing):
        catalog = Catalog("helpdesk")
        graphs.append(Graph(catalog, sign_in or world.sign_in, base_url=world.graph_url, **timing))
        return catalog, graphs[-1]

    with closing(World(address)) as world:
        yield connect
    for graph in graphs:
        graph.close()


@pytest.fixture
def connected(connect):
    return connect()


@pytest.fixture
def graph(connected):
    return connected[1]


@pytest.fixture
def ledger(connected):
    """On a virtual clock, so that the connector's own default timing is what is tested."""
    with MemoryLedger(connected[0]) as ledger:
        yield ledger


@pytest.fixture
def group(tenant):
    return tenant.add("group")


@pytest.fixture
def device(tenant):
    return tenant.add("device")
