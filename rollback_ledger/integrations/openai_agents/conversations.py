"""Keys for a conversation that is only a list of items: one for each call in it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import blake2b
from typing import Any
from uuid import uuid4

from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel

_STAMP = "rollback_ledger_call"
_RANDOM = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_FEWEST_DIFFERENT_CHARACTERS = 8


def stamp(call: ResponseFunctionToolCall) -> None:
    """Some models give the same ids in every conversation. The SDK keeps `provider_data`, and sends none of ours."""
    if key_of_call(call) is None:
        provider_data = {**(getattr(call, "provider_data", None) or {}), _STAMP: uuid4().hex}
        setattr(call, "provider_data", provider_data)  # noqa: B010


def keys_in(items: Iterable[Any]) -> Iterator[str]:
    return filter(None, map(key_of_call, items))


def key_of_call(item: Any) -> str | None:
    fields = dict(item) if isinstance(item, BaseModel | Mapping) else {}
    if fields.get("type") != "function_call":
        return key_of_hosted_call(fields.get("id")) if str(fields.get("type")).endswith("_call") else None
    if stamped := (fields.get("provider_data") or {}).get(_STAMP):
        return f"openai-agents call {stamped}"
    call_id, name = str(fields.get("call_id")), str(fields.get("name"))
    return _digest(call_id, name) if _is_random(call_id.replace(name, " ")) else None


def key_of_hosted_call(call_id: str | None) -> str | None:
    return _digest(call_id) if call_id and _is_random(call_id) else None


def _is_random(call_id: str) -> bool:
    return any(len(set(found)) >= _FEWEST_DIFFERENT_CHARACTERS for found in _RANDOM.findall(call_id))


def _digest(*parts: str) -> str:
    return f"openai-agents call {blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()}"
