"""Takes other apps' step ids out of the sentences that say why a step waited or conflicted at a shared resource."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from rollback_schemas.records import Record, replace

_Value = TypeVar("_Value")

# A run id can hold anything, so only the words after it tell where it ends.
_END = r":\d+(?= (?:is using|is being undone|is at work|is newer|has since|had written|took the same|may explain)\b)"
_NAMED_STEP = re.compile(r"(?P<word>[Ss]tep) (?P<run_id>.{1,200}?)" + _END)
_END_OF_A_NAME = re.compile(_END.encode())


def may_name_a_step(json: bytes) -> bool:
    """Far cheaper than `mask_model`, and mostly false."""
    return _END_OF_A_NAME.search(json) is not None


def _mask_text(text: str, is_own: Callable[[str], bool]) -> str:
    def masked(found: re.Match[str]) -> str:
        if is_own(found["run_id"]):
            return found[0]
        return "A step of another app" if found["word"] == "Step" else "a step of another app"

    return _NAMED_STEP.sub(masked, text) if ":" in text else text


def mask_model(value: _Value, is_own: Callable[[str], bool]) -> _Value:
    """`is_own` is asked about run ids. Dictionaries hold the app's own values, and are left as they are."""
    masked: Any = value
    if type(value) is str:
        masked = _mask_text(masked, is_own)
    elif isinstance(value, list):
        masked = [mask_model(item, is_own) for item in value]
    elif isinstance(value, tuple) and hasattr(value, "_make"):
        masked = masked._make(mask_model(item, is_own) for item in value)
    elif isinstance(value, BaseModel):
        masked = value.model_copy(update={name: mask_model(field, is_own) for name, field in value})
    elif isinstance(value, Record):
        masked = replace(value, **{name: mask_model(field, is_own) for name, field in value.values().items()})
    result: _Value = masked
    return result
