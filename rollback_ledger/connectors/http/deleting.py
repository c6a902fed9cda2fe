"""Deleting what can be brought back under its own id, and what cannot."""

from collections.abc import Mapping
from typing import Any

from rollback_ledger.connectors.http import records
from rollback_ledger.connectors.http.change import Change, fit_for_result
from rollback_ledger.connectors.http.children import beneath
from rollback_ledger.connectors.http.declaration import BY_HAND, Declaration
from rollback_ledger.connectors.http.errors import HttpError
from rollback_ledger.connectors.http.formats import Json
from rollback_ledger.connectors.http.records import Record
from rollback_ledger.connectors.http.states import NOTHING, State
from rollback_ledger.connectors.http.transport import Answer
from rollback_producers.errors import Conflict
from rollback_schemas.snapshots import without

_WILL_NOT_TAKE_IT = (400, 404, 405, 409, 410, 422)
_NEW_ID = "It can come back only under a new id, so whatever refers to it must be changed too."
_NOT_HELD = "No snapshot holds what was under it, so creating it again would give only an empty stand-in."


class Deletion(Change):
    def predicted(self) -> State:
        return NOTHING

    def is_ours(self, state: State) -> bool:
        return state.is_gone

    async def make(self, args: Mapping[str, Any]) -> Record:
        if self.before.is_gone:
            raise _not_found(self.public_url)
        if found := await beneath(self.remote, self.declared.template, self.declared.children, args):
            raise HttpError(f"{self.public_url} was not deleted, since no snapshot holds: {', '.join(found)}.")
        answer = await self.write_over(self.before, "DELETE")
        self.remote.require_success(answer)
        return self.outcome(answer, NOTHING)

    async def take_back(self, current: State) -> None:
        method = self.declared.methods.undo_delete
        if method == "POST":
            answer = await self._post_again()
        elif not isinstance(self.format, Json):
            answer = await self.write_over(current, "PUT", self.format.payload_to_restore(self.before))
        elif method == "PATCH":
            answer = await self._unmark(current, self.format)
        else:
            answer = await self.put_record(current, self.before.fields, self.format)
        if answer.status in _WILL_NOT_TAKE_IT:
            raise Conflict(str(answer.error("So it cannot be brought back under its own id.")))
        self.remote.require_success(answer)
        self._require_same_id(answer)
        state = await self.state_after_undo(answer, current)
        if state is not None and not state.is_gone:
            self.require_as_before(state, "It was created again")

    async def _post_again(self) -> Answer:
        """Another try could make a second copy, which no read at the old id would show."""
        url, payload = self.declared.template.collection_url(self.args), self.format.payload_to_restore(self.before)
        try:
            answer = await self.remote.send_to_collection(
                "POST", url, payload, {"Idempotency-Key": self.step.idempotency_key}
            )
            self.remote.require_success(answer)
        except HttpError as error:
            if error.in_doubt:
                raise Conflict(f"{error} It may have been created again, under any id. Look before a retry.") from None
            raise
        if self._id_in(answer) is None:
            raise Conflict("It was posted again, but the answer names no id. Look for it before a retry.")
        return answer

    async def _unmark(self, current: State, format: Json) -> Answer:
        if not current.fields:
            raise Conflict("It is gone, and not just marked as deleted, so no PATCH can bring it back.")
        patch = records.merge_patch(current.fields, self.before.fields)
        patch = {key: value for key, value in patch.items() if not records.are_equal(value, current.fields.get(key))}
        # The mark may be among the ignored fields, as `deleted_at` is for `*_at`.
        if format.gone_if is not None and not format.gone_if(current.fields | without(patch, self.remote.ignore)):
            patch = without(patch, self.remote.ignore)
        return await self.write_over(current, "PATCH", format.payload_of(patch))

    def _id_in(self, answer: Answer) -> str | None:
        in_location = self.declared.template.id_in(answer.headers.get("Location", ""))
        in_body = (self.format.record_in(answer) or {}).get(self.format.assigned_field)
        return in_location or (None if in_body is None else str(in_body))

    def _require_same_id(self, answer: Answer) -> None:
        old = (
            str(self.id),
            str(self.before.fields.get(self.format.assigned_field)),
        )
        if isinstance(self.format, Json) and (new := self._id_in(answer)) not in (None, *old) and answer.status != 202:
            raise Conflict(
                f"It came back under the new id {new}, and {old[0]} is still gone. Change whatever refers to it. "
                'A retry would make another copy. Declare `undo_delete_by="hand"` for this resource.'
            )


async def what_would_be_lost(declared: Declaration, ids: Mapping[str, Any]) -> Record | None:
    """All that a person would need to make it again, or `None` if the ledger can bring it back."""
    remote, url = declared.remote, declared.template.url(ids)
    found = await beneath(remote, declared.template, declared.children, ids)
    if not found and declared.methods.undo_delete != BY_HAND:
        return None
    state = State({}) if "folder" in found else await declared.recent.read(url)
    public_url = remote.transport.public(url)
    if state.is_gone:
        raise _not_found(public_url)
    held = {"url": public_url, "why": _NOT_HELD if found else _NEW_ID, "record": state.fields, "beneath": found}
    return held | {"etag": state.etag} | ({} if state.content is None else {"content": state.content})


async def delete_for_good(declared: Declaration, ids: Mapping[str, Any], held: Record | None) -> Record:
    """A call that was deferred has read nothing yet."""
    held = held or await what_would_be_lost(declared, ids) or {}
    state = State(held["record"], etag=held["etag"], content=held.get("content"))
    remote, url = declared.remote, declared.template.url(ids)
    if "folder" in held["beneath"]:
        answer = await remote.send_to_collection("DELETE", url)
    else:
        answer = await remote.write_over(state, "DELETE", url, None, lambda: declared.recent.read(url))
    remote.require_success(answer)
    its_id = ids[declared.template.names[-1]]
    return {
        "id": its_id,
        "record": fit_for_result(held["record"]),
        "changed": True,
        "receipt": {"status": answer.status},
    }


def _not_found(url: str) -> HttpError:
    return HttpError(f"{url} was not found, so nothing was deleted.", status=404)
