"""The handlers: a back end's whole state as JSON, and back again from nothing but what the ledger recorded."""

import sys
from datetime import datetime
from random import Random
from typing import Any


def take(back_end: object) -> Any:
    return _encode(back_end, {})


def restore(back_end: object, snapshot: Any) -> None:
    built = [back_end]
    # One assignment, so that a read on another thread never sees half of it.
    back_end.__dict__ = {name: _decode(item, built) for name, item in snapshot["fields"].items()}


def _encode(value: Any, numbers: dict[int, int]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, datetime):
        return {"time": value.isoformat()}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item, numbers) for item in value]}
    # A folder knows its parent, and a session its folder, so what is met again becomes a reference.
    if id(value) in numbers:
        return {"same_as": numbers[id(value)]}
    numbers[id(value)] = len(numbers)
    match value:
        case list():
            return [_encode(item, numbers) for item in value]
        case set():
            return {"set": [_encode(item, numbers) for item in sorted(value, key=repr)]}
        case dict():
            return {"pairs": [[_encode(key, numbers), _encode(item, numbers)] for key, item in value.items()]}
        case Random():
            return {"random": _encode(value.getstate(), numbers)}
    fields = {name: _encode(item, numbers) for name, item in vars(value).items()}
    return {"class": [type(value).__module__, type(value).__name__], "fields": fields}


def _decode(data: Any, built: list[Any]) -> Any:
    match data:
        case {"time": text}:
            return datetime.fromisoformat(text)
        case {"tuple": items}:
            return tuple(_decode(item, built) for item in items)
        case {"same_as": number}:
            return built[number]
        case list():
            built.append(value := [])
            value.extend(_decode(item, built) for item in data)
        case {"set": items}:
            built.append(value := set())
            value.update(_decode(item, built) for item in items)
        case {"pairs": pairs}:
            built.append(value := {})
            value.update((_decode(key, built), _decode(item, built)) for key, item in pairs)
        case {"random": state}:
            built.append(value := Random())
            value.setstate(_decode(state, built))
        case {"class": [module, name], "fields": fields}:
            built.append(value := object.__new__(getattr(sys.modules[module], name)))
            vars(value).update((name, _decode(item, built)) for name, item in fields.items())
        case _:
            return data
    return value
