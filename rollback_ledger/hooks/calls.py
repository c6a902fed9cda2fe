"""Records each tool call as a step, from its first hook until it is known or assumed to have ended."""

import os
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rollback_ledger.connectors.workspace.commands import led_outside
from rollback_ledger.connectors.workspace.folder import Changes, Folder, Look
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy
from rollback_ledger.hooks.actions import IN_THE_FOLDER, SIDE_EFFECT
from rollback_ledger.hooks.agents import AGENTS, CODEX
from rollback_ledger.hooks.attribution import Attribution, Ending, Piece
from rollback_ledger.hooks.conversations import Conversations
from rollback_ledger.hooks.installing import SettingsFile
from rollback_ledger.hooks.journal import Claim, Journal, OpenCall
from rollback_ledger.hooks.outcomes import NEVER_REPORTED
from rollback_ledger.hooks.payloads import Payload
from rollback_ledger.hooks.reach import IN_THE_BACKGROUND, Reach, digest_of_text, reach_of
from rollback_producers.action import Action
from rollback_producers.calls import OpenStep
from rollback_producers.errors import NotApplied, Refusal
from rollback_producers.recording import CallId
from rollback_schemas.errors import LedgerError
from rollback_schemas.limits import MAX_NAME_LENGTH, clip
from rollback_schemas.reports import printable

_NOT_RECORDED = "The ledger did not hear of it in time, so there is no snapshot from before it."

_HOOKS_GONE = "The hooks have gone from the settings since it began, so later calls may not have been recorded."
_NOTHING = Changes((), ())


class _Held(NamedTuple):
    """A step that stays open between two hooks."""

    block: AbstractContextManager[OpenStep]
    opened: OpenStep

    def finish(self, result: Any = None) -> None:
        self.opened.result = result
        self.block.__exit__(None, None, None)

    def fail(self, error: BaseException) -> None:
        self.block.__exit__(type(error), error, None)


