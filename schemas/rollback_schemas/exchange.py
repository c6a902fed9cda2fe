"""What a thin client and the server say to each other: batches of events and questions, and their outcomes.

Clients and servers of different releases must agree, so a released question or answer never changes its shape.
A new shape is a new question.
"""

from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta, Raw, Struct
from pydantic import TypeAdapter

from rollback_schemas.building import build_adapter
from rollback_schemas.commands import Command
from rollback_schemas.questions import Count, Question, Seconds, Waiting

PATH = "/api/v1/exchange"
MAX_REQUEST_BYTES = 2**20
"""As much as nginx lets through by default."""
MAX_CALLS = 1_000
LONGEST_WAIT = 20.0
"""Seconds. Well within the time that proxies give an answer."""

Fault = Literal["invalid", "limit", "unknown", "refused", "denied"]


class Request(Struct, omit_defaults=True, forbid_unknown_fields=True):
    events: Annotated[list[Raw], Meta(max_length=MAX_CALLS)] = []
    """Appended in this order."""
    questions: Annotated[list[Raw], Meta(max_length=MAX_CALLS)] = []


class Outcome(Struct, omit_defaults=True):
    answer: Raw = Raw(b"null")
    fault: Fault | None = None
    detail: str = ""


class Reply(Struct):
    events: list[Outcome]
    questions: list[Outcome | None]
    """`None` for one that was still waiting when another had its answer. It is to be asked again."""


class Greeting(NamedTuple):
    user: str | None
    """The token's name."""
    needs_a_processor: bool


class Hello(Question[Greeting], frozen=True):
    """Denied unless the token will do for this app and role, so that a wrong one fails at the start."""

    app: str | None = None
    role: str | None = None


class Sort(NamedTuple):
    """Commands that the same workers fit, at any one site."""

    kind: str
    action: str
    reversibility: str
    method: str


class Offer(NamedTuple):
    commands: list[Command]
    """None is claimed yet. One that stays untaken is offered again, so a lost offer loses nothing."""
    new_sorts: list[Sort]
    """Commands of these sorts are open, and the worker has not said whether it fits them."""
    has_stalled_steps: bool


class NextCommands(Waiting[Offer], frozen=True):
    """A catalog can make up actions on demand, so a worker tells only of the sorts that it has been asked about."""

    app: str
    kinds: frozenset[str]
    site: str | None
    lease: Seconds
    fits: frozenset[Sort]
    does_not_fit: frozenset[Sort]
    room: dict[str, Count]
    """By action."""


@cache
def answer_format(kind: type[Question[Any]]) -> TypeAdapter[Any]:
    (answer,) = get_args(vars(kind)["__orig_bases__"][0])
    return build_adapter(answer)
