"""Declares actions that find out what they changed, and keep that outside the log under the step's idempotency key."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rollback_producers.action import Action, Guard
from rollback_producers.catalog import Catalog
from rollback_producers.declaration import build_action
from rollback_producers.step import Step
from rollback_schemas.snapshots import CAPTURED_GONE, CAPTURED_STANDING
from rollback_schemas.vocabulary import Reversibility


def declare_capturing(
    catalog: Catalog,
    function: Callable[..., Any],
    reversibility: Reversibility,
    *,
    changed_something: Callable[[Any], bool],
    stands: Callable[[Step], bool],
    undo: Callable[[Step], None],
    guard: Guard | None = None,
    **options: Any,
) -> Action:
    """Such an action names no resource: its undo finds for itself what is in its way, and raises `Conflict`.

    Args:
        changed_something: given the action's result. If not, the step is `unchanged`, and no handler is called.
        stands: reads the real state, also for a step in doubt. False only if all that the step changed is as before.
        undo: is called while the change stands, and may be called again.
        options: as for the catalog's decorators.
    """

    def snapshot(step: Step) -> dict[str, str]:
        return CAPTURED_STANDING if step.before is not None and stands(step) else CAPTURED_GONE

    options.update(snapshot=snapshot, restore=undo, expect=lambda step: CAPTURED_STANDING, resource=lambda: None)
    action = replace(
        build_action(function, reversibility, options),
        changed_something=changed_something,
        verifies_itself=True,
        by_absolute_paths=True,
    )
    action = action if guard is None else replace(action, guard=guard)
    catalog.add(action)
    return action
