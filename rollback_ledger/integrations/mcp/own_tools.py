"""The tools with which a model ends its runs, since MCP has no such signal, and rewinds them."""

from typing import Any

from rollback_ledger.integrations.mcp.runs import Runs
from rollback_ledger.tools.mcp_client import wire
from rollback_ledger.tools.mcp_client.wire import Message
from rollback_ledger.tools.model_savepoints import DESCRIPTIONS
from rollback_producers.errors import RunLost
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.limits import clip
from rollback_schemas.vocabulary import RunStatus

FINISH, ROLL_BACK, REPORT = "rollback_ledger_finish", "rollback_ledger_rollback", "rollback_ledger_report"
_RUN_ID = "Leave this out for the latest run."


def _tool(name: str, description: str, /, **parameters: str) -> Message:
    properties = {parameter: {"type": "string", "description": text} for parameter, text in parameters.items()}
    schema: Message = {"type": "object", "properties": properties, "additionalProperties": False}
    if "name" in parameters:
        schema["required"] = ["name"]
    return {"name": name, "description": description, "inputSchema": schema}


OWN_TOOLS = {
    tool["name"]: tool
    for tool in (
        _tool(
            FINISH,
            "Call this when the task has succeeded. It keeps the changes made so far, and performs the calls that "
            "were held back. The next change starts a new run.",
            run_id=_RUN_ID,
        ),
        _tool(
            ROLL_BACK,
            "Call this when the task has failed or is abandoned. It undoes a run's changes where that is "
            "possible, and says what was undone, what is pending and what a person must do.",
            reason="Why the task is being rolled back.",
            run_id=_RUN_ID,
        ),
        _tool(
            REPORT,
            "Says what a run has changed, what was undone, what is pending and what a person must do.",
            run_id=_RUN_ID,
        ),
        *(_tool(tool, description, name="The savepoint's name.") for tool, description in DESCRIPTIONS.items()),
    )
}


class RollbackAsked(Exception):
    """The model asked for the rollback."""


async def call_own(runs: Runs, tool: str, args: dict[str, Any]) -> Message:
    try:
        named = _named_run(tool, args)
        if tool in DESCRIPTIONS:
            return await runs.call_alone(tool, args.get("name"))
        await runs.caught_up()
        if tool == FINISH:
            return await _finish(runs, named)
        if tool == ROLL_BACK:
            return await _roll_back(runs, named, str(args.get("reason") or "The model gave no reason."))
        run_id = named or runs.latest
        return _no_run(runs) if run_id is None else await runs.describe(run_id)
    except LedgerError as error:
        return wire.text_result(f"{error}{_latest(runs)}", is_error=True)


def _named_run(tool: str, args: dict[str, Any]) -> str | None:
    """An argument that is not understood must not be ignored, or another run than the one meant would end."""
    known = OWN_TOOLS[tool]["inputSchema"]["properties"]
    if unknown := args.keys() - known:
        raise InvalidInput(f"Nothing was done: {tool} takes {' and '.join(known)}, not {clip(repr(min(unknown)))}.")
    run_id = args.get("run_id")
    if "run_id" not in args or (tool == REPORT and run_id in (None, "")):
        return None
    if not isinstance(run_id, str) or not run_id:
        raise InvalidInput("Nothing was done: run_id must be the text of a run's id, or be left out.")
    return run_id


async def _finish(runs: Runs, named: str | None) -> Message:
    invocation = runs.open
    if invocation is None or named not in (None, invocation.run.id):
        if (run_id := named or runs.latest) is None:
            return _no_run(runs)
        if named is None or (await runs.report(named)).status is RunStatus.COMPLETED:
            return await runs.describe(run_id)
        return await runs.describe(run_id, problem="Nothing was finished: that run is not open on this connection.")
    try:
        await runs.end(None, only=invocation)
    except Exception as error:
        problem = "" if isinstance(error, RunLost) else f"The run could not be finished: {error}"
        return await runs.describe_failure(invocation, problem)
    return await runs.describe(invocation.run.id) if invocation.has_run else _no_run(runs)


async def _roll_back(runs: Runs, named: str | None, reason: str) -> Message:
    invocation = runs.last
    if invocation is not None and named in (None, invocation.run.id):
        await runs.end(RollbackAsked(reason), only=invocation)
        # If all of this task's calls were refused, the run before it is not the one that is meant.
        named = invocation.run.id if invocation.has_run else None
    if named is None:
        return _no_run(runs)
    try:
        await runs.report(named)
    except LedgerError as error:
        raise InvalidInput(f"Nothing was undone. {error}") from None
    await runs.roll_back(named, reason)
    return await runs.describe(named, wait=True)


def _no_run(runs: Runs) -> Message:
    if runs.latest is None:
        return wire.text_result("No run has started: this connection has changed nothing.")
    return wire.text_result(f"Nothing has been changed since run {runs.latest} ended. To mean that run, pass run_id.")


def _latest(runs: Runs) -> str:
    return "" if runs.latest is None else f"\nThis connection's latest run is {runs.latest}."
