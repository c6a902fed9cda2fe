"""Turns each hook into what it means for the ledger, and says what the agent is to be answered."""

import time
from collections import deque
from collections.abc import Iterable, Mapping

from rollback_ledger.connectors.workspace.folder import Folder
from rollback_ledger.connectors.workspace.masking import masked
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy, load_policy
from rollback_ledger.hooks.actions import CATALOG
from rollback_ledger.hooks.agents import Moment
from rollback_ledger.hooks.calls import Calls
from rollback_ledger.hooks.conversations import Conversations
from rollback_ledger.hooks.journal import Journal, OpenCall
from rollback_ledger.hooks.notices import notice_of
from rollback_ledger.hooks.payloads import Payload
from rollback_ledger.hooks.project import POLICY_FILE, Project
from rollback_ledger.hooks.reach import is_harmless, reach_of
from rollback_ledger.reaching.locations import locate
from rollback_ledger.runtime import Runtime
from rollback_producers.disk import name_for
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import MAX_NAME_LENGTH, clip, split_step_id
from rollback_schemas.reports import printable

_WORKERS_LEASE_SECONDS = 10
_RUNS_LEASE_SECONDS = 600
"""An open-ended run outlives its lease, so frequent renewals would only fill the log."""
_DRAIN_SECONDS = 30
_LONGEST_PROMPT = 200
_LONGEST_CALL_SECONDS = 2 * 3600
_ENDED_CALLS_KEPT = 1_000


