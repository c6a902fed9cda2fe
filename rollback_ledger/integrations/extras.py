"""Says what to install when a framework is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'{error}. Install the `{extra}` extra. In a clone, that is: pip install ".[{extra}]"'
        raise ModuleNotFoundError(advice, name=error.name) from error
