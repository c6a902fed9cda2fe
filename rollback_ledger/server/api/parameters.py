"""Callers, ids and answers that the API's routes share."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Path
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from rollback_ledger.server.access import READERS, Caller
from rollback_ledger.server.services import Services, Shared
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
        403: "The token's role does not allow this.",
        404: "There is no such run, step or case.",
        409: "It does not fit the present state, or lost a race.",
        413: "The body is larger than 256 KiB.",
        422: "A field is wrong.",
        503: "The log cannot be reached. A write may or may not have been recorded.",
    }.items()
}

_BEARER = HTTPBearer(auto_error=False, scheme_name="token", description="Needed once the server has tokens.")


def _caller_with(*roles: Role) -> Any:
    async def identify(
        services: Shared, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
    ) -> Caller:
        caller = services.access.caller(credentials.credentials if credentials else None)
        if caller is None:
            problem = "that token is not known" if credentials else "send `Bearer` and a token"
            raise HTTPException(401, f"Authorization: {problem}.", {"WWW-Authenticate": "Bearer"})
        caller.require(roles)
        return caller

    return Depends(identify)


def _caught_up(services: Shared) -> Services:
    services.backend.sync()
    return services


Agent = Annotated[Caller, _caller_with(Role.AGENT)]
Poller = Annotated[Caller, _caller_with(Role.POLLER)]
Publisher = Annotated[Caller, _caller_with(Role.AGENT, Role.POLLER)]
Operator = Annotated[Caller, _caller_with(Role.OPERATOR)]
Reader = Annotated[Caller, _caller_with(*READERS)]
ReaderOrAgent = Annotated[Caller, _caller_with(*READERS, Role.AGENT)]

CaughtUp = Annotated[Services, Depends(_caught_up)]
"""For reads, which show everything that the log held when they began. List it after the caller."""

IdInPath = Annotated[str, AfterValidator(unquote)]
RunId = Annotated[IdInPath, Path(description="The run's id, percent-encoded.")]
StepId = Annotated[IdInPath, Path(description="RUN:NUMBER, percent-encoded.")]
