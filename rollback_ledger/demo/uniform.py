"""The baseline: one undo for every step, which believes the answer.

It is otherwise careful. It undoes newest first, includes the step that failed, waits out throttling, and takes "there
is no such thing" as success. It makes the calls that the ledger makes, and lacks only the classes and the reads.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from rollback_ledger.connectors.files import open_locked
from rollback_ledger.connectors.graph import GraphError
from rollback_ledger.connectors.graph.transport import Transport
from rollback_ledger.demo.agent import COMPLIANCE_GROUP, FAILURES, Job, provision
from rollback_ledger.demo.judge import Claim
from rollback_ledger.demo.plan import Stage
from rollback_ledger.demo.world import World
from rollback_schemas.vocabulary import CaseReason, StepStatus

_MEMBERS = f"/groups/{COMPLIANCE_GROUP}/members"


class UniformUndo:
    def __init__(self, world: World) -> None:
        self._graph = Transport(world.graph_url, world.sign_in, allow_http=True)
        self._steps: dict[Stage, tuple[Callable[[Job], object], Callable[[Job], object]]] = {
            Stage.AUDIT: (lambda job: job.write_audit_line(partial(self._append, job)), self._remove_line),
            Stage.POLICY: (self._add_member, self._remove_member),
            Stage.SHIPMENT: (
                lambda job: world.place_order(job.order, job.address),
                lambda job: world.cancel_order(job.order),
            ),
        }

    def close(self) -> None:
        self._graph.close()

    def play(self, job: Job) -> Iterator[Claim]:
        started: list[Stage] = []

        def start(stage: Stage) -> None:
            started.append(stage)
            self._steps[stage][0](job)

        with suppress(*FAILURES):
            provision(job, {stage: partial(start, stage) for stage in Stage})
        for stage in reversed(started):
            try:
                self._steps[stage][1](job)
            except FAILURES:
                yield Claim(stage, StepStatus.NEEDS_HUMAN, time.time(), CaseReason.UNDO_FAILED)
            else:
                yield Claim(stage, StepStatus.REVERSED, time.time())

    def _append(self, job: Job) -> None:
        with open_locked(job.audit_file, "a") as file:
            file.write(f"{job.line}\n")

    def _remove_line(self, job: Job) -> None:
        with open_locked(job.audit_file, "r+") as file:
            kept = [line for line in file if line != f"{job.line}\n"]
            file.seek(0)
            file.writelines(kept)
            file.truncate()

    def _add_member(self, job: Job) -> None:
        reference = {"@odata.id": f"{self._graph.base_url}/directoryObjects/{job.device}"}
        self._graph.write("POST", f"{_MEMBERS}/$ref", reference)

    def _remove_member(self, job: Job) -> None:
        try:
            self._graph.write("DELETE", f"{_MEMBERS}/{job.device}/$ref")
        except GraphError as error:
            if error.status not in (400, 404):
                raise
