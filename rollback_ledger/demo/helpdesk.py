"""The helpdesk's actions, declared for the ledger."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta
from functools import partial, wraps
from time import time
from typing import Any

from rollback_ledger import Catalog, Ledger, Report, Reversibility, Seen, Step, StepStatus
from rollback_ledger.connectors.files import FileActions
from rollback_ledger.connectors.graph import Graph
from rollback_ledger.demo.agent import COMPLIANCE_GROUP, FAILURES, Job, provision
from rollback_ledger.demo.judge import SUCCESSES, Claim
from rollback_ledger.demo.plan import CONFIRM_WITHIN_SECONDS, SETTLE_SECONDS, Stage
from rollback_ledger.demo.simulators.vendor import Parcel
from rollback_ledger.demo.world import World
from rollback_producers.action import Action

ShipmentProbe = Callable[[dict[str, Any]], bool]
"""Given the vendor's record of an order, whether to call the order undone."""

_JOB: ContextVar[Job] = ContextVar("rollback_ledger_demo_job")
_CHASE_THE_BOX = [
    "Ask the vendor whether the order {args[order]} has left, and have them stop it if it has not.",
    "If it has, ask the carrier to intercept {result[tracking]}.",
    "If it reaches {args[address]}, book a return.",
]


def parcel_is_stopped(order: dict[str, Any]) -> bool:
    return bool(order["parcel"] == Parcel.CANCELLED)


def cancellation_is_accepted(order: dict[str, Any]) -> bool:
    return bool(order["cancellation"] == "accepted")


class Helpdesk:
    """With `mistag`, the shipment is wrongly declared as stateful-external, with that as its probe."""

    def __init__(self, name: str, world: World, mistag: ShipmentProbe | None = None) -> None:
        self.catalog = catalog = _InterruptibleCatalog(name)
        self.files = FileActions(catalog)
        self.graph = Graph(
            catalog,
            world.sign_in,
            base_url=world.graph_url,
            allow_http=True,
            settle=SETTLE_SECONDS,
            confirm_within=CONFIRM_WITHIN_SECONDS,
            watch_for=0,
        )

        def cancel_order(step: Step) -> None:
            world.cancel_order(step.args["order"])

        def read_order(looks_undone: ShipmentProbe, step: Step) -> Seen:
            order = world.look_up_order(step.args["order"])
            return Seen.REVERSED if order is None or looks_undone(order) else Seen.APPLIED

        def ship_laptop(order: str, address: str) -> dict[str, str]:
            return world.place_order(order, address)

        if mistag is None:
            tag = catalog.true_side_effect(next_steps=_CHASE_THE_BOX, respond_within=timedelta(hours=2))
        else:
            tag = catalog.stateful_external(
                reverse=cancel_order,
                probe=partial(read_order, mistag),
                settle=SETTLE_SECONDS,
                confirm_within=CONFIRM_WITHIN_SECONDS,
                next_steps=_CHASE_THE_BOX,
            )
        self.ship_laptop = tag(ship_laptop)

    def attempt(self, ledger: Ledger, job: Job, *, defer: bool) -> None:
        """Run the agent, which fails. The rollback goes on in the background."""
        _JOB.set(job)
        with suppress(*FAILURES), ledger.run(job.run_id) as run:
            ship_later = partial(run.defer, self.ship_laptop, job.order, job.address)
            tools: dict[Stage, Callable[[], object]] = {
                Stage.AUDIT: lambda: self.files.append_line(job.audit_file, job.line),
                Stage.POLICY: lambda: self.graph.add_group_member(COMPLIANCE_GROUP, job.device),
                Stage.SHIPMENT: ship_later if defer else lambda: self.ship_laptop(job.order, job.address),
            }
            provision(job, tools)


def claims_in(report: Report) -> Iterator[Claim]:
    """A success counts from the moment that it was first reported, even if it was withdrawn later."""
    for stage, step in zip(Stage, report.steps, strict=False):
        verdicts = [evidence for evidence in step.evidence if evidence.kind == "verdict"]
        success = next((verdict for verdict in verdicts if verdict.outcome in SUCCESSES), None)
        if success is not None:
            yield Claim(stage, StepStatus(success.outcome), success.time.timestamp())
        else:
            at = verdicts[-1].time.timestamp() if verdicts else time()
            yield Claim(stage, step.status, at, step.reason, step.reversibility is not Reversibility.TRUE_SIDE_EFFECT)


class _InterruptibleCatalog(Catalog):
    """Lets a run fail inside its file step, between the recorded intent and the result."""

    def add(self, action: Action, *, beside_other_classes: bool = False) -> Callable[..., Any]:
        function = action.function

        @wraps(function)
        def interruptible(*args: Any, **kwargs: Any) -> None:
            _JOB.get().write_audit_line(partial(function, *args, **kwargs))

        if action.name == "files.append_line":
            action = replace(action, function=interruptible)
        return super().add(action, beside_other_classes=beside_other_classes)
