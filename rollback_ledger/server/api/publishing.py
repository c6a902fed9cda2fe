"""Routes for agents and outside pollers."""

import codecs
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from rollback_ledger.server.access import Caller
from rollback_ledger.server.api.binary_mode import as_structured
from rollback_ledger.server.api.intake import admit, check_words
from rollback_ledger.server.api.openapi import EVENT_REQUEST
from rollback_ledger.server.api.parameters import Agent, CaughtUp, Poller, Problem, Publisher
from rollback_ledger.server.joining import refusal_by_handle
from rollback_ledger.server.listings import CommandFilter, CommandPage
from rollback_ledger.server.services import Services, Shared
from rollback_processors.core.resource import holding
from rollback_processors.core.resource.uses import ROLLING_BACK
from rollback_schemas import events
from rollback_schemas.base import Name, Text
from rollback_schemas.envelope import Event
from rollback_schemas.limits import check_name
from rollback_schemas.records import model_of, replace
from rollback_schemas.vocabulary import RunStatus

router = APIRouter(tags=["Agents and pollers"])


class Receipt(BaseModel):
    counted: bool = Field(description="Whether the event took effect. Run an action only if its step's start did.")
    refusal: str | None = Field(description="Why it did not count.")
    status: RunStatus | None = Field(
        description="The run's status just after it, or null if there is no such run, or a child joined it."
    )
    duplicate: bool = Field(description="This source and id came before, and nothing was added.")


class Answer(model_of(events.Confirmation)):  # type: ignore[misc]
    """What a probe saw, in a read made after its command was fetched."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=False)

    run_id: Name


class StepKey(BaseModel):
    run_id: str
    step: int


class ResourceUse(BaseModel):
    next_turn: int = Field(description="The `turn` for a new step on this resource.")
    rolling_back: list[StepKey] = Field(
        description="Wait until no other run's step is listed here. Another app's has an empty id and step 0."
    )
    reversed: list[StepKey] = Field(description="Always empty: the ledger itself now finds out when a watch ends.")


_NOT_COUNTED: dict[int | str, dict[str, Any]] = {409: {"model": Receipt, "description": "It did not count."}}
_NOT_JSON: dict[int | str, dict[str, Any]] = {415: {"model": Problem, "description": "The data is not JSON."}}
_ANOTHER_APPS_STEP = StepKey(run_id="", step=0)


@router.post("/events", responses=_NOT_COUNTED | _NOT_JSON, openapi_extra=EVENT_REQUEST)
async def publish_event(request: Request, response: Response, caller: Publisher, services: Shared) -> Receipt:
    """Record one CloudEvent durably: an agent's event (role agent) or a confirmation (role poller).

    In structured mode the body is the whole event. In binary mode the `ce-` headers hold its attributes, and the body
    is its `data`. If no answer comes, send the same event again.
    """
    event = None
    try:
        body = (await request.body()).removeprefix(codecs.BOM_UTF8)
        event = admit(as_structured(request.scope["headers"], body), caller)
    finally:
        # A renewal that was turned away would let a healthy run's lease lapse, and roll the run back.
        if event is None or not isinstance(event.data, events.RunRenewed):
            services.limits.charge(caller)
    return await _record(event, caller, services, response)


@router.get("/resource-use")
def get_resource_use(
    resource: Annotated[Text, Query()], caller: Agent, services: Shared, view: CaughtUp
) -> ResourceUse:
    """Who else is at a resource, so that a new step does not race an old rollback. Role: agent."""
    uses = services.log.queries.uses(resource)
    return ResourceUse(
        next_turn=holding.next_turn(uses),
        rolling_back=[
            StepKey(run_id=use.run_id, step=use.number) if view.shows(use.run_id) else _ANOTHER_APPS_STEP
            for use in uses
            if use.stage in ROLLING_BACK
        ],
        reversed=[],
    )


@router.get("/probes")
def list_probes(wanted: Annotated[CommandFilter, Query()], caller: Poller, view: CaughtUp) -> CommandPage:
    """The open probe commands of actions that leave the reading to an outside poller. Role: poller."""
    return view.listings.external_probes(wanted)


@router.post("/confirmations", responses=_NOT_COUNTED)
async def answer_probe(answer: Answer, response: Response, caller: Poller, services: Shared) -> Receipt:
    """Answer one probe command. Only the first answer counts. Role: poller."""
    confirmation = events.Confirmation(**answer.model_dump(exclude={"run_id"}))
    check_words(confirmation)
    event = services.client.author.event(check_name(answer.run_id, "run id (run_id)"), confirmation)
    return await _record(event, caller, services, response)


async def _record(event: Event, caller: Caller, services: Services, response: Response) -> Receipt:
    receipt = await _refusal_by_app(event, caller, services)
    if receipt is None and (refused := await refusal_by_handle(event, services)) is not None:
        receipt = Receipt(counted=False, refusal=refused.refusal, status=None, duplicate=False)
    if receipt is None:
        receipt = await _append(event, caller, services)
        if not receipt.counted and isinstance(event.data, events.RunStarted):
            receipt = await _refusal_by_app(event, caller, services) or receipt  # Another app may have won a race.
    if not receipt.counted:
        response.status_code = 409
    return receipt


async def _refusal_by_app(event: Event, caller: Caller, services: Services) -> Receipt | None:
    """In the core's own words, so that another app's run cannot be told from a run that never started."""
    if caller.apps is None:
        return None
    starts = event.data if isinstance(event.data, events.RunStarted) else None
    if isinstance(event.data, events.RunStarted | events.ChildJoined) and event.data.app not in caller.apps:
        raise HTTPException(403, f"data.app: the token {caller.name} is limited to {', '.join(sorted(caller.apps))}.")
    if isinstance(event.data, events.ChildJoined):
        return None
    app = await services.run_apps.of(event.subject, services.waits)
    if app in caller.apps or (starts is not None and app is None):
        return None
    refusal = "the run has not started" if starts is None else "the run id is already used"
    return Receipt(counted=False, refusal=refusal, status=None, duplicate=False)


async def _append(event: Event, caller: Caller, services: Services) -> Receipt:
    # Awaited, not run on a thread, so that slow pages cannot hold up an agent's lease.
    receipt = await services.waits.result(services.log.append(replace(event, authid=caller.name)))
    refusal = receipt.refusal
    if receipt.duplicate and not await run_in_threadpool(_is_recorded, event, services):
        refusal = "a different event has this source and id; give each event an id of its own"
    status = None if isinstance(event.data, events.ChildJoined) else receipt.status
    return Receipt(counted=refusal is None, refusal=refusal, status=status, duplicate=receipt.duplicate)


def _is_recorded(event: Event, services: Services) -> bool:
    """An agent that reuses an id must not be told that its step is on record when another event is."""
    stored = (change.event for change in services.log.queries.timeline(event.subject))
    first = next((other for other in stored if (other.source, other.id) == (event.source, event.id)), None)
    return first is not None and (first.type, first.data.spelled_out()) == (event.type, event.data.spelled_out())
