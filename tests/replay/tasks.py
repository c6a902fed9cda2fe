"""A task: back ends in their first state, and the calls to make on them."""

import ast
import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

BackEnds = dict[str, object]


class Task(NamedTuple):
    id: str
    new_back_ends: Callable[[], BackEnds]
    calls: list[str]
    """As Python source, such as `mv("a", destination="b")`."""


class Call(NamedTuple):
    back_end: str
    method: str
    args: dict[str, Any]

    @property
    def tool(self) -> str:
        return f"{self.back_end}.{self.method}"

    def perform(self, back_ends: BackEnds) -> Any:
        return getattr(back_ends[self.back_end], self.method)(**deepcopy(self.args))


def parse_call(source: str, back_ends: BackEnds) -> Call:
    """Nothing in `source` is run. It must name one public method, and give it only literals."""
    node = ast.parse(source.strip(), mode="eval").body
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name) or node.func.id.startswith("_"):
        raise ValueError(f"{source!r} is not a call of a tool.")
    method = node.func.id
    owners = [name for name, back_end in back_ends.items() if inspect.ismethod(getattr(back_end, method, None))]
    if len(owners) != 1:
        raise ValueError(f"{len(owners)} back ends have the tool that {source!r} calls.")
    args = [ast.literal_eval(arg) for arg in node.args]
    keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
    bound = inspect.signature(getattr(back_ends[owners[0]], method)).bind(*args, **keywords)
    return Call(owners[0], method, dict(bound.arguments))
