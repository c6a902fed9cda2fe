"""Context variables that hold a value for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        put_back(token)


def put_back(token: Token[T] | None) -> None:
    if token is not None:
        with suppress(ValueError):  # The block was left from another context, as an async generator can be.
            token.var.reset(token)
