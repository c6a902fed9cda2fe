"""Values with placeholders such as `{args[path]}`. Unlike in next steps, a missing value is an error."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rollback_ledger.tools.loose_values import as_json
from rollback_producers import placeholders


class JsonView(Mapping[str, Any]):
    """Typed arguments in their JSON form. It reads only those that a template names, since the ledger notes which."""

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._args = args

    def __getitem__(self, name: str) -> Any:
        return as_json(self._args[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._args)

    def __len__(self) -> int:
        return len(self._args)

    def __repr__(self) -> str:
        return repr(dict(self))


def check(template: Any, roots: Collection[str]) -> None:
    """Raise `ValueError` for a template that could never be filled in."""
    if isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            check(item, roots)
    elif isinstance(template, str):
        try:
            fields = placeholders.fields_in(template)
        except ValueError as error:
            raise ValueError(f"in {template!r}: {error}. Double a brace that is only text") from None
        for field in fields:
            if field.partition("[")[0] not in roots:
                raise ValueError(
                    f"{{{field}}} must start with {' or '.join(roots)}, as in {{args[name]}}. "
                    "Double a brace that is only text"
                )
    elif not isinstance(template, int | float):
        raise ValueError(f"JSON cannot hold {template}. Put it in quotes")


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """A string that is one placeholder and nothing else becomes that value, with its type."""
    if isinstance(template, dict):
        return {key: fill(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [fill(item, values) for item in template]
    if not isinstance(template, str):
        return template
    try:
        if field := placeholders.lone_field(template):
            return as_json(placeholders.look_up(field, values))
        return placeholders.fill(template, values)
    except (LookupError, TypeError, AttributeError):
        raise LookupError(f"The step has no value for {template!r}.") from None
