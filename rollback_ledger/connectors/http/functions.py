"""Turns coroutines into functions that fit the client, with signatures that agent frameworks can read."""

from collections.abc import Callable, Coroutine
from inspect import Parameter, Signature
from typing import Any

from rollback_producers.waiting import complete

Function = Callable[..., Any]


def parameter(name: str, annotation: object, default: object = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation, default=default)


def fitted(work: Callable[..., Coroutine[Any, Any, Any]], *, is_async: bool) -> Function:
    def call(*args: Any) -> Any:
        return complete(work(*args))

    return work if is_async else call


def function_of(
    work: Callable[[dict[str, Any]], Coroutine[Any, Any, Any]],
    name: str,
    description: str,
    parameters: list[Parameter],
    *,
    is_async: bool,
) -> Function:
    """`work` gets the arguments by name."""
    signature = Signature(parameters, return_annotation=dict[str, Any])

    def by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}({', '.join(signature.parameters)}): {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def call(*args: Any, **kwargs: Any) -> Any:
        return complete(work(by_name(args, kwargs)))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await work(by_name(args, kwargs))

    function: Any = call_async if is_async else call
    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__signature__ = description, signature
    function.__annotations__ = {one.name: one.annotation for one in parameters} | {"return": dict[str, Any]}
    made: Function = function
    return made
