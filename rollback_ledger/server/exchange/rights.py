"""Which role may append each event, and ask each question. Whatever is not listed here, nobody may."""

from typing import Any

from rollback_ledger.server.access import READERS, Caller
from rollback_ledger.server.tokens import Role
from rollback_producers.errors import AccessDenied
from rollback_schemas import bulk, events
from rollback_schemas import questions as q
from rollback_schemas.exchange import Hello, NextCommands
from rollback_schemas.records import Payload
from rollback_schemas.searches import BuildSearchIndex, FindCaseKeys, FindRuns
from rollback_schemas.subscriptions import HoldSubscription, NextChanges, ReleaseSubscription
from rollback_schemas.vocabulary import CommandKind

_AGENTS = (Role.AGENT, Role.WORKER)
_POLLERS = (Role.POLLER, Role.WORKER)
_OPERATORS = (Role.OPERATOR,)
_WORKERS = (Role.WORKER,)

EVENTS: dict[type[Payload], tuple[Role, ...]] = {
    **dict.fromkeys(events.AGENT_EVENTS, _AGENTS),
    **dict.fromkeys([events.CommandClaimed, events.UndoReported], _WORKERS),
    **dict.fromkeys([events.Confirmation, events.HandlerAppeared, events.UndoResumed], _POLLERS),
    **dict.fromkeys([*events.CASE_ACTS, events.CheckRequested], _OPERATORS),
    **dict.fromkeys([events.RollbackRequested, events.RewindRequested], _OPERATORS + _WORKERS),
    **dict.fromkeys([events.BulkListed, events.BulkRequested], _OPERATORS),
}
_LISTINGS = (q.CaseKeys, q.CasesAt, FindRuns, FindCaseKeys, BuildSearchIndex)
QUESTIONS: dict[type[q.Question[Any]], tuple[Role, ...]] = {
    Hello: tuple(Role),
    **dict.fromkeys([q.ApproachFor, q.AdmissionFor, q.PastOf, q.PausedRuns, q.StillAtWork, q.IsDone], _AGENTS),
    **dict.fromkeys([q.StatusOf, q.ReportOf, q.ReportOnceSettled, q.KeysOfFinished], _AGENTS + READERS),
    **dict.fromkeys([q.ObjectionToChild, q.RunsOfConversation], _AGENTS),
    **dict.fromkeys([q.ObjectionToRewind, q.ReportOfPart], _AGENTS + READERS),
    **dict.fromkeys([NextCommands, q.StalledSteps, q.SightFor, q.CheckOnOlder], _POLLERS),
    q.ClearanceFor: _WORKERS,
    **dict.fromkeys(_LISTINGS, READERS + _WORKERS),
    **dict.fromkeys([q.Runs, q.TimelineOf, q.PreviewOf, q.PreviewOfRewind, q.CaseOf, q.AuditOf], READERS),
    **dict.fromkeys([NextChanges, HoldSubscription, ReleaseSubscription], READERS),
    **dict.fromkeys(bulk.QUESTIONS, READERS),
}
_FOR_AN_APPS_OWN_AGENTS = (events.RollbackRequested, events.RewindRequested, *_LISTINGS)
"""`Ledger.rollback`, `cases` and `runs`. They would give an agent's token for every app far more than it had."""

_REMEDIES = {
    Role.WORKER: " A Ledger is its app's worker too, unless it is opened with `worker=False`.",
}


def check_event(data: Payload, caller: Caller) -> None:
    _require(type(data), EVENTS.get(type(data), ()), f"Writing {data.TYPE or 'that event'}", caller)
    if isinstance(data, events.RunStarted | events.ChildJoined):
        _require_app(data.app, caller)
    is_an_act = isinstance(data, events.PEOPLE_EVENTS) and caller.role is not None
    if is_an_act and getattr(data, "by", None) != caller.name:
        raise AccessDenied(f"The server records an act under its token's name, which is {caller.name}. Leave --by out.")


def check_question(question: q.Question[Any], caller: Caller) -> None:
    """All but its `run_id`, which needs the log."""
    kind = type(question)
    _require(kind, QUESTIONS[kind], f"This request ({kind.__name__})", caller)
    match question:
        case Hello(role=str(role)) if role in tuple(Role) and not caller.may([Role(role)]):
            remedy = _REMEDIES.get(Role(role), "") if caller.role is Role.AGENT else ""
            raise AccessDenied(f"This needs the role {role}, and the token {caller.name} has {caller.role}.{remedy}")
        case NextCommands() if question.kinds != {CommandKind.PROBE}:
            _require(kind, _WORKERS, "Taking undo commands", caller)
        case q.AuditOf(app=None) if caller.apps is not None:
            raise AccessDenied(f"The token {caller.name} is limited to some apps, so name the catalog to audit.")
    app = (
        question.wanted.app
        if isinstance(question, q.CaseKeys | FindCaseKeys | FindRuns)
        else getattr(question, "app", None)
    )
    if app is not None:
        _require_app(app, caller)


def _require(kind: type, roles: tuple[Role, ...], what: str, caller: Caller) -> None:
    if not roles:
        raise AccessDenied(f"{what} is the ledger's own job. No token allows it.")
    is_for_own_agents = kind in _FOR_AN_APPS_OWN_AGENTS
    if not caller.may(roles) and not (is_for_own_agents and caller.role is Role.AGENT and caller.apps is not None):
        also = " An agent's token will do if it is limited to its apps." if is_for_own_agents else ""
        needed = " or ".join(roles)
        raise AccessDenied(f"{what} needs the role {needed}, and the token {caller.name} has {caller.role}.{also}")


def _require_app(app: str, caller: Caller) -> None:
    if caller.apps is not None and app not in caller.apps:
        raise AccessDenied(f"The token {caller.name} is for {', '.join(sorted(caller.apps))}, and not for {app!r}.")
