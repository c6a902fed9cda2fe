"""Routes for bulk rollbacks."""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import Field

from rollback_ledger.server.api.parameters import Body, IdInPath, Operator, Reader, View
from rollback_ledger.server.bulk_requests import BulkFilter, answer, begin_bulk
from rollback_ledger.server.services import Shared
from rollback_schemas.base import Name, Text
from rollback_schemas.bulk import BulkOf, BulkPreview, BulkRollback, Bulks, PreviewOfBulk
from rollback_schemas.limits import MAX_RUNS_IN_BULK

router = APIRouter(tags=["Bulk rollbacks"])


class DescribedPreview(BulkPreview):
    filter: str = Field(description="The filter in words, with absolute times.")
    reading: str = Field(description="How its times were read.")


class BulkRequest(Body):
    run_ids: list[Name] = Field(min_length=1, max_length=MAX_RUNS_IN_BULK, description="Those of a preview.")
    filter: Text = Field(default="", description="That preview's, for the record. It chooses nothing.")
    reason: Text = ""


@router.get("/bulk-rollbacks/preview")
def preview_bulk_rollback(
    wanted: Annotated[BulkFilter, Query()], caller: Reader, services: Shared, view: View
) -> DescribedPreview:
    """What rolling back the runs that fit would do. It needs a filter, and changes nothing. Roles: viewer, operator."""
    asked = wanted.asked(wanted.status, wanted.app)
    preview = answer(PreviewOfBulk(asked.wanted), services, view)
    return DescribedPreview(**dict(preview), filter=asked.in_words, reading=asked.reading)


@router.post("/bulk-rollbacks", status_code=202)
def request_bulk_rollback(body: BulkRequest, caller: Operator, services: Shared, view: View) -> BulkRollback:
    """Roll back exactly the runs of a preview, with their children. Read the answer's `id` until it settles.

    If a run is unknown, none is rolled back. Role: operator.
    """
    return begin_bulk(services, view, body.run_ids, by=caller.name, reason=body.reason, filter=body.filter)


@router.get("/bulk-rollbacks")
def list_bulk_rollbacks(
    caller: Reader, services: Shared, view: View, limit: Annotated[int, Query(ge=1, le=200)] = 20
) -> list[BulkRollback]:
    """The latest, newest first. Roles: viewer, operator."""
    return answer(Bulks(limit), services, view)


@router.get("/bulk-rollbacks/{bulk_id}")
def get_bulk_rollback(
    bulk_id: Annotated[IdInPath, Path()], caller: Reader, services: Shared, view: View
) -> BulkRollback:
    """Its progress, and who asked for it and why. Roles: viewer, operator."""
    return answer(BulkOf(bulk_id), services, view)
