"""What people do with cases (rule 10). Each act is an event, and log order settles a race between two people."""

from rollback_ledger.client import Client
from rollback_producers.errors import UnknownRun
from rollback_schemas import events
from rollback_schemas.base import Payload
from rollback_schemas.cases import Case
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.limits import MAX_TEXT_LENGTH, check_name, clip, split_step_id
from rollback_schemas.listings import CaseInFull
from rollback_schemas.questions import CaseOf
from rollback_schemas.vocabulary import CaseOutcome


def find_case(client: Client, case_id: str) -> Case:
    return find_case_in_full(client, case_id).case


def find_case_in_full(client: Client, case_id: str) -> CaseInFull:
    found = client.ask(CaseOf(*split_step_id(case_id)))
    if found is None:
        raise UnknownRun(f"There is no case {case_id!r}. `rollback-ledger cases list` lists the open ones.")
    return found


class Casework:
    """One person's acts. Each returns the case as it then stands, or raises `Refusal` saying who or what won."""

    def __init__(self, client: Client, by: str) -> None:
        self._client = client
        self._by = check_name(by, "person's name")

    def claim(self, case_id: str) -> Case:
        return self._act(case_id, "claimed", events.CaseClaimed)

    def release(self, case_id: str, *, force: bool = False) -> Case:
        return self._act(case_id, "released", events.CaseReleased, force=force)

    def comment(self, case_id: str, note: str) -> Case:
        return self._act(case_id, "commented on", events.CaseCommented, note=_text(note, "comment"))

    def resolve(self, case_id: str, note: str) -> Case:
        note = _text(note, "note")
        return self._act(case_id, "resolved", events.CaseResolved, outcome=CaseOutcome.COMPENSATED, note=note)

    def waive(self, case_id: str, reason: str) -> Case:
        note = _text(reason, "reason")
        return self._act(case_id, "waived", events.CaseResolved, outcome=CaseOutcome.WAIVED, note=note)

    def retry(self, case_id: str) -> Case:
        return self._act(case_id, "retried", events.CaseRetried)

    def check(self, step_id: str) -> None:
        """Have any step's real state read now, whether or not it has a case."""
        run_id, number = split_step_id(step_id)
        if all(step.number != number for step in self._client.report(run_id).steps):
            raise UnknownRun(f"Run {run_id!r} has no step {number}.")
        request = events.CheckRequested(step=number, by=self._by)
        self._client.request(run_id, request, f"Step {step_id} cannot be checked")

    def _act(self, case_id: str, verb: str, payload: type[Payload], **fields: object) -> Case:
        case = find_case(self._client, case_id)
        data = payload.model_validate({"step": case.step, "by": self._by, **fields})
        self._client.request(case.run_id, data, f"Case {case_id} was not {verb}")
        return find_case(self._client, case_id)


def _text(text: str, what: str) -> str:
    if not text.strip():
        raise InvalidInput(f"The {what} is empty. Write a few words for whoever reads this case later.")
    if len(text) > MAX_TEXT_LENGTH:
        raise LimitExceeded(f"The {what} has {len(text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}.")
    return clip(text)
