"""Limits on what the ledger stores, and the rules for ids."""

from rollback_schemas.errors import InvalidInput

MAX_EVENT_BYTES = 256 * 1024
MAX_VALUE_BYTES = 64 * 1024 * 1024
MAX_VALUE_PARTS = 500_000
MAX_NESTING = 64
MAX_STEPS = 10_000
MAX_MARKS = 10_000
"""Of each kind in a run: attempts, savepoints and rewinds."""
MAX_ATTEMPT_DEPTH = 32
MAX_CHILDREN = 1_000
MAX_ANCESTORS = 8
MAX_NESTED_RUNS_NAMED = 1_000
MAX_RUNS_IN_BULK = 10_000
MAX_NAME_LENGTH = 200
MAX_TEXT_LENGTH = 4_000
MAX_SECONDS = 10 * 365 * 86_400


def check_name(value: object, what: str) -> str:
    """Return `value` if it can serve as a run id, or as the name of an app or action."""
    if not isinstance(value, str):
        raise InvalidInput(f"The {what} must be a string, not {type(value).__name__}.")
    if not 0 < len(value) <= MAX_NAME_LENGTH:
        raise InvalidInput(f"The {what} must have 1 to {MAX_NAME_LENGTH} characters, not {len(value)}.")
    if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
        raise InvalidInput(f"The {what} {value!r} holds bytes that are not text. Use a UTF-8 locale, and valid text.")
    if not value.isprintable() or value != value.strip():
        raise InvalidInput(f"The {what} {value!r} has a control character or surrounding space. Remove it.")
    return value


def step_id(run_id: str, number: int) -> str:
    """The id of a step, which is also the id of its case."""
    return f"{run_id}:{number}"


def split_step_id(value: str) -> tuple[str, int]:
    run_id, _, number = value.rpartition(":")
    if not (run_id and number.isascii() and number.isdigit() and len(number) <= len(str(MAX_STEPS))):
        raise InvalidInput(f"{value!r} is not a step or case id. Those look like RUN:NUMBER, as in 'onboard-42:3'.")
    return check_name(run_id, "run id"), int(number)


def clip(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    """Make arbitrary text, such as an exception's message, fit to store."""
    if len(text) > length:
        text = text[: length - 1] + "…"
    return text.encode("utf-8", "backslashreplace").decode()[:length]
