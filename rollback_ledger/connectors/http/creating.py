"""Creating by PUT, where the caller picks the id, and by POST, where the server does."""

from collections.abc import Mapping
from typing import Any

from rollback_ledger.connectors.http import records
from rollback_ledger.connectors.http.change import Change
from rollback_ledger.connectors.http.children import NO_LISTING, beneath
from rollback_ledger.connectors.http.errors import HttpError
from rollback_ledger.connectors.http.formats import Json, Raw
from rollback_ledger.connectors.http.records import Record
from rollback_ledger.connectors.http.states import NOTES, NOTHING, State
from rollback_ledger.connectors.http.transport import Answer
from rollback_producers.errors import Conflict
from rollback_producers.forks import cached_property
from rollback_schemas.errors import InvalidInput

_MOST_LISTING_BYTES = 1024 * 1024


class CreationByPut(Change):
    def predicted(self) -> State:
        return State(self.sent)

    def is_ours(self, state: State) -> bool:
        if state.is_gone or not self.before.is_gone:
            return False
        receipt = self.receipt
        if self.remote.digest(state) == receipt.get("digest"):
            return True
        if isinstance(self.format, Json) and state.etag is not None and state.etag == receipt.get("etag"):
            return self._shows_what_was_sent(state)  # A version number may be any record's ETag.
        if isinstance(self.format, Raw) and "digest" in receipt:
            return False
        assigned = {self.format.assigned_field: None} | ({"headers": None} if isinstance(self.format, Raw) else {})
        return self.remote.are_same(State(state.fields | assigned), State(self.sent | assigned))

    async def snapshot_before(self) -> Record:
        state = await self.read()
        if not state.is_gone:
            raise self._exists_already()
        return NOTHING.as_snapshot(self.public_url, collection_answers=await self._collection_if_any() is not None)

    async def make(self, args: Mapping[str, Any]) -> Record:
        if not self.before.is_gone:
            raise self._exists_already()
        answer = await self.write_over(NOTHING, "PUT", self.format.payload(args, NOTHING))
        if answer.status == 412:
            raise self._exists_already()
        self.remote.require_success(answer)
        return await self._outcome_of(answer)

    async def snapshot_when_undone(self) -> Record:
        if self.step.before[NOTES].get("collection_answers") or self.receipt.get("collection_answers"):
            answer = await self._ask_collection()
            if not _shows_collection(answer):
                raise answer.error("It used to answer, so the client may have lost sight of what the step created.")
        return await super().snapshot_when_undone()

    async def take_back(self, current: State) -> None:
        status, created = self.receipt.get("status", 201), self.declared.methods.created_status
        if status not in (201, 202, created):
            raise Conflict(
                f"The server answered {status}, not 201 Created, so this may have existed before, and was not deleted. "
                f"If this server says {status} only for something new, declare `created_status={status}` and retry."
            )
        if self.receipt.get("was_listed"):
            raise Conflict("The server answered with a record that its collection had already, so it was not deleted.")
        found = await beneath(self.remote, self.declared.template, self.declared.children, self.args)
        if names := [name for name, listing in found.items() if listing != NO_LISTING]:
            raise Conflict(f"It was not deleted, since what others have put under it might go too: {', '.join(names)}.")
        answer = await self.write_over(current, "DELETE")
        if answer.says_gone:
            raise Conflict(f"{answer.error()} A read had just shown it, so the client may only have lost its rights.")
        self.remote.require_success(answer)

    async def _outcome_of(self, answer: Answer, **more: bool) -> Record:
        told = self._record_in(answer)
        if (left := await self.read_back(answer, told)) is not None and self._shows_what_was_sent(left):
            return self.outcome(answer, left, **more)
        return self.outcome(answer, None if told is None else State(told), etag=answer.etag, **more)

    def _shows_what_was_sent(self, state: State) -> bool:
        """Some of it, at least. If the id was misread, this may be a stranger's record."""
        pairs = [(value, records.value_at(state.fields, path)) for path, value in records.leaves(self.sent)]
        return not pairs or any(records.are_alike(*pair) for pair in pairs)

    def _record_in(self, answer: Answer) -> Record | None:
        told = self.format.record_in(answer)
        if not told or (answer.status == 202 and not (self.sent and self.sent.keys() <= told.keys())):
            return None  # It may be the job that will do the work.
        return told

    async def _collection_if_any(self) -> Answer | None:
        """Whether it answers now tells, later, if a 404 can be believed."""
        try:
            answer = await self._ask_collection()
        except HttpError as error:
            if error.retry_after is not None:
                raise
            return None
        return answer if _shows_collection(answer) else None

    async def _ask_collection(self) -> Answer:
        if isinstance(self.format, Json):
            url = self.declared.template.collection_url(self.args)
            return await self.remote.send_to_collection("GET", url, most_bytes=_MOST_LISTING_BYTES)
        path, mark, query = self.url.partition("?")
        folder = f"{path.rstrip('/').rpartition('/')[0]}/{mark}{query}"
        return await self.remote.send("PROPFIND", folder, headers={"Depth": "0"}, most_bytes=_MOST_LISTING_BYTES)

    def _exists_already(self) -> HttpError:
        return HttpError(
            f"{self.remote.transport.public(self.url)} exists already, and was left alone. To change it, use `update`.",
            status=412,
        )