class Calls:
    def __init__(self, root: Path, folder: Folder, conversations: Conversations, journal: Journal) -> None:
        self.folder = folder
        self.open = journal.open_calls()
        self._root, self._conversations, self._journal = root, conversations, journal
        self._in_the_folder: dict[str, _Held] = {}
        self._beyond: dict[str, _Held] = {}

    def matching(self, payload: Payload) -> OpenCall | None:
        """Without ids, of two like calls the newer ends first: the older may be one that was refused."""
        calls = [call for call in self.open if call.conversation == payload.conversation]
        if payload.call_id:
            return next((call for call in calls if call.call_id == payload.call_id), None)
        return next((call for call in reversed(calls) if call.fingerprint == payload.fingerprint), None)

    def begin(self, payload: Payload, reach: Reach) -> None:
        """If this raises, the call must not run."""
        call = self._new_call(payload, reach)
        if reach.is_read_only:
            self._open_step(call, IN_THE_FOLDER[reach.kind]).finish(_NOTHING.as_result())
        else:
            if own := self.folder.endangered([Path(path) for path in reach.may_remove]):
                raise Refusal(f"It would remove {own}, which holds the way back.")
            call.before = self.folder.look(quick=True).id
            self._open_its_steps(call, call.before)
        self.open.append(call)
        self._journal.keep(call)

    def begin_unrecorded(self, payload: Payload, reach: Reach) -> OpenCall:
        """For a call that went ahead without its snapshot."""
        call = self._new_call(payload, reach)
        if not reach.is_read_only:
            self._open_side_effect(call, [_NOT_RECORDED, *reach.beyond]).finish()
        self.open.append(call)
        self._journal.keep(call)
        return call

    def end(self, call: OpenCall, payload: Payload, policy: WorkspacePolicy, env: Mapping[str, str]) -> None:
        """At its second hook, whose payload may tell more than the first."""
        late = [IN_THE_BACKGROUND] * (payload.is_in_the_background and not call.reach.is_read_only)
        # Someone else's hook can have rewritten the call.
        if call.reach.kind == "edit" or payload.fingerprint != call.fingerprint:
            told = reach_of(payload, policy, env)
            late += [*told.beyond, *[_NOT_RECORDED] * (call.reach.is_read_only and not told.is_read_only)]
            named = list(dict.fromkeys([*call.reach.named, *told.named]))
            call.reach = replace(call.reach, what=told.what, named=named, names_all=told.kind == "edit")
        if call.reach.kind == "edit" and (payload.has_failed or _found_other_text(call.reach, payload)):
            # Most likely the user saved the file while being asked for permission.
            call.disputed += call.reach.named
        self._close(call, Ending(time.time(), was_seen=True, seconds_taken=payload.seconds_taken), late)

    def abandon(self, call: OpenCall) -> None:
        """Its second hook will not come: it was refused, interrupted or missed, or it is still running."""
        self._close(call, Ending(time.time(), was_seen=False), self.reasons_if_abandoned(call))

    def reasons_if_abandoned(self, call: OpenCall) -> list[str]:
        """Why it would then be a true side effect, besides what was known at its start."""
        if call.before is None:
            return []
        has_hooks = SettingsFile(AGENTS[call.agent], self._root).has_hooks()
        return [IN_THE_BACKGROUND] * _is_running(call) + [_HOOKS_GONE] * (not has_hooks)

    def withdraw(self, call: OpenCall, why: str) -> None:
        """It is known not to have run."""
        if held := self._in_the_folder.pop(call.key, None):
            held.fail(NotApplied(why))
        elif call.before is not None:
            self.folder.record(call.idempotency_key, Look(call.before), Look(call.before))
        if held := self._beyond.pop(call.key, None):
            held.fail(NotApplied(why))
        self._forget(call)

    def if_abandoned(self, call: OpenCall) -> list[Piece]:
        """What `abandon` would record."""
        if call.before is None:
            return []
        return self._pieces(call, Ending(time.time(), was_seen=False), call.before, self.folder.look(keep=False).id)

    def _new_call(self, payload: Payload, reach: Reach) -> OpenCall:
        whose = payload.agent.name, payload.conversation, payload.subagent
        which = payload.tool, payload.call_id, payload.fingerprint
        return OpenCall(os.urandom(8).hex(), *whose, *which, time.time(), reach)

    def _open_its_steps(self, call: OpenCall, before: str) -> None:
        held = self._open_step(call, IN_THE_FOLDER[call.reach.kind])
        try:
            self.folder.begin(held.opened.step, Look(before))
            if call.reach.beyond:
                self._beyond[call.key] = self._open_side_effect(call, call.reach.beyond)
        except Exception as error:
            held.fail(NotApplied(str(error)))
            raise
        call.step_id, call.idempotency_key = held.opened.step.id, held.opened.step.idempotency_key
        call.began_at = time.time()
        self._in_the_folder[call.key] = held

    def _open_side_effect(self, call: OpenCall, reasons: list[str]) -> _Held:
        return self._open_step(call, SIDE_EFFECT, why=clip(" ".join(reasons)))

    def _open_step(self, call: OpenCall, action: Action, **arguments: str) -> _Held:
        run = self._conversations.run_for_a_step(call.conversation)
        arguments = {"what": call.reach.what, **(arguments or {"folder": str(self._root)})}
        call_id = CallId(clip(printable(call.call_id), MAX_NAME_LENGTH).strip() or None)
        block = run.open_step(action, arguments, call_id, encloses=False)
        held = _Held(block, block.__enter__())
        self._conversations.note_step(held.opened.step.id)
        return held

    def _close(self, call: OpenCall, ending: Ending, late_reasons: list[str]) -> None:
        held, beyond = self._in_the_folder.pop(call.key, None), self._beyond.pop(call.key, None)
        try:
            unseen = [] if call.before is None else self._record(call, call.before, ending, held)
        except (LedgerError, NotApplied, OSError) as error:
            unseen = [f"What it changed could not be recorded. {error}"]
            if held is not None:
                held.fail(error)
        if beyond is not None:
            beyond.finish() if ending.was_seen else beyond.fail(TimeoutError(NEVER_REPORTED))
        if reasons := [reason for reason in dict.fromkeys([*late_reasons, *unseen]) if reason not in call.reach.beyond]:
            self._open_side_effect(call, reasons).finish()
        self._forget(call)

    def _record(self, call: OpenCall, before: str, ending: Ending, held: _Held | None) -> list[str]:
        """Returns sentences about the changes that cannot be put back."""
        others = [other for other in self.open if other is not call and other.before is not None]
        # Another call's changes may have to start from this look.
        after = self.folder.look(keep=bool(others)).id
        pieces = self._pieces(call, ending, before, after)
        own = next((piece for piece in pieces if not piece.needs_a_new_step), Piece(before, after, set(), set(), False))
        changes = self._record_piece(call, call.step_id, call.idempotency_key, own, others)
        unseen = [*changes.unseen, *led_outside(self._root, call.reach.to_check_afterwards)]
        for piece in (piece for piece in pieces if piece is not own):
            more = self._open_step(call, IN_THE_FOLDER[call.reach.kind])
            step = more.opened.step
            self.folder.begin(step, Look(piece.before))
            more.finish(self._record_piece(call, step.id, step.idempotency_key, piece, others).as_result())
        if held is not None:
            held.finish(changes.as_result())
        return unseen

    def _record_piece(self, call: OpenCall, step_id: str, key: str, piece: Piece, others: list[OpenCall]) -> Changes:
        before, after = Look(piece.before), Look(piece.after)
        changed = self.folder.changed(before, after)
        changes = self.folder.record(
            key,
            before,
            after.with_entries_of(before, [path for path in changed if _whole(path) not in piece.paths]),
            # Without it, a change to a git directory outside the project is reported too.
            only=piece.paths if call.reach.kind == "edit" else None,
            unsure=[path for path in changed if _whole(path) in piece.unsure],
        )
        for other in others if piece.paths else ():
            if sure := piece.paths - piece.unsure:
                other.claims.append(Claim(step_id, call.began_at, piece.before, piece.after, sorted(sure)))
            other.disputed += [path for path in piece.unsure if call.reach.names(path) or not other.reach.names(path)]
            self._journal.keep(other)
        return changes

    def _pieces(self, call: OpenCall, ending: Ending, before: str, after: str) -> list[Piece]:
        others = [other for other in self.open if other is not call and not other.reach.is_read_only]
        return Attribution(call, ending, others, self._root, self._changed).pieces(before, after)

    def _changed(self, before: str, after: str) -> set[str]:
        return set(map(_whole, self.folder.changed(Look(before), Look(after))))

    def _forget(self, call: OpenCall) -> None:
        self.open.remove(call)
        self._journal.forget(call)


def _found_other_text(edit: Reach, payload: Payload) -> bool:
    found = payload.found_by_the_edit
    return found is not None and edit.text_digest not in (None, digest_of_text(found))


def _whole(path: str) -> str:
    """A repository's files make sense only together, so they go to one step."""
    above, git, _ = f"/{path}".partition("/.git/")
    return f"{above}/.git"[1:] if git else path


def _is_running(call: OpenCall) -> bool:
    """Codex says nothing of a command that outlasts its wait, but gives it the call's id in its environment."""
    mark = f"CODEX_TOOL_CALL_ID={call.call_id}\0".encode(errors="replace")
    for environment in Path("/proc").glob("[0-9]*/environ") if call.agent == CODEX.name else ():
        with suppress(OSError):
            if mark in environment.read_bytes():
                return True
    return False
