"""Whether a tag's `when` holds for a call."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

from pydantic import PydanticUserError

from rollback_ledger.tools.arguments import Unclear
from rollback_ledger.tools.conversion import Doubt
from rollback_ledger.tools.loose_values import as_json, conversions, is_same
from rollback_producers.parameters import signature_of
from rollback_producers.secrets import SECRET_TYPES
from rollback_schemas.building import build_adapter

Condition = Callable[..., object] | Mapping[str, Any]


def is_condition(condition: object) -> bool:
    if not isinstance(condition, Mapping):
        return callable(condition) and not inspect.iscoroutinefunction(condition)
    values = [value for wanted in condition.values() for value in _listed(wanted)]
    return bool(values) and all(isinstance(value, str | int | float) for value in values)


def describe(condition: Condition) -> str:
    """As text that is the same in every process."""
    if isinstance(condition, Mapping):
        return ", ".join(f"{name} = {'|'.join(map(_text, _listed(one)))}" for name, one in condition.items())
    named = condition if hasattr(condition, "__qualname__") else type(condition)
    return f"{named.__module__}:{named.__qualname__}"


def holds(condition: Condition, args: Mapping[str, Any]) -> bool | None:
    """`None` if that depends on what the tool makes of a value. This runs the user's code, so it may raise anything."""
    if isinstance(condition, Mapping):
        answers = [name in args and _fits_any(args[name], _listed(wanted)) for name, wanted in condition.items()]
        return False if False in answers else None if None in answers else True
    parameters = signature_of(condition).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    taken = {name: value for name, value in args.items() if takes_all or name in parameters}
    if any(isinstance(value, Unclear) for value in taken.values()):
        return None
    answer = condition(**taken)
    if not isinstance(answer, bool | re.Match | None):
        raise TypeError(f"`when` returned a {type(answer).__name__}, not True or False")
    return bool(answer)


def _fits_any(value: Any, wanted: list[Any]) -> bool | None:
    if isinstance(value, Unclear):
        if value.doubt is not Doubt.UNTYPED:
            return None
        value = value.sent
    if isinstance(value, SECRET_TYPES):
        value = value.get_secret_value()
    plain, wanted = as_json(value), as_json(wanted)
    if any(_fits(plain, one) or _spells(one, value) for one in wanted):
        return True
    return None if any(_might_fit(plain, one) for one in wanted) else False


def _fits(plain: object, wanted: object) -> bool:
    if isinstance(wanted, str):
        return isinstance(plain, str) and fnmatchcase(plain, wanted)
    return is_same(plain, wanted)


def _spells(wanted: Any, value: Any) -> bool:
    """A typed value has many spellings, such as 4.5 and "4.50" for one decimal, or "./a" and "a" for one path."""
    if value is None or isinstance(value, str | int | float | list | dict | Enum):
        return False
    if isinstance(value, PurePath):
        return isinstance(wanted, str) and fnmatchcase(str(value), str(type(value)(wanted)))
    with suppress(ValueError, PydanticUserError):
        return bool(build_adapter(type(value)).validate_python(wanted) == value)
    return False


def _might_fit(plain: Any, wanted: Any) -> bool:
    """Whether it would fit once one side was converted, tested for truth, or taken item by item."""
    if isinstance(plain, str) and isinstance(wanted, str):
        return False
    if isinstance(wanted, bool) and bool(plain) is wanted:
        return True
    if isinstance(plain, list):
        return any(_fits(item, wanted) or _might_fit(item, wanted) for item in plain)
    readings = [int(plain), str(plain), _text(plain)] if isinstance(plain, bool) else conversions(plain)
    if isinstance(plain, float):
        readings += [_text(plain), f"{plain:g}"]
    return any(_fits(one, wanted) for one in readings) or any(is_same(plain, one) for one in conversions(wanted))


def _listed(wanted: Any) -> list[Any]:
    return list(wanted) if isinstance(wanted, list | tuple) else [wanted]


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
