"""The helpdesk agent. It is the same whichever way its steps are undone."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from rollback_ledger.connectors.graph import GraphError
from rollback_ledger.demo.plan import Point, Scenario, Stage

COMPLIANCE_GROUP = "c0fe11a9-0000-4000-8000-000000000001"
"""The group that the Intune compliance policy is assigned to."""

_STREETS = ("Harbour Road", "Mill Lane", "Station Street", "Orchard Way", "Canal Walk")


class AgentFailed(Exception):
    """The failure that the seed planned."""


FAILURES = (AgentFailed, GraphError, httpx.HTTPError)


@dataclass(frozen=True)
class Job:
    """One scenario, played once, with a laptop and an order that nothing else touches."""

    scenario: Scenario
    run_id: str
    audit_file: Path
    device: str = field(default_factory=lambda: str(uuid.uuid4()))
    order: str = field(default_factory=lambda: f"PO-{uuid.uuid4().hex[:12].upper()}")

    @property
    def line(self) -> str:
        return f"{self.run_id}: provisioning laptop {self.device}"

    @property
    def address(self) -> str:
        return f"{self.scenario.number} {_STREETS[self.scenario.number % len(_STREETS)]}"

    def write_audit_line(self, append: Callable[[], object]) -> None:
        """The simulators fail their own calls. A local file has nobody to do that for it."""
        interrupted = self.scenario.fails_at == Point("during", Stage.AUDIT)
        if self.scenario.failed_call_lands or not interrupted:
            append()
        if interrupted:
            raise AgentFailed("the agent was interrupted while it wrote the audit line")


def provision(job: Job, tools: Mapping[Stage, Callable[[], object]]) -> None:
    for stage in Stage:
        _fail_if_planned(job, Point("before", stage))
        tools[stage]()
        _fail_if_planned(job, Point("after", stage))


def _fail_if_planned(job: Job, point: Point) -> None:
    if point == job.scenario.fails_at:
        raise AgentFailed(f"the hire was cancelled {point}")
