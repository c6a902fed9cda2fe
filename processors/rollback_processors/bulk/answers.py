"""Answers the questions about bulk rollbacks."""

from collections.abc import Callable
from typing import Any

from rollback_processors.storage import Queries
from rollback_processors.storage.conditions import Apps
from rollback_schemas.questions import Question


def answer_about_bulk(
    question: Question[Any], queries: Queries, ask: Callable[[Question[Any]], Any], apps: Apps
) -> Any:
    raise TypeError(f"A store cannot answer {type(question).__name__}.")
