"""A REST resource, declared by its URL."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack
from weakref import WeakKeyDictionary

import httpx

from rollback_ledger.connectors.http.actions import Actions
from rollback_ledger.connectors.http.declaration import Declaration, child_of, format_for, methods_for, texts
from rollback_ledger.connectors.http.recent import RecentWrites
from rollback_ledger.connectors.http.remote import Habits, Remote
from rollback_ledger.connectors.http.templates import Template
from rollback_ledger.connectors.http.transport import Transport
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.errors import DeclarationError
from rollback_schemas.events import Terms

_HANDLER_SECONDS = 60
_DECLARED: WeakKeyDictionary[Catalog, list[Declaration]] = WeakKeyDictionary()


class Options(TypedDict, total=False):
    """As for any stateful external action."""

    settle: Duration
    confirm_within: Duration
    watch_for: Duration
    poll_every: Duration
    timeout: Duration
    attempts: int
    independent: bool
    respond_within: Duration
    owner: str
    rationale: str
    review_every: Duration


class HttpResource:
    """Adds `create`, `update` and `delete` to `catalog`, and holds them as attributes. Making one does no I/O.

    Each takes the template's ids in order, and then any `body`. They are async if the client is.

    Args:
        catalog: the app's actions.
        client: your own, with its base URL, credentials and timeouts.
        template: the URL of one record, such as `/orgs/{org}/members/{id}`. `{name:path}` may hold slashes.
        name: the start of the actions' names. By default, the template's words.
        raw: bodies are text or bytes, as on a WebDAV server, and not JSON records.
        ignore: fields that the server sets itself, such as `updated_at`.
        create_by: POST to the collection, or PUT to an id that the caller picks.
        created_status: what the server answers only if something is new. After any other, the undo deletes nothing.
        update_by: PATCH with some fields, or PUT with all.
        undo_update_by: PUT, if a PATCH cannot remove a field or set it to null.
        undo_delete_by: how it comes back under its own id. "hand" makes deleting a true side effect, and is the default
            where the server picks the ids.
        gone_if: whether a record is marked as deleted.
        children: URLs of what is deleted with it. Other resources that are declared beneath it count without this.
        id_field: where the answer to a POST has the new id.
        envelope: where an answer has the record, such as "data".
        request_envelope: where a request must have it.
    """

    def __init__(
        self,
        catalog: Catalog,
        client: httpx.Client | httpx.AsyncClient,
        template: str,
        *,
        name: str | None = None,
        raw: bool = False,
        ignore: Sequence[str] = (),
        create_by: Literal["POST", "PUT"] | None = None,
        created_status: Literal[200, 201, 204] = 201,
        update_by: Literal["PATCH", "PUT"] | None = None,
        undo_update_by: Literal["PATCH", "PUT"] | None = None,
        undo_delete_by: Literal["hand", "PUT", "POST", "PATCH"] | None = None,
        gone_if: Callable[[dict[str, Any]], object] | None = None,
        children: Sequence[str] = (),
        id_field: str = "id",
        envelope: str | None = None,
        request_envelope: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        try:
            if not isinstance(catalog, Catalog):
                raise ValueError(f"its first argument must be a Catalog, not a {type(catalog).__name__}")
            transport, url = Transport(client, is_patient=True), Template(template)
            if not (url.is_absolute or client.base_url.host):
                raise ValueError(f"{url.path} names no host. Give the client a `base_url`, or the template a whole URL")
            ignore = texts("ignore", ignore)
            bodies = format_for(
                client,
                raw=raw,
                id_field=id_field,
                envelope=envelope,
                request_envelope=request_envelope,
                ignore=ignore,
                gone_if=gone_if,
            )
            methods = methods_for(
                url,
                raw=raw,
                can_see_soft_deletes=gone_if is not None,
                create_by=create_by,
                update_by=update_by,
                undo_update_by=undo_update_by,
                undo_delete_by=undo_delete_by,
                created_status=created_status,
            )
            settle = to_seconds(options.get("settle", Terms().settle), "settle", zero_allowed=True)
            remote = Remote(transport, bodies, ignore, settle, Habits())
            declaration = Declaration(
                template=url,
                methods=methods,
                children=[child_of(url, text) for text in texts("children", children)],
                remote=remote,
                remote_for_undo=replace(remote, transport=Transport(client, is_patient=False)),
                recent=RecentWrites(remote),
            )
            # The read before an action may wait for `settle`.
            actions = Actions(declaration, _name(name, url), {"timeout": _HANDLER_SECONDS + settle} | _known(options))
            _add(catalog, actions, declaration)
        except DeclarationError:
            raise
        except ValueError as error:
            raise DeclarationError(f"An HttpResource is declared wrongly: {str(error).rstrip('.')}.") from None
        self.create, self.update, self.delete = actions.create, actions.update, actions.delete


def _name(given: object, template: Template) -> str:
    name = ("_".join(template.words) or "resource") if given is None else given
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
        raise ValueError(f"`name` must be made of letters, digits, `_`, `-` and `.`, not {name!r}")
    return name


def _known(options: Options) -> dict[str, Any]:
    if unknown := options.keys() - Options.__optional_keys__:
        takes = ", ".join(sorted({*(HttpResource.__init__.__kwdefaults__ or ()), *Options.__optional_keys__}))
        raise ValueError(f"it has no option `{min(unknown)}=`. It takes: {takes}")
    return dict(options)


def _add(catalog: Catalog, actions: Actions, declaration: Declaration) -> None:
    """All of the actions or none."""
    taken = {action.name for action in catalog}
    for action in actions.declared:
        if action.name in taken:
            raise ValueError(f"the catalog {catalog.name} already has an action {action.name}. Give this one `name=`")
    for action in actions.declared:
        catalog.add(action)
    others = _DECLARED.setdefault(catalog, [])
    for other in others:
        if other.remote.transport.client.base_url == declaration.remote.transport.client.base_url:
            other.children.append(declaration.as_child())
            declaration.children.append(other.as_child())
    others.append(declaration)
