"""What the user says of a resource. Every mistake in that is found here, at import."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from rollback_ledger.connectors.http.children import Child
from rollback_ledger.connectors.http.formats import Json, Raw
from rollback_ledger.connectors.http.recent import RecentWrites
from rollback_ledger.connectors.http.records import Path, Record
from rollback_ledger.connectors.http.remote import Remote
from rollback_ledger.connectors.http.templates import Template
from rollback_schemas.limits import check_name

BY_HAND = "HAND"


@dataclass(frozen=True)
class Methods:
    create: str
    update: str
    undo_update: str
    undo_delete: str
    created_status: int


@dataclass(frozen=True)
class Declaration:
    template: Template
    methods: Methods
    children: list[Child]
    """Those that the user named, and the other resources that are declared on the same API."""
    remote: Remote
    """For an agent, which waits out a short throttle."""
    remote_for_undo: Remote
    recent: RecentWrites

    def as_child(self) -> Child:
        return Child(self.template, is_one_record=not self.template.ends_in_id)


def methods_for(
    template: Template,
    *,
    raw: bool,
    can_see_soft_deletes: bool,
    create_by: object,
    update_by: object,
    undo_update_by: object,
    undo_delete_by: object,
    created_status: object,
) -> Methods:
    create = _one_of("create_by", create_by, ("POST", "PUT") if template.ends_in_id and not raw else ("PUT",))
    update = _one_of("update_by", update_by, ("PUT",) if raw else ("PATCH", "PUT"))
    undo_update = _one_of("undo_update_by", undo_update_by, ("PUT",) if update == "PUT" else ("PATCH", "PUT"))
    usual = ("PUT", BY_HAND) if create == "PUT" else (BY_HAND, "PUT", "POST")
    undo_delete = _one_of("undo_delete_by", undo_delete_by, usual if raw else (*usual, "PATCH"))
    if undo_delete == "PATCH" and not can_see_soft_deletes:
        raise ValueError('`undo_delete_by="PATCH"` is for a record that is only marked as deleted. Give `gone_if=` too')
    if created_status not in (200, 201, 204):
        raise ValueError(f"`created_status` must be 200, 201 or 204, not {created_status!r}")
    return Methods(create, update, undo_update, undo_delete, created_status)


def format_for(
    client: Any,
    *,
    raw: object,
    id_field: object,
    envelope: object,
    request_envelope: object,
    ignore: Sequence[str],
    gone_if: Callable[[Record], object] | None,
) -> Json | Raw:
    if not isinstance(raw, bool):
        raise ValueError(f"`raw` must be True or False, not {raw!r}")
    if raw:
        if envelope or request_envelope or ignore or gone_if or id_field != "id":
            raise ValueError("raw content has no fields, so it takes no `ignore`, `id_field`, `gone_if` or envelope")
        return Raw()
    if gone_if is not None and (not callable(gone_if) or iscoroutinefunction(gone_if)):
        raise ValueError('`gone_if` must be a plain function, such as `lambda record: record.get("deleted")`')
    return Json(
        accept=_json_type(client.headers.get("Accept", "")),
        content_type=_json_type(client.headers.get("Content-Type", "")),
        id_field=check_name(id_field, "`id_field`"),
        envelope=_path("envelope", envelope),
        request_envelope=_path("request_envelope", request_envelope),
        ignore=ignore,
        gone_if=gone_if,
    )


def texts(option: str, value: object) -> tuple[str, ...]:
    items = (value,) if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"`{option}` must be a list of strings")
    return tuple(items)


def child_of(parent: Template, text: str) -> Child:
    child = Template(text)
    if child.listing_under(parent, dict.fromkeys(parent.names, "id")) is None:
        raise ValueError(f"the child {child.path} must start with {parent.path}, as in /customers/{{id}}/orders")
    return Child(child, is_one_record=False)


def _one_of(option: str, value: object, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    if value is None:
        return choices[0]
    if not isinstance(value, str) or value.upper() not in choices:
        listed = " or ".join('"hand"' if choice == BY_HAND else f'"{choice}"' for choice in choices)
        raise ValueError(f"`{option}` must be {listed} for this resource, not {value!r}")
    return value.upper()


def _json_type(clients_own: str) -> str:
    return clients_own if "json" in clients_own else "application/json"


def _path(option: str, value: object) -> Path:
    return () if value is None else tuple(check_name(value, f"`{option}`").split("."))
