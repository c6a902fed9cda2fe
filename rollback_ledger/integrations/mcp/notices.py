"""Tells a client, with its next result, what has been undone since it was last told."""

from rollback_ledger.tools.conversation import Conversation
from rollback_ledger.tools.mcp_client.wire import Message
from rollback_ledger.tools.notices import News
from rollback_ledger.tools.summary import family_of
from rollback_producers.waiting import Waits
from rollback_schemas.errors import LedgerError
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import RunStatus

_RUNS_PER_RESULT = 4
_RUNS_FOLLOWED = 8


class Notices:
    """The proxy cannot take back what a client has been told, so it tells each change once."""

    def __init__(self, conversation: Conversation, waits: Waits) -> None:
        self._conversation = conversation
        self._waits = waits
        self._told: dict[str, dict[str, object]] = {}
        self._statuses: dict[str, RunStatus] = {}

    def note_told(self, report: Report) -> None:
        self._told.setdefault(report.run_id, {}).update(_verdicts(report))

    async def added_to(self, body: Message) -> Message:
        result = body.get("result")
        if not isinstance(result, dict) or not isinstance(result.get("content"), list):
            return body
        try:
            untold = await self._untold()
        except LedgerError:
            return body  # A later result has it.
        told_now = untold[-_RUNS_PER_RESULT:]
        if (text := News(told_now, left_out=len(untold) - len(told_now)).text) is None:
            return body
        for report in told_now:
            self.note_told(report)
        return {**body, "result": {**result, "content": [*result["content"], {"type": "text", "text": text}]}}

    async def _untold(self) -> list[Report]:
        """An old run is read again only when its status changes."""
        runs = [run for run in await self._conversation.runs(self._waits) if run.has_undone]
        due = (run for run in runs if run in runs[-_RUNS_FOLLOWED:] or run.status is not self._statuses.get(run.run_id))
        reports = [await self._conversation.report(run.run_id, self._waits) for run in due]
        self._statuses.update((one.run_id, one.status) for one in reports if self._is_told(one))
        return [one for one in reports if not self._is_told(one)]

    def _is_told(self, report: Report) -> bool:
        return _verdicts(report).items() <= self._told.get(report.run_id, {}).items()


def _verdicts(report: Report) -> dict[str, object]:
    steps = ((one, step) for one in family_of(report) for step in one.steps)
    return {step.id: (step.status, step.reason) for one, step in steps if step.rewound or one.failure is not None}
