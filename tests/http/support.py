import httpx

from rollback_ledger import Catalog
from rollback_ledger.connectors.http import HttpResource
from rollback_ledger.testing import MemoryLedger, VirtualClock
from tests.http.simulator import Api

ADA = {"id": 7, "name": "Ada", "plan": "free"}


class Scene:
    """A ledger, a simulated API that has one customer, and that resource."""

    def __init__(self, habits, declared, client=None):
        self.clock = VirtualClock()
        self.api = Api(self.clock, **habits)
        self.api.seed("/customers/7", **ADA)
        self.actions = Catalog("shop")
        self.client = self.api.client(**client or {})
        self.customers = HttpResource(self.actions, self.client, "/customers/{id}", **declared)
        self.ledger = MemoryLedger(self.actions, clock=self.clock)

    @property
    def ada(self):
        return self.api.records.get("/customers/7")

    def do(self, work):
        with self.ledger.run() as run:
            self.result = work()
        self.run_id = run.id

    def roll_back(self):
        self.ledger.rollback(self.run_id)
        return self.ledger.wait(self.run_id)

    def undone(self, work, meanwhile=lambda: None):
        self.do(work)
        meanwhile()
        return self.roll_back()

    def failed(self, work):
        """The error, and the report of the rollback that follows."""
        try:
            with self.ledger.run() as run:
                work()
        except Exception as error:
            return error, self.ledger.wait(run.id)
        raise AssertionError("it did not fail")

    def answer(self, method, status, times=10**9, path="", **details):
        """The next requests get this answer, and have no effect."""
        left = iter(range(times))

        def intercept(request):
            if method in ("*", request.method) and request.url.path.endswith(path) and next(left, None) is not None:
                return httpx.Response(status, **details)
            return None

        self.api.intercept = intercept

    def around(self, method, before=lambda: None, after=lambda: None):
        """Something happens just before or after the next such request is carried out."""

        def intercept(request):
            if request.method != method:
                return None
            self.api.intercept = None
            before()
            response = self.api.serve(request)
            return after() or response

        self.api.intercept = intercept


def lose_the_answer():
    raise httpx.ReadTimeout("the answer was lost")


def verdicts(report):
    return [step.reason or step.status for step in report.steps]
