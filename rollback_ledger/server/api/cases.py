"""Routes for cases. Each act is recorded under the token's name."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from rollback_ledger.casework import Act, Casework, find_case, opening
from rollback_ledger.casework.many import MAX_CASES_AT_ONCE, CaseResult, Result, act_on_many
from rollback_ledger.server.api.parameters import Body, CaughtUp, Operator, Reader, StepId, View
from rollback_ledger.server.listings import CaseFilter, CasePage
from rollback_ledger.server.services import Shared
from rollback_schemas.base import Text, Time
from rollback_schemas.cases import Case

router = APIRouter(tags=["Cases"])


class Note(Body):
    note: Text = Field(min_length=1)


class Reason(Body):
    reason: Text = Field(min_length=1)


class OptionalNote(Body):
    note: Text = Field(default="", description="It is kept as a comment.")


class Release(OptionalNote):
    force: bool = Field(default=False, description="Release another person's claim.")


class SeenCase(Body):
    id: str
    opened_at: Time = Field(strict=False, description="As it was listed. A case that has opened again is left alone.")


class ManyCases(Body):
    cases: list[str | SeenCase] = Field(min_length=1, max_length=MAX_CASES_AT_ONCE, description="Their ids.")
    note: Text = Field(default="", description="Resolving, waiving and reopening need one.")


class Results(BaseModel):
    done: int
    results: list[CaseResult] = Field(description="One for each case, in the order given.")


def _casework(case_id: StepId, caller: Operator, services: Shared, view: View) -> Casework:
    view.require_step(case_id)
    return Casework(services.client, caller.name)


Work = Annotated[Casework, Depends(_casework)]


@router.get("/cases")
def list_cases(wanted: Annotated[CaseFilter, Query()], caller: Reader, view: CaughtUp) -> CasePage:
    """Open cases most urgent first, or closed ones latest first. Roles: viewer, operator."""
    return view.masked(view.listings.cases(wanted))


@router.get("/cases/{case_id}")
def get_case(case_id: StepId, caller: Reader, services: Shared, view: View) -> Case:
    """Roles: viewer, operator."""
    view.require_step(case_id)
    return view.masked(find_case(services.client, case_id))


@router.post("/cases/{act}")
def act_on_many_cases(
    act: Literal["claim", "release", "resolve", "waive", "retry", "reopen"],
    body: ManyCases,
    caller: Operator,
    services: Shared,
    view: CaughtUp,
) -> Results:
    """One act, with one note, on exactly these cases. One that is refused stops no other. Role: operator."""
    seen = dict((each, None) if isinstance(each, str) else (each.id, opening(each.opened_at)) for each in body.cases)
    results = act_on_many(services.client, caller.name, Act(act), seen, body.note, shows=view.shows)
    return Results(done=sum(each.result is Result.DONE for each in results), results=results)


@router.post("/cases/{case_id}/claim")
def claim_case(case_id: StepId, work: Work, view: View, body: OptionalNote | None = None) -> Case:
    """Of two claims at once, one wins and the other gets a 409 that says who did. Role: operator."""
    return view.masked(work.claim(case_id, body.note if body else ""))


@router.post("/cases/{case_id}/release")
def release_case(case_id: StepId, work: Work, view: View, body: Release | None = None) -> Case:
    """Give up a claim. Role: operator."""
    body = body or Release()
    return view.masked(work.release(case_id, body.note, force=body.force))


@router.post("/cases/{case_id}/comment")
def comment_on_case(case_id: StepId, body: Note, work: Work, view: View) -> Case:
    """Add a note to an open or closed case. Role: operator."""
    return view.masked(work.comment(case_id, body.note))


@router.post("/cases/{case_id}/resolve")
def resolve_case(case_id: StepId, body: Note, work: Work, view: View) -> Case:
    """Close it as compensated. Role: operator.

    If the action has a probe, the real state is read again. `still_applied` warns if the change still shows.
    """
    return view.masked(work.resolve(case_id, body.note))


@router.post("/cases/{case_id}/waive")
def waive_case(case_id: StepId, body: Reason, work: Work, view: View) -> Case:
    """Close it and leave things as they are: the effect may stand, or there was none. Role: operator."""
    return view.masked(work.waive(case_id, body.reason))


@router.post("/cases/{case_id}/retry")
def retry_case(case_id: StepId, work: Work, view: View, body: OptionalNote | None = None) -> Case:
    """Try the undo again. A true side effect has none. Role: operator."""
    return view.masked(work.retry(case_id, body.note if body else ""))


@router.post("/cases/{case_id}/reopen")
def reopen_case(case_id: StepId, body: Note, work: Work, view: View) -> Case:
    """Open a case again that was closed as compensated or waived. Role: operator."""
    return view.masked(work.reopen(case_id, body.note))
