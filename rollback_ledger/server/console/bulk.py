"""The pages and the form of bulk rollbacks."""

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Request
from pydantic import TypeAdapter
from starlette.responses import Response

from rollback_ledger.bulk import words as bulk_words
from rollback_ledger.server.bulk_requests import BulkFilter, answer, begin_bulk
from rollback_ledger.server.console.paging import filter_of, render_page
from rollback_ledger.server.console.rendering import done
from rollback_ledger.server.console.run_acts import required_reason
from rollback_ledger.server.console.visitors import FormOperator, FormText, Visitor
from rollback_ledger.server.services import Shared
from rollback_schemas.bulk import BulkOf, Bulks, PreviewOfBulk
from rollback_schemas.errors import InvalidInput
from rollback_schemas.vocabulary import RunStatus

router = APIRouter()

_SELECTION = TypeAdapter(tuple[str, list[str]])
"""The filter in words, and the run ids. The form carries them, so any server confirms just what was shown."""
_MOST_SELECTION_BYTES = 16 * 1024 * 1024
_STATUSES = [status for status in RunStatus if status not in (RunStatus.ROLLED_BACK, RunStatus.RESOLVED)]


@router.get("/bulk")
def bulks(request: Request, session: Visitor, services: Shared) -> Response:
    values = {"bulks": answer(Bulks(), services, session.view), "progress_of": bulk_words.tally, "link_to": _link_to}
    return render_page(request, session, services, "bulks.html", wanted=BulkFilter(), statuses=_STATUSES, **values)


@router.get("/bulk/preview")
def preview(request: Request, session: Visitor, services: Shared) -> Response:
    wanted = filter_of(request, BulkFilter)
    values: dict[str, object] = {"wanted": wanted, "statuses": _STATUSES, "problem": None}
    try:
        asked = wanted.asked(wanted.status, wanted.app)
        found = answer(PreviewOfBulk(asked.wanted), services, session.view)
    except InvalidInput as error:
        response = render_page(request, session, services, "bulk_preview.html", **values | {"problem": str(error)})
        response.status_code = 422
        return response
    values |= {
        "asked": asked,
        "preview": found,
        "remarks": list(bulk_words.remarks(found)),
        "counted": bulk_words.counted,
        "query": request.url.query,
        "selection": packed(asked.in_words, found.run_ids),
    }
    return render_page(request, session, services, "bulk_preview.html", **values)


@router.post("/bulk")
def confirm(
    request: Request, session: FormOperator, services: Shared, selection: Annotated[str, Form()], note: FormText = ""
) -> Response:
    request.state.draft = note = note.replace("\r\n", "\n")
    reason = required_reason(note)
    try:
        unpacked = zlib.decompressobj().decompress(urlsafe_b64decode(selection), _MOST_SELECTION_BYTES)
        in_words, run_ids = _SELECTION.validate_json(unpacked)
    except (ValueError, zlib.error):
        raise InvalidInput("The form has lost its runs, so nothing was rolled back. Preview them again.") from None
    begun = begin_bulk(services, session.view, run_ids, by=session.caller.name, reason=reason, filter=in_words)
    return done(request, f"Asked for a rollback of {bulk_words.counted(begun.runs, 'run')}.", _link_to(begun.id))


@router.get("/bulk/rollback")
def progress(request: Request, session: Visitor, services: Shared, id: str) -> Response:
    values = {"counted": bulk_words.counted, "needs_a_processor": services.log.needs_a_processor}
    return render_page(
        request, session, services, "bulk.html", bulk=answer(BulkOf(id), services, session.view), **values
    )


def packed(filter_in_words: str, run_ids: list[str]) -> str:
    return urlsafe_b64encode(zlib.compress(_SELECTION.dump_json((filter_in_words, run_ids)))).decode()


def _link_to(bulk_id: str) -> str:
    return f"/bulk/rollback?{urlencode({'id': bulk_id})}"
