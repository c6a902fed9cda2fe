"""What every page is given, and how long lists are cut into pages."""

import time
from typing import Annotated, Any, NamedTuple, TypeVar, get_origin

from fastapi import Query, Request
from pydantic import BaseModel, ValidationError
from starlette.responses import Response

from rollback_ledger.server.console.rendering import render
from rollback_ledger.server.console.visitors import Session
from rollback_ledger.server.services import Services
from rollback_processors.storage.lookups import has_runs
from rollback_schemas.envelope import explain
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import CommandClaimed, CommandIssued
from rollback_schemas.listings import Entry

_Filter = TypeVar("_Filter", bound=BaseModel)
PageNumber = Annotated[int, Query(ge=1)]

PATIENCE_SECONDS = 0.5
_ENTRIES_PER_PAGE = 300


class Slice(NamedTuple):
    """One page of a long list."""

    items: list[Any]
    number: int
    pages: int


def render_page(request: Request, session: Session, services: Services, template: str, **values: object) -> Response:
    size = session.view.queue_size.get((services.position(), time.time() // 10), PATIENCE_SECONDS)
    is_empty = session.view.apps is None and not has_runs(services.log.queries)
    return render(request, template, queue_size=size, ledger_is_empty=is_empty, **values)


def filter_of(request: Request, model: type[_Filter], **defaults: object) -> _Filter:
    """A form sends its empty fields too, and a link may have gained parameters on its way."""
    given: dict[str, object] = {}
    for name, field in model.model_fields.items():
        if texts := [text.strip() for text in request.query_params.getlist(name) if text.strip()]:
            given[name] = texts if get_origin(field.annotation) is list else texts[-1]
    try:
        return model.model_validate({**defaults, **given})
    except ValidationError as error:
        raise InvalidInput(explain(error)) from None


def entries_of(timeline: list[Entry], number: int, commands: bool) -> Slice:
    """Each read has its command, so those would double the list while adding little."""
    shown = [entry for entry in timeline if commands or entry.type not in (CommandIssued.TYPE, CommandClaimed.TYPE)]
    return slice_of(shown, number, _ENTRIES_PER_PAGE)


def slice_of(items: list[Any], number: int, size: int) -> Slice:
    pages = max(1, -(-len(items) // size))
    number = min(number, pages)
    return Slice(items[(number - 1) * size : number * size], number, pages)