class CreationByPost(CreationByPut):
    """Until the server has named an id, there is nothing to read."""

    @cached_property
    def public_url(self) -> str:
        return self.remote.transport.public(self.declared.template.collection_url(self.args))

    async def snapshot_before(self) -> Record:
        return NOTHING.as_snapshot(self.public_url)

    async def make(self, args: Mapping[str, Any]) -> Record:
        url, payload = self.declared.template.collection_url(args), self.format.payload(args, NOTHING)
        headers, id_field = {"Idempotency-Key": self.step.idempotency_key}, self.format.assigned_field
        if self._take_id(self.sent.get(id_field)) and not (await self.read()).is_gone:
            raise self._exists_already()
        collection = await self._collection_if_any()
        answer = await self.remote.send_to_collection("POST", url, payload, headers)
        self.remote.require_success(answer)
        if not (self._take_id(self._id_in(answer)) or self._take_id(self.sent.get(id_field))):
            return {"id": None, "record": None, "changed": True, "receipt": {"status": answer.status}}
        # Some servers answer 201 even if they have only found a record, or written over it.
        was_listed = collection is not None and str(self.id) in _ids_in(collection, id_field)
        return await self._outcome_of(answer, collection_answers=collection is not None, was_listed=was_listed)

    async def snapshot(self) -> Record:
        # With no id this finds nothing. The ledger sees that it went by the result, and does not take that for proof.
        return await super().snapshot() if self._take_recorded_id() else self.before.as_snapshot(self.public_url)

    async def undo(self) -> None:
        if self._take_recorded_id():
            await super().undo()
        elif self.step.result is not None:
            raise Conflict(
                "The server's answer named no id, in its body or in `Location`, so what it created cannot be found. "
                "If the id is in the body, say where with `id_field=` and `envelope=`."
            )

    def _id_in(self, answer: Answer) -> object:
        told = self._record_in(answer) or {}
        in_body = records.value_at(told, (self.format.assigned_field,))
        in_location = self.declared.template.id_in(answer.headers.get("Location", ""))
        # A URL may go by a name or a key where the body's `id` is a number.
        return in_body if in_location in (None, str(in_body)) else in_location

    def _take_recorded_id(self) -> bool:
        return self.step.result is not None and self._take_id(self.step.result["id"])

    def _take_id(self, value: object) -> bool:
        ids = self.args | {self.declared.template.names[-1]: value}
        try:
            self.declared.template.url(ids)
        except InvalidInput:
            return False
        self.args = ids
        return True


class DrilledCreationByPost(CreationByPost):
    """A drill wants a read that cannot work without the result to say so."""

    async def snapshot(self) -> Record:
        if self.step.in_doubt:
            raise HttpError("Only the server's answer to the POST says what it created.")
        return await super().snapshot()


def _ids_in(listing: Answer, id_field: str) -> set[str]:
    """Those on its first page."""
    try:
        page = records.decode(listing.body)
    except (ValueError, RecursionError):
        return set()
    lists = (value for _, value in records.leaves({"": page}) if isinstance(value, list))
    return {str(item[id_field]) for items in lists for item in items if isinstance(item, dict) and id_field in item}


def _shows_collection(answer: Answer) -> bool:
    return answer.status == 207 or (answer.is_success and not answer.is_html)
