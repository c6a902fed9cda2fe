"""The simulators as their clients reach them: over HTTP."""

import threading
from typing import Any

import httpx

from rollback_ledger.demo import plan
from rollback_ledger.demo.agent import COMPLIANCE_GROUP, Job
from rollback_ledger.demo.plan import Point, Stage
from rollback_ledger.demo.simulators.backstage import Scene, Truth
from rollback_ledger.demo.simulators.faults import Fault
from rollback_ledger.demo.simulators.replicas import Lag
from rollback_ledger.demo.simulators.tenant import CLIENT_ID, CLIENT_SECRET
from rollback_schemas.errors import InvalidInput, LedgerError

ADDRESS_VARIABLE = "ROLLBACK_LEDGER_DEMO_SIMULATORS"
DEFAULT_ADDRESS = "http://127.0.0.1:8500"

_REQUEST_SECONDS = 60


class World:
    """Making one does no I/O."""

    def __init__(self, address: str) -> None:
        if not _is_http(address):
            raise InvalidInput(f"{ADDRESS_VARIABLE} must be an address like {DEFAULT_ADDRESS}, not {address!r}.")
        self.graph_url = f"{address.rstrip('/')}/v1.0"
        self._address = address
        self._http = httpx.Client(
            base_url=address, timeout=_REQUEST_SECONDS, trust_env=False, limits=httpx.Limits(max_connections=None)
        )
        self._token: str | None = None
        self._signing_in = threading.Lock()

    def close(self) -> None:
        self._http.close()

    def sign_in(self, scope: str, *, renew: bool) -> str:
        """Stands in for `AppSignIn`, so that the demo needs no MSAL."""
        with self._signing_in:
            if renew or self._token is None:
                form = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "scope": scope}
                answer = self._http.post("/demo/oauth2/v2.0/token", data=form).raise_for_status()
                self._token = str(answer.json()["access_token"])
            return self._token

    def place_order(self, order: str, address: str) -> dict[str, str]:
        return dict(_checked(self._http.put(f"/vendor/orders/{order}", json={"address": address})).json())

    def cancel_order(self, order: str) -> None:
        answer = self._http.post(f"/vendor/orders/{order}/cancel")
        if answer.status_code != 404:  # An order that was never placed needs no cancelling.
            _checked(answer)

    def look_up_order(self, order: str) -> dict[str, Any] | None:
        answer = self._http.get(f"/vendor/orders/{order}")
        return None if answer.status_code == 404 else dict(_checked(answer).json())

    def set_scene(self, job: Job) -> None:
        scenario = job.scenario
        replica_lag = plan.REPLICA_LAG_SECONDS if scenario.delay else 0
        scene = Scene(
            device=job.device,
            group=COMPLIANCE_GROUP,
            order=job.order,
            lag=Lag(delay=scenario.delay, replica_lag=replica_lag, dropped_reversals=scenario.dropped_removals),
            box_leaves=scenario.box_leaves,
            faults=_faults(job),
        )
        self._backstage("POST", "scenes", json=scene.model_dump())

    def truth(self, job: Job, at: float) -> Truth:
        """For the judge alone."""
        about = {"device": job.device, "group": COMPLIANCE_GROUP, "order": job.order, "at": at}
        return Truth.model_validate_json(self._backstage("GET", "truth", params=about).content)

    def _backstage(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            return _checked(self._http.request(method, f"/backstage/{path}", **request))
        except httpx.HTTPError as error:
            raise LedgerError(
                f"The simulators at {self._address} failed: {error}. Start them with `rollback-ledger simulators`, "
                f"and name their address in {ADDRESS_VARIABLE}."
            ) from None


def _is_http(address: str) -> bool:
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        return False
    return url.scheme == "http" and bool(url.host)


def _checked(answer: httpx.Response) -> httpx.Response:
    if not answer.is_success:
        message = f"{answer.request.method} {answer.url.path} was answered with {answer.status_code}"
        raise httpx.HTTPStatusError(message, request=answer.request, response=answer)
    return answer


def _faults(job: Job) -> list[Fault]:
    scenario, faults = job.scenario, []
    calls = {Point("during", Stage.POLICY): ("POST", job.device), Point("during", Stage.SHIPMENT): ("PUT", job.order)}
    if scenario.fails_at in calls:
        method, mentions = calls[scenario.fails_at]
        faults.append(Fault(method=method, mentions=mentions, status=504, carried_out=scenario.failed_call_lands))
    if scenario.throttled:
        faults.append(
            Fault(method="DELETE", mentions=job.device, status=429, retry_after=f"{plan.RETRY_AFTER_SECONDS}")
        )
    return faults
