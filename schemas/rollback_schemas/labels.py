"""The labels by which people find runs."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.limits import check_name

MAX_LABELS = 32
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_./-]{0,63}")


def check_labels(labels: object) -> dict[str, str]:
    """A whole number is taken as its digits. A float is not: 7.10 and 7.1 would be one version."""
    if not isinstance(labels, Mapping):
        raise InvalidInput(f'The labels must be a dict such as {{"version": "7"}}, not {type(labels).__name__}.')
    if len(labels) > MAX_LABELS:
        raise LimitExceeded(f"There are {len(labels):,} labels, and the limit is {MAX_LABELS}.")
    for name in labels:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InvalidInput(
                f"{str(name)[:80]!r} cannot name a label. Use up to 64 ASCII letters, digits and the signs _ . / -"
            )
    return {
        name: str(check_name(str(value) if type(value) is int else value, f"value of the label {name}"))
        for name, value in labels.items()
    }


Labels = Annotated[dict[str, str], Field(max_length=MAX_LABELS), AfterValidator(check_labels)]
