"""The history of a resource."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from rollback_ledger.server.console.paging import render_page
from rollback_ledger.server.console.visitors import Visitor
from rollback_ledger.server.resource_history import ResourceHistories
from rollback_ledger.server.services import Shared
from rollback_processors.file_words import arguments_in_words
from rollback_schemas.base import Text

router = APIRouter()

_STEPS_PER_PAGE = 50


@router.get("/resource")
def resource(
    request: Request, session: Visitor, services: Shared, name: Annotated[Text, Query()], cursor: str | None = None
) -> Response:
    histories = ResourceHistories(services.log.queries, services.histories, session.view)
    history = histories.page(name, cursor, _STEPS_PER_PAGE)
    return render_page(
        request, session, services, "resource.html", history=history, cursor=cursor, in_words=arguments_in_words
    )
