"""Turns errors into a status code and one sentence, as JSON for programs and as a page for people."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from rollback_ledger.server.console.rendering import error_page, wants_page
from rollback_producers.errors import Refusal, UnknownRun
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.limits import clip

_STATUS = ((InvalidInput, 422), (UnknownRun, 404), (Refusal, 409), (LedgerError, 503))


def handle_errors(app: FastAPI) -> None:
    for kind in (LedgerError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, respond_to)


async def respond_to(request: Request, error: Exception) -> Response:
    status, detail = _describe(error)
    if wants_page(request) and not request.scope["path"].startswith("/api/"):
        response = error_page(request, status, clip(detail))
    else:
        response = JSONResponse({"detail": clip(detail)}, status)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _describe(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        if error.status_code == 400 and error.__cause__ is not None:
            return 400, "body: it cannot be read. Send UTF-8 JSON that is not deeply nested."
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        # Values are never repeated: they may be huge, or secret.
        return 422, "; ".join(f"{_field(item)}: {item['msg']}" for item in error.errors()[:5])
    return next(status for kind, status in _STATUS if isinstance(error, kind)), str(error)


def _field(item: dict[str, object]) -> str:
    path = item["loc"]
    if item["type"] == "json_invalid" or not isinstance(path, tuple):
        return "body"
    return clip(".".join(map(str, path[1:] or path)), 200)
