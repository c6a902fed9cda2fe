"""Callers, ids and answers that the API's routes share."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Request
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from rollback_ledger.server.access import READERS, Caller
from rollback_ledger.server.ledger_view import LedgerView
from rollback_ledger.server.services import Shared
from rollback_ledger.server.tokens import Role


class Problem(BaseModel):
    detail: str = Field(description="What is wrong, naming the field if one is at fault.")


class Body(BaseModel):
    """A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)


PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The body cannot be read.",
        401: "The token is missing or unknown.",
        403: "The token's role or apps do not allow this.",
        404: "There is no such run, step or case among the token's apps.",
        409: "It does not fit the present state, or lost a race.",
        413: "The body is too large. `detail` gives the limit, which is 256 KiB for most routes.",
        421: "The server does not answer to that `Host`. Start it with `--allow-host`.",
        422: "A field is wrong.",
        429: "The token is over its rate limit, and nothing was done. `Retry-After` says how long to wait.",
        503: "The log cannot be reached. A write may or may not have been recorded.",
    }.items()
}
"""All that there are. `problems.py` leaves each route its own."""

_BEARER = HTTPBearer(auto_error=False, scheme_name="token", description="Needed once the server has tokens.")


def _caller_with(*roles: Role) -> Any:
    async def identify(request: Request, _documented: Annotated[object, Depends(_BEARER)]) -> Caller:
        caller: Caller = request.state.caller
        caller.require(roles)
        return caller

    return Depends(identify)


async def _view(request: Request, services: Shared) -> LedgerView:
    return services.view_of(request.state.caller)


View = Annotated[LedgerView, Depends(_view)]
"""The caller's part of the ledger."""


def _caught_up(view: View, services: Shared) -> LedgerView:
    services.log.sync()
    return view


Agent = Annotated[Caller, _caller_with(Role.AGENT)]
Poller = Annotated[Caller, _caller_with(Role.POLLER)]
Publisher = Annotated[Caller, _caller_with(Role.AGENT, Role.POLLER)]
Operator = Annotated[Caller, _caller_with(Role.OPERATOR)]
Reader = Annotated[Caller, _caller_with(*READERS)]
ReaderOrAgent = Annotated[Caller, _caller_with(*READERS, Role.AGENT)]

CaughtUp = Annotated[LedgerView, Depends(_caught_up)]
"""For reads, which show everything that the log held when they began. List it after the caller."""

IdInPath = Annotated[str, AfterValidator(unquote)]
RunId = Annotated[IdInPath, Path(description="The run's id, percent-encoded.")]
StepId = Annotated[IdInPath, Path(description="RUN:NUMBER, percent-encoded.")]
