"""What people do with cases (rule 10). Each act is an event, and log order settles a race between two people."""

from datetime import datetime
from enum import StrEnum

from rollback_ledger.reaching.client import Client
from rollback_producers.errors import Refusal, UnknownRun
from rollback_schemas import events
from rollback_schemas.cases import Case
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.events.people import StepRequest
from rollback_schemas.limits import MAX_TEXT_LENGTH, check_name, clip, split_step_id
from rollback_schemas.listings import CaseInFull
from rollback_schemas.questions import CaseOf
from rollback_schemas.records import replace
from rollback_schemas.vocabulary import CaseOutcome

OPENED_SINCE = "it has opened again since it was shown, so look at it first"


class Act(StrEnum):
    CLAIM = "claim"
    RELEASE = "release"
    COMMENT = "comment"
    RESOLVE = "resolve"
    WAIVE = "waive"
    RETRY = "retry"
    REOPEN = "reopen"

    @property
    def done(self) -> str:
        """As in "the case was claimed"."""
        return {Act.COMMENT: "commented on", Act.RETRY: "retried"}.get(self, f"{self.removesuffix('e')}ed")


def find_case(client: Client, case_id: str) -> Case:
    return find_case_in_full(client, case_id).case


def find_case_in_full(client: Client, case_id: str) -> CaseInFull:
    found = client.ask(CaseOf(*split_step_id(case_id)))
    if found is None:
        raise UnknownRun(f"There is no case {case_id!r}. `rollback-ledger cases list` lists the open ones.")
    return found


def opening(opened_at: datetime) -> str:
    """Tells one opening of a case from an earlier or later one, which has the same id."""
    return f"{opened_at.timestamp():.6f}"


class Casework:
    """One person's acts. Each returns the case as it then stands, or raises `Refusal` saying who or what won."""

    def __init__(self, client: Client, by: str) -> None:
        self._client = client
        self._by = check_name(by, "person's name")

    def claim(self, case_id: str, note: str = "") -> Case:
        return self.act(Act.CLAIM, case_id, note)

    def release(self, case_id: str, note: str = "", *, force: bool = False) -> Case:
        return self.act(Act.RELEASE, case_id, note, force=force)

    def comment(self, case_id: str, note: str) -> Case:
        return self.act(Act.COMMENT, case_id, note)

    def resolve(self, case_id: str, note: str) -> Case:
        return self.act(Act.RESOLVE, case_id, note)

    def waive(self, case_id: str, reason: str) -> Case:
        return self.act(Act.WAIVE, case_id, reason)

    def retry(self, case_id: str, note: str = "") -> Case:
        return self.act(Act.RETRY, case_id, note)

    def reopen(self, case_id: str, note: str) -> Case:
        return self.act(Act.REOPEN, case_id, note)

    def act(self, act: Act, case_id: str, note: str = "", *, force: bool = False, seen: str | None = None) -> Case:
        """`seen` is the case's `opening` when the person looked at it."""
        request = request_for(act, self._by, note, force=force)
        case, refused = find_case(self._client, case_id), f"Case {case_id} was not {act.done}"
        if act is not Act.COMMENT and seen not in (None, opening(case.opened_at)):
            raise Refusal(f"{refused}: {OPENED_SINCE}.")
        self._client.request(case.run_id, replace(request, step=case.step), refused)
        return find_case(self._client, case_id)

    def check(self, step_id: str) -> None:
        """Have any step's real state read now, whether or not it has a case."""
        run_id, number = split_step_id(step_id)
        if all(step.number != number for step in self._client.report(run_id).steps):
            raise UnknownRun(f"Run {run_id!r} has no step {number}.")
        request = events.CheckRequested(step=number, by=self._by)
        self._client.request(run_id, request, f"Step {step_id} cannot be checked")


def request_for(act: Act, by: str, note: str, *, force: bool = False) -> StepRequest:
    """For step 0. Give a copy of it each case's number."""
    match act:
        case Act.CLAIM:
            return events.CaseClaimed(step=0, by=by, note=_optional(note))
        case Act.RELEASE:
            return events.CaseReleased(step=0, by=by, note=_optional(note), force=force)
        case Act.RETRY:
            return events.CaseRetried(step=0, by=by, note=_optional(note))
        case Act.COMMENT:
            return events.CaseCommented(step=0, by=by, note=_required(note, "comment"))
        case Act.RESOLVE:
            return events.CaseResolved(step=0, by=by, outcome=CaseOutcome.COMPENSATED, note=_required(note, "note"))
        case Act.WAIVE:
            return events.CaseResolved(step=0, by=by, outcome=CaseOutcome.WAIVED, note=_required(note, "reason"))
        case Act.REOPEN:
            return events.CaseReopened(step=0, by=by, note=_required(note, "note"))


def check_note(text: str, what: str = "note") -> str:
    if len(text) > MAX_TEXT_LENGTH:
        raise LimitExceeded(f"The {what} has {len(text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}.")
    return clip(text)


def _required(text: str, what: str) -> str:
    if not text.strip():
        raise InvalidInput(f"The {what} is empty. Write a few words for whoever reads this case later.")
    return check_note(text, what)


def _optional(text: str) -> str | None:
    return check_note(text) if text.strip() else None
