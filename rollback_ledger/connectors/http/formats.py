"""The two kinds of body: JSON records, and raw content such as a WebDAV server's files."""

import mimetypes
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from rollback_ledger.connectors.http import records
from rollback_ledger.connectors.http.records import Path, Record
from rollback_ledger.connectors.http.states import State
from rollback_ledger.connectors.http.transport import MAX_BODY_BYTES, Answer, Payload
from rollback_producers.secrets import scrub_json
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.snapshots import without

_STORED_HEADER = re.compile(r"content-(disposition|language|encoding)|x-\w+-meta-.+")
"""An object store keeps these with the content."""


@dataclass(frozen=True)
class Json:
    accept: str
    content_type: str
    id_field: str
    envelope: Path
    request_envelope: Path
    ignore: Collection[str]
    gone_if: Callable[[Record], object] | None

    @property
    def assigned_field(self) -> str:
        """What the server adds to whatever it is sent."""
        return self.id_field

    def state_in(self, answer: Answer) -> State:
        record = self._unmasked_record_in(answer)
        if record is None:
            where = f" under `{'.'.join(self.envelope)}`" if self.envelope else ""
            raise answer.error(f"It holds no JSON object{where}, so it may be a sign-in page or an error.")
        if self.id_field not in record and (record.get("error") or record.get("errors")):
            raise answer.error(f"It holds an error and no `{self.id_field}`, so it is not taken for the record.")
        masked = scrub_json(record, answer.credentials)
        if echoes := records.differences(without(record, self.ignore), without(masked, self.ignore)):
            names = scrub_json(", ".join(sorted(echoes)), answer.credentials)
            raise answer.error(
                f"It holds the client's credentials, which are never recorded. Name in `ignore=`: {names}."
            )
        try:
            is_gone = self.gone_if is not None and bool(self.gone_if(record))
        except Exception as error:
            raise answer.error(f"`gone_if` raised {type(error).__name__} for its record.") from error
        return State(masked, is_gone, answer.etag)

    def record_in(self, answer: Answer) -> Record | None:
        record: Record | None = scrub_json(self._unmasked_record_in(answer), answer.credentials)
        return record

    def fields_sent(self, args: Mapping[str, Any]) -> Record:
        body = args["body"]
        if not isinstance(body, Mapping):
            raise InvalidInput(
                f"`body` must be a dict of fields, not a {type(body).__name__}. For a model, pass its `model_dump()`. "
                "For text or bytes, declare the resource with `raw=True`."
            )
        try:
            fields: Record = records.decode(records.encode(body, masked=True))
        except TypeError as error:
            raise InvalidInput(f"`body` cannot be sent as JSON. {error}.") from None
        return fields

    def payload(self, args: Mapping[str, Any], before: State) -> Payload:
        return self.payload_of(args["body"])

    def payload_to_restore(self, state: State) -> Payload:
        return self.payload_of(state.fields)

    def payload_of(self, body: Any) -> Payload:
        for key in reversed(self.request_envelope):
            body = {key: body}
        return Payload(records.encode(body), {"Content-Type": self.content_type})

    def _unmasked_record_in(self, answer: Answer) -> Record | None:
        with suppress(ValueError, RecursionError):
            if isinstance(record := records.value_at(records.decode(answer.body), self.envelope), dict):
                return record
        return None


class Raw:
    accept = "*/*"
    assigned_field = "content_type"

    def state_in(self, answer: Answer) -> State:
        named_type = mimetypes.guess_type(answer.url)[0]
        if answer.is_html and not ("html" in named_type if named_type else answer.etag):
            raise answer.error("It is a web page, so it may be a folder's listing, a sign-in or an error.")
        fields = _fingerprint(answer.body) | {"content_type": answer.headers.get("Content-Type")}
        if stored := {name: value for name, value in answer.headers.items() if _STORED_HEADER.fullmatch(name)}:
            fields["headers"] = stored
        return State(fields, etag=answer.etag, content=answer.body)

    def record_in(self, answer: Answer) -> Record | None:
        return None

    def fields_sent(self, args: Mapping[str, Any]) -> Record:
        content_type = args["content_type"]
        is_header = isinstance(content_type, str) and content_type.isascii() and content_type.isprintable()
        if content_type is not None and not (is_header and content_type == content_type.strip()):
            raise InvalidInput(f'`content_type` must be one line such as "text/csv", not {content_type!r}.')
        return _fingerprint(_content(args["body"]))

    def payload(self, args: Mapping[str, Any], before: State) -> Payload:
        return Payload(_content(args["body"]), _headers(before, args["content_type"]))

    def payload_to_restore(self, state: State) -> Payload:
        if state.content is None:
            raise LookupError("The snapshot does not hold the content.")
        return Payload(state.content, _headers(state))


def _content(body: object) -> bytes:
    if not isinstance(body, str | bytes):
        raise InvalidInput(f"`body` must be text or bytes, not a {type(body).__name__}.")
    content = body.encode() if isinstance(body, str) else body
    if len(content) > MAX_BODY_BYTES:
        raise LimitExceeded(f"`body` is past the limit of {MAX_BODY_BYTES >> 20} MiB.")
    return content


def _headers(state: State, content_type: str | None = None) -> dict[str, str]:
    """The content has been decoded, so an encoding is only compared."""
    headers = {"Content-Type": content_type or state.fields.get("content_type"), **state.fields.get("headers", {})}
    return {name: value for name, value in headers.items() if value is not None and name != "content-encoding"}


def _fingerprint(content: bytes) -> Record:
    return {"sha256": sha256(content).hexdigest(), "size": len(content)}
