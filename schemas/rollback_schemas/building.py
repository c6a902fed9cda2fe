"""Keeps forks out of the moments in which pydantic builds a validator.

Validators are built on first use, often by a background thread. Pydantic holds locks meanwhile, some of them native,
and a child that was forked then would wait for them for ever.
"""

import os
import threading
from typing import Any

from pydantic import ConfigDict, TypeAdapter

BUILDING = threading.RLock()
# A fork takes its locks newest first. So it takes this after the database's, whose holders may be about to build.
os.register_at_fork(before=BUILDING.acquire, after_in_parent=BUILDING.release, after_in_child=BUILDING.release)


def build_adapter(annotation: Any, config: ConfigDict | None = None) -> TypeAdapter[Any]:
    with BUILDING:
        return TypeAdapter(annotation, config=config)
