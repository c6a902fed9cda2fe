"""One step's change to a resource: what all three actions have in common.

The ledger is told beforehand what the action will leave. A server may fill in or tidy up fields, so the action's result
carries a receipt of what it really left, and a later read that matches that receipt is reported as the expected state.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict

from rollback_ledger.connectors.http import records
from rollback_ledger.connectors.http.declaration import Declaration
from rollback_ledger.connectors.http.errors import HttpError
from rollback_ledger.connectors.http.formats import Json
from rollback_ledger.connectors.http.records import ABSENT, Record
from rollback_ledger.connectors.http.states import REWRITTEN, URL, State
from rollback_ledger.connectors.http.transport import Answer, Payload
from rollback_producers.errors import Conflict
from rollback_producers.forks import cached_property
from rollback_producers.step import Step
from rollback_schemas.limits import MAX_EVENT_BYTES
from rollback_schemas.snapshots import without

_MOST_NAMES = 10


class Receipt(TypedDict, total=False):
    digest: str
    """Of what the action left, if that is known."""
    etag: str
    """Of the same, if no read had shown it yet."""
    status: int
    unshown: list[str]
    """Fields that were sent, and whose new values no read shows, or no comparison looks at."""
    replaced: Record
    """The earlier values of the fields that an update sent, for a person."""
    weak_etags_match: bool
    collection_answers: bool
    was_listed: bool
    """The id that a POST gave was in the collection already."""


class Change(ABC):
    def __init__(self, declared: Declaration, step: Step, *, is_undo: bool) -> None:
        self.declared = declared
        self.step = step
        self.remote = declared.remote_for_undo if is_undo else declared.remote
        self.format = self.remote.format
        self._is_undo = is_undo
        # Reading every argument tells the ledger that another call's expected state is no stand-in for this one's read.
        self.args = dict(step.args)

    @abstractmethod
    def predicted(self) -> State: ...

    @abstractmethod
    def is_ours(self, state: State) -> bool:
        """Whether this is what the action left."""

    @abstractmethod
    async def make(self, args: Mapping[str, Any]) -> Record:
        """`args` are the call's own, with any secrets in them."""

    @abstractmethod
    async def take_back(self, current: State) -> None: ...

    def possible_outcomes(self) -> list[State]:
        return [self.predicted()]

    @property
    def url(self) -> str:
        return self.declared.template.url(self.args)

    @property
    def id(self) -> Any:
        return self.args[self.declared.template.names[-1]]

    @cached_property
    def public_url(self) -> str:
        return self.remote.transport.public(self.url)

    @cached_property
    def before(self) -> State:
        state = State.from_snapshot(self.step.before)
        if self.step.before[URL] != self.public_url:
            raise HttpError(f"The step was made at {self.step.before[URL]}, but this client calls {self.public_url}.")
        return state

    @cached_property
    def sent(self) -> Record:
        return self.format.fields_sent(self.args)

    @property
    def receipt(self) -> Receipt:
        receipt: Receipt = {} if self.step.in_doubt or self.step.result is None else self.step.result["receipt"]
        return receipt

    async def read(self) -> State:
        return await (self.remote.read(self.url) if self._is_undo else self.declared.recent.read(self.url, self.step))

    async def write_over(self, state: State, method: str, payload: Payload | None = None) -> Answer:
        return await self.remote.write_over(state, method, self.url, payload, self.read)

    async def put_record(self, current: State, fields: Record, format: Json) -> Answer:
        """Most servers keep or disregard the fields that they set themselves, but a strict one refuses them."""
        answer = await self.write_over(current, "PUT", format.payload_of(fields))
        writable = without(fields, [*self.remote.ignore, format.id_field])
        if answer.status in (400, 422) and writable != fields:
            return await self.write_over(current, "PUT", format.payload_of(writable))
        return answer

    async def snapshot_before(self) -> Record:
        state = await self.read()
        return state.as_snapshot(self.public_url, content=state.content)

    def expected(self) -> Record:
        snapshot = self.predicted().as_snapshot(self.public_url)
        # The ledger would take such a step for `unchanged` whatever came of it. The server's answer decides instead.
        return snapshot | {REWRITTEN: True} if self._looks_as_before(self.predicted()) else snapshot

    async def snapshot(self) -> Record:
        before = self.before
        state = await self.read()
        if self.remote.are_same(state, before):
            return await self.snapshot_when_undone()
        if self.is_ours(state):
            return self.expected()
        snapshot = state.as_snapshot(self.public_url)
        return snapshot | {REWRITTEN: False} if self._looks_as_before(state) else snapshot

    async def snapshot_when_undone(self) -> Record:
        return self.before.as_snapshot(self.public_url)

    async def undo(self) -> None:
        before = self.before
        self.remote.habits.matches_weak_etags |= self.receipt.get("weak_etags_match", False)
        current = await self.read()
        if self.remote.are_same(current, before):
            return
        if not self.is_ours(current):
            raise Conflict("Someone else has changed it since, so it was left alone.")
        await self.take_back(current)

    def outcome(self, answer: Answer, left: State | None, **more: Any) -> Record:
        """The action's result."""
        self.declared.recent.note(self.url, self.before, left or self.predicted())
        receipt = Receipt(status=answer.status)
        if left is not None:
            receipt["digest"] = self.remote.digest(left)
        if self.remote.habits.matches_weak_etags:
            receipt["weak_etags_match"] = True
        may_have_left = self.possible_outcomes() if left is None else [left]
        unchanged = all(self.remote.are_same(one, self.before) for one in may_have_left) and not more.get("unshown")
        return {
            "id": self.id,
            "record": None if left is None else fit_for_result((self.before if left.is_gone else left).fields),
            "changed": not unchanged,
            "receipt": receipt | {name: value for name, value in more.items() if value},
        }

    async def read_back(self, answer: Answer, told: Record | None) -> State | None:
        """What the action left, if a read shows that. It may show an older state, or someone else's newer one."""
        with suppress(HttpError):
            state = await self.read()
            if not (state.is_gone or self.remote.are_same(state, self.before)) and self._agrees(state, answer, told):
                return state
        return None

    def require_as_before(self, state: State, done: str) -> None:
        """After an undo. The ledger would only say that someone else has changed it."""
        if names := self.differing(state, self.before):
            raise Conflict(
                f"{done}, but it still differs from how it was in: {names}. "
                "If the server sets those fields itself, name them in `ignore=`, and waive this case."
            )

    async def state_after_undo(self, answer: Answer, replaced: State) -> State | None:
        """`None` while reads lag and the answer does not hold the record. The ledger's own reads then decide."""
        try:
            state = await self.read()
        except HttpError as error:
            if error.retry_after is not None:
                raise
            return None
        if answer.status == 202:
            return None
        if not self.remote.are_same(state, replaced):
            return state
        told = self.whole_record_in(answer, self.before.fields)
        return None if told is None else State(told, etag=answer.etag)

    def whole_record_in(self, answer: Answer, like: Record) -> Record | None:
        """Many answers hold only an id, a word such as "ok", or the job that will do the work."""
        told = self.format.record_in(answer)
        needed = {key for key in without(like, self.remote.ignore) if key in self.before.fields}
        return told if told and answer.status != 202 and needed <= told.keys() else None

    def differing(self, one: State, other: State) -> str:
        names = records.differences(*(without(state.fields, self.remote.ignore) for state in (one, other)))
        return ", ".join(sorted(names)[:_MOST_NAMES])

    def _agrees(self, state: State, answer: Answer, told: Record | None) -> bool:
        etags = {etag.removeprefix("W/") for etag in (state.etag, answer.etag) if etag is not None}
        if len(etags) > 1:
            return False
        compared = without(state.fields, self.remote.ignore)
        for path, value in records.leaves(without(told or {}, self.remote.ignore)):
            shown = records.value_at(compared, path)
            if shown is not ABSENT and not records.are_alike(shown, value):
                return False
        for path, value in records.leaves(without(self.sent, self.remote.ignore)):
            shown, earlier = records.value_at(state.fields, path), records.value_at(self.before.fields, path)
            is_vouched_for = records.value_at(told, path) is not ABSENT or shown is ABSENT
            if not (is_vouched_for or records.are_alike(shown, value) or records.are_equal(shown, earlier)):
                return False
        return True

    def _looks_as_before(self, state: State) -> bool:
        """To the ledger, which compares with `==`, and so takes `true` for `1`."""
        one, other = (without(each.fields, self.remote.ignore) for each in (state, self.before))
        return not (state.is_gone or self.before.is_gone) and bool(one == other)


def fit_for_result(record: Record) -> Record | None:
    """A result that is too large for its event would be lost, and the receipt with it."""
    return record if len(records.encode(record)) <= MAX_EVENT_BYTES // 4 else None
