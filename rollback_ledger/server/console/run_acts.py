"""What the forms of a run do."""

from fastapi import APIRouter, Request
from starlette.responses import RedirectResponse, Response

from rollback_ledger.casework import Casework
from rollback_ledger.server.console.rendering import done, rewind_link, run_link, wants_page
from rollback_ledger.server.console.visitors import FormOperator, FormText
from rollback_ledger.server.services import Shared
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import split_step_id

router = APIRouter()


def required_reason(text: str) -> str:
    """A form's reason, as it is recorded. Raises `InvalidInput` if nothing in it would show."""
    if _is_blank(text):
        raise InvalidInput("Give a reason. It goes on the record with your name. Nothing was done.")
    return text.replace("\r\n", "\n").strip()


def _is_blank(text: str) -> bool:
    return not any(character.isprintable() and not character.isspace() for character in text)


def _back_for_a_reason(page: str) -> Response:
    return RedirectResponse(f"{page}&needs_reason=1", 303)


@router.post("/check")
def check_step(request: Request, session: FormOperator, services: Shared, step: FormText) -> Response:
    session.view.require_step(step)
    Casework(services.client, session.caller.name).check(step)
    return done(request, f"Asked for a new read of step {step}.", run_link(split_step_id(step)[0]))


@router.post("/rollback")
def roll_back(
    request: Request, session: FormOperator, services: Shared, run: FormText, note: FormText = ""
) -> Response:
    request.state.draft = note
    session.view.require_run(run)
    if _is_blank(note) and wants_page(request):
        return _back_for_a_reason(run_link(run))
    services.client.rollback(run, by=session.caller.name, reason=required_reason(note))
    return done(request, f"Asked for a rollback of {run}.", run_link(run))


@router.post("/rewind")
def rewind(
    request: Request, session: FormOperator, services: Shared, run: FormText, to: FormText, note: FormText = ""
) -> Response:
    """A route of its own, so that a form that has lost its savepoint cannot undo the whole run."""
    request.state.draft = note
    session.view.require_run(run)
    if _is_blank(note):
        session.view.preview(run, to)  # Nobody should write a reason only to learn that the savepoint is gone.
        if wants_page(request):
            return _back_for_a_reason(rewind_link(run, to))
    services.client.rewind(run, to, by=session.caller.name, reason=required_reason(note))
    return done(request, f"Asked to take {run} back to {to!r}.", run_link(run))
