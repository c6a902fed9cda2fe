"""Routes for cases. Each act is recorded under the token's name."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import Field

from rollback_ledger.casework import Casework, find_case
from rollback_ledger.server.api.parameters import Body, CaughtUp, Operator, Reader, StepId, View
from rollback_ledger.server.listings import CaseFilter, CasePage
from rollback_ledger.server.services import Shared
from rollback_schemas.base import Text
from rollback_schemas.cases import Case

router = APIRouter(tags=["Cases"])


class Note(Body):
    note: Text = Field(min_length=1)


class Reason(Body):
    reason: Text = Field(min_length=1)


class Release(Body):
    force: bool = Field(default=False, description="Release another person's claim.")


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


@router.post("/cases/{case_id}/claim")
def claim_case(case_id: StepId, work: Work, view: View) -> Case:
    """Of two claims at once, one wins and the other gets a 409 that says who did. Role: operator."""
    return view.masked(work.claim(case_id))


@router.post("/cases/{case_id}/release")
def release_case(case_id: StepId, work: Work, view: View, body: Release | None = None) -> Case:
    """Give up a claim. Role: operator."""
    return view.masked(work.release(case_id, force=body is not None and body.force))


@router.post("/cases/{case_id}/comment")
def comment_on_case(case_id: StepId, body: Note, work: Work, view: View) -> Case:
    """Add a note to an open or closed case. Role: operator."""
    return view.masked(work.comment(case_id, body.note))


@router.post("/cases/{case_id}/resolve")
def resolve_case(case_id: StepId, body: Note, work: Work, view: View) -> Case:
    """Close it as compensated. If the action has a probe, the real state is read again. Role: operator."""
    return view.masked(work.resolve(case_id, body.note))


@router.post("/cases/{case_id}/waive")
def waive_case(case_id: StepId, body: Reason, work: Work, view: View) -> Case:
    """Close it and leave things as they are: the effect may stand, or there was none. Role: operator."""
    return view.masked(work.waive(case_id, body.reason))


@router.post("/cases/{case_id}/retry")
def retry_case(case_id: StepId, work: Work, view: View) -> Case:
    """Try the undo again. A true side effect has none. Role: operator."""
    return view.masked(work.retry(case_id))