class Recorder:
    """For one thread."""

    def __init__(self, project: Project, url: str) -> None:
        self.project = project
        self._location = location = locate(url)
        self.url, self.site = location.url, location.site
        self.journal = Journal(project.state / ("journal" if url == project.own_url else f"journal-{name_for(url)}"))
        self._runtime = Runtime(CATALOG, location, worker=True, lease=_WORKERS_LEASE_SECONDS, approve=None, loop=None)
        self._runtime.session.leases.seconds = _RUNS_LEASE_SECONDS
        self.client = self._runtime.client
        labels = {"project": clip(printable(str(project.root)), MAX_NAME_LENGTH).strip()}
        self.conversations = Conversations(self._runtime.session, self.client, self.journal, labels)
        self._policy, self._policy_problem = WorkspacePolicy(), ""
        self._ended: deque[tuple[str, str]] = deque(maxlen=_ENDED_CALLS_KEPT)
        self.calls = Calls(project.root, self._folder(), self.conversations, self.journal)
        self._read_policy()

    def handle(self, payload: Payload, env: Mapping[str, str]) -> str | None:
        """Returns what the model is to be told. If this raises before a call, the call must not run."""
        match payload.moment:
            case Moment.PROMPTED:
                return self._prompted(payload, env)
            case Moment.BEFORE_CALL if not is_harmless(payload):
                self._before(payload, env)
            case Moment.AFTER_CALL if not is_harmless(payload):
                self._after(payload, env)
            case Moment.CALL_REFUSED if call := self.calls.matching(payload):
                self.calls.withdraw(call, "Permission was denied.")
            case Moment.BATCH_ENDED:
                self._batch_ended(payload)
            case Moment.TURN_ENDED:
                self._abandon(call for call in self.open_in(payload.conversation) if call.subagent == payload.subagent)
            case Moment.SESSION_ENDED:
                self._abandon(self.open_in(payload.conversation))
                self.rest(payload.conversation)
        return None

    def catch_up(self, payload: Payload, env: Mapping[str, str], *, was_blocked: bool) -> None:
        """For a hook that could not be handled when it came. The project may have changed in any way since."""
        call = self.calls.matching(payload)
        if payload.moment is Moment.PROMPTED:
            self._begin_turn(payload, env)
        elif payload.moment not in (Moment.BEFORE_CALL, Moment.AFTER_CALL):
            self.handle(payload, env)
        elif is_harmless(payload):
            return
        elif was_blocked:
            if call is not None:
                self.calls.withdraw(call, "Its snapshot took too long, so it was stopped.")
        elif payload.moment is Moment.AFTER_CALL:
            self._abandon([call or self.calls.begin_unrecorded(payload, reach_of(payload, self._policy, env))])
        else:
            self.calls.begin_unrecorded(payload, reach_of(payload, self._policy, env))

    def open_in(self, conversation: str) -> list[OpenCall]:
        return [call for call in self.calls.open if call.conversation == conversation]

    def rest(self, conversation: str) -> None:
        """Not after each turn, since resuming a run takes longer the more steps it has."""
        if not self.open_in(conversation):
            self.conversations.pause(conversation)

    def close(self) -> None:
        """Open calls stay in the journal, for the next helper."""
        try:
            for conversation in self.conversations.held():
                self.rest(conversation)
        finally:
            self._runtime.close(_DRAIN_SECONDS)

    def _prompted(self, payload: Payload, env: Mapping[str, str]) -> str | None:
        conversation = payload.conversation
        rolled_back = self.conversations.rolled_back_run(conversation)
        self._begin_turn(payload, env)
        untold = set(self.journal.untold(conversation))
        run_ids = {split_step_id(step_id)[0] for step_id in untold} | ({rolled_back} if rolled_back else set())
        steps = [
            step
            for run_id in sorted(run_ids)
            for step in self.client.report(run_id).steps
            if step.id in untold or run_id == rolled_back
        ]
        self.journal.mark_told(conversation)
        return notice_of(steps)

    def _begin_turn(self, payload: Payload, env: Mapping[str, str]) -> None:
        # A subagent can work on while its conversation takes the next prompt.
        self._abandon(call for call in self.open_in(payload.conversation) if not call.subagent)
        self._abandon(call for call in self.calls.open if time.time() - call.began_at > _LONGEST_CALL_SECONDS)
        self._read_policy()
        self.conversations.begin_turn(payload.conversation, masked(payload.prompt, env, _LONGEST_PROMPT))
        self.project.remember(self.url)

    def _before(self, payload: Payload, env: Mapping[str, str]) -> None:
        if self._policy_problem:
            self._read_policy()
        if self._policy_problem:
            raise InvalidInput(self._policy_problem)
        if payload.call_id and self.calls.matching(payload):
            return
        for call in self.open_in(payload.conversation):
            if call.call_id and call.call_id == payload.replaced_call_id:
                self.calls.withdraw(call, "Codex ran it as an edit.")
        self.calls.begin(payload, reach_of(payload, self._policy, env))

    def _after(self, payload: Payload, env: Mapping[str, str]) -> None:
        call, identity = self.calls.matching(payload), (payload.conversation, payload.call_id)
        if call is None and payload.call_id and identity in self._ended:
            return
        call = call or self.calls.begin_unrecorded(payload, reach_of(payload, self._policy, env))
        self.calls.end(call, payload, self._policy, env)
        self._ended.append(identity)

    def _batch_ended(self, payload: Payload) -> None:
        batch = payload.batch
        for call in (call for call in self.open_in(payload.conversation) if call.call_id in batch):
            pieces = self.calls.if_abandoned(call)
            # A command that was cut off can be reported in the same words.
            if batch[call.call_id] and not any(piece.paths - piece.unsure for piece in pieces):
                self.calls.withdraw(call, "Permission was denied.")
            else:
                self.calls.abandon(call)

    def _abandon(self, calls: Iterable[OpenCall]) -> None:
        for call in reversed(list(calls)):
            self.calls.abandon(call)

    def _read_policy(self) -> None:
        """Only at a prompt, so that an agent cannot vouch for its own next command."""
        path = self.project.root / POLICY_FILE
        try:
            policy, self._policy_problem = load_policy(path) if path.exists() else WorkspacePolicy(), ""
        except InvalidInput as error:
            self._policy_problem = str(error)
            return
        if policy != self._policy:
            self._policy = policy
            self.calls.folder = self._folder()

    def _folder(self) -> Folder:
        return Folder(self.project.root, self.site, self._policy, self._location.path)
