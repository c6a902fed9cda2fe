"""Routes for resources."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from rollback_ledger.server.api.parameters import CaughtUp, Reader
from rollback_ledger.server.listings import Paging
from rollback_ledger.server.resource_history import ResourceHistories, ResourceHistory
from rollback_ledger.server.services import Shared
from rollback_schemas.base import Text

router = APIRouter(tags=["Resources"])


class ResourceFilter(Paging):
    name: Text = Field(description="Exactly as a step's `resource` in its run's comparison.")


@router.get("/resource")
def get_resource_history(
    wanted: Annotated[ResourceFilter, Query()], caller: Reader, services: Shared, view: CaughtUp
) -> ResourceHistory:
    """The steps on a resource, newest turn first, and what stands by the record. Roles: viewer, operator."""
    histories = ResourceHistories(services.log.queries, services.histories, view)
    return view.masked(histories.page(wanted.name, wanted.cursor, wanted.limit))
