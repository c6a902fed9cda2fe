"""Updating by PUT or PATCH, and putting the fields back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rollback_ledger.connectors.http import records
from rollback_ledger.connectors.http.change import Change, fit_for_result
from rollback_ledger.connectors.http.credentials import SECRET_NAME
from rollback_ledger.connectors.http.errors import HttpError
from rollback_ledger.connectors.http.formats import Json
from rollback_ledger.connectors.http.records import ABSENT, Record
from rollback_ledger.connectors.http.states import UNSHOWN, State
from rollback_ledger.connectors.http.transport import Answer
from rollback_producers.errors import Conflict
from rollback_producers.secrets import MASK
from rollback_schemas.snapshots import without


class ContentUpdate(Change):
    def predicted(self) -> State:
        content_type = self.args["content_type"] or self.before.fields.get("content_type")
        return State(self.before.fields | self.sent | {"content_type": content_type}, etag=self.before.etag)

    def is_ours(self, state: State) -> bool:
        if self.before.is_gone or state.is_gone:
            return False
        if "digest" in self.receipt:
            return self.remote.digest(state) == self.receipt["digest"]
        # Many servers choose the type themselves, by the file's name.
        types = (self.args["content_type"], self.before.fields["content_type"])
        return state.fields["sha256"] == self.sent["sha256"] and state.fields["content_type"] in types

    async def make(self, args: Mapping[str, Any]) -> Record:
        answer = await _write(self, args)
        return self.outcome(answer, await self.read_back(answer, None))

    async def take_back(self, current: State) -> None:
        payload = self.format.payload_to_restore(self.before)
        self.remote.require_success(await self.write_over(current, "PUT", payload))


class RecordUpdate(Change):
    format: Json

    def predicted(self) -> State:
        return replace(self.possible_outcomes()[0], etag=self.before.etag)

    def possible_outcomes(self) -> list[State]:
        """Servers differ in what becomes of nulls, of nested objects, and of fields that a PUT leaves out."""
        before = self.before.fields
        if self.declared.methods.update == "PATCH":
            return [State(records.merged(before, self.sent)), State(before | self.sent)]
        its_id = {key: value for key, value in before.items() if key == self.format.id_field}
        return [State(its_id | self.sent), State(self.sent), State(before | self.sent)]

    def is_ours(self, state: State) -> bool:
        if self.before.is_gone or state.is_gone:
            return False
        receipt = self.receipt
        if self.remote.digest(state) == receipt.get("digest"):
            return True
        if state.etag is not None and state.etag == receipt.get("etag") and not self._unshown(state):
            return True
        return any(self.remote.are_same(state, outcome) for outcome in self.possible_outcomes())

    async def make(self, args: Mapping[str, Any]) -> Record:
        answer = await _write(self, args)
        told = self.whole_record_in(answer, self.predicted().fields)
        # Some servers answer with the record as it was before.
        digest = self.remote.digest
        is_old = digest(State(told or {})) == digest(self.before) != digest(self.predicted())
        read = await self.read_back(answer, None if is_old else told)
        left = read or (None if told is None else State(told, etag=answer.etag))
        unshown = self._unshown(left)
        replaced = fit_for_result({key: self.before.fields.get(key) for key in sorted(self._touched())})
        return self.outcome(answer, left, etag=None if read else answer.etag, unshown=unshown, replaced=replaced)

    async def read(self) -> State:
        """To an update, the mark of a soft delete is a field like any other."""
        state = await super().read()
        return replace(state, is_gone=False) if state.fields else state

    async def snapshot_when_undone(self) -> Record:
        """What no read shows may still stand."""
        if self._shows_nothing():
            return self.expected()
        snapshot = await super().snapshot_when_undone()
        return snapshot | {UNSHOWN: names} if (names := self._never_shown()) else snapshot

    async def undo(self) -> None:
        if self._shows_nothing():
            self._require_all_shown()
        await super().undo()

    async def take_back(self, current: State) -> None:
        state = await (self._put_back if self.declared.methods.undo_update == "PUT" else self._patch_back)(current)
        self._require_all_shown()
        if state is None or state.is_gone:
            return
        if self.declared.methods.undo_update == "PATCH" and (names := self._null_or_absent(state)):
            raise Conflict(
                f"Its values are back, but a PATCH cannot set apart null and absent on this server, for: {names}. "
                'If it takes a PUT of the whole record, declare `undo_update_by="PUT"`. If those mean the same, waive.'
            )
        self.require_as_before(state, "What the step had written was put back")

    async def _put_back(self, current: State) -> State | None:
        before, touched = self.before.fields, self._touched()
        wanted = {key: value for key, value in current.fields.items() if key not in touched}
        wanted |= {key: value for key, value in before.items() if key in touched}
        wanted = records.with_server_fields(wanted, current.fields, self.remote.ignore)
        answer = await self.put_record(current, wanted, self.format)
        self.remote.require_success(answer)
        return await self.state_after_undo(answer, current)

    async def _patch_back(self, current: State) -> State | None:
        """Some servers merge a nested object, and want a null for what is to go. Others take it as it is."""
        patch = self._patch(current, merging=True)
        answer = await self.write_over(current, "PATCH", self.format.payload_of(patch))
        self.remote.require_success(answer)
        state = await self.state_after_undo(answer, current)
        if state is None or not self._null_or_absent(state) or patch == self._patch(current, merging=False):
            return state
        answer = await self.write_over(state, "PATCH", self.format.payload_of(self._patch(state, merging=False)))
        self.remote.require_success(answer)
        return await self.state_after_undo(answer, state) or state

    def _touched(self) -> set[str]:
        return self.sent.keys() | (self.before.fields.keys() if self.declared.methods.update == "PUT" else set())

    def _patch(self, current: State, *, merging: bool) -> Record:
        """Only fields that the action sent. Those that it left as they were may be ones that the server requires."""
        wanted = records.with_server_fields(self.before.fields, current.fields, self.remote.ignore)
        patch = {}
        for key, sent in self.sent.items():
            value, shown = wanted.get(key, ABSENT), current.fields.get(key, ABSENT)
            is_required = value not in (None, ABSENT) and (records.are_equal(value, sent) or self._is_ignored(key))
            if is_required or not records.are_equal(value, shown):
                patch[key] = None if value is ABSENT else records.merge_patch(shown, value) if merging else value
        return patch

    def _unshown(self, left: State | None) -> list[str]:
        """If what the action left is not known, this can go only by the request."""
        compared = dict(records.leaves(without(self.sent, self.remote.ignore)))
        names = []
        for path, value in records.leaves(self.sent):
            earlier = records.value_at(self.before.fields, path)
            shown = value if left is None else records.value_at(left.fields, path)
            if MASK in str(value):
                is_unshown = True
            elif value == {} or (value is None and earlier is ABSENT) or records.are_alike(value, earlier):
                is_unshown = False
            elif path not in compared:
                is_unshown = records.are_alike(shown, value)  # Then it was the caller who set it, not the server.
            elif left is None:
                is_unshown = self.step.in_doubt and SECRET_NAME.search(path[-1]) is not None
            else:
                is_unshown = records.are_equal(shown, earlier)
            if is_unshown:
                names.append(".".join(path))
        return sorted(names)

    def _never_shown(self) -> list[str]:
        return self.receipt.get("unshown", []) if self.receipt else self._unshown(None)

    def _shows_nothing(self) -> bool:
        return bool(self._never_shown()) and self.receipt.get("digest") == self.remote.digest(self.before)

    def _require_all_shown(self) -> None:
        if names := ", ".join(self._never_shown()):
            raise Conflict(
                f"Any change that reads showed was put back, but they never showed the new value of: {names}. The "
                "server may hide such a field, as it would a password, or not know it, or `ignore=` leaves it out. "
                "Put it back by hand, or waive the case. If the server wraps its records, declare `envelope=`."
            )

    def _null_or_absent(self, state: State) -> str:
        one, other = (replace(each, fields=_without_nulls(each.fields)) for each in (state, self.before))
        return "" if self.differing(one, other) else self.differing(state, self.before)

    def _is_ignored(self, key: str) -> bool:
        return not without({key: None}, self.remote.ignore)


async def _write(change: Change, args: Mapping[str, Any]) -> Answer:
    if change.before.is_gone:
        raise HttpError(f"{change.public_url} was not found, so it was not updated.", status=404)
    method, payload = change.declared.methods.update, change.format.payload(args, change.before)
    answer = await change.write_over(change.before, method, payload)
    change.remote.require_success(answer)
    return answer


def _without_nulls(record: Record) -> Record:
    stripped: Record = records.merged({}, record)
    return stripped
