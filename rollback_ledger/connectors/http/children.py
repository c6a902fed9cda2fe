"""What would go with a resource if it were deleted, though no snapshot holds it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from rollback_ledger.connectors.http import records
from rollback_ledger.connectors.http.formats import Raw
from rollback_ledger.connectors.http.remote import Remote
from rollback_ledger.connectors.http.templates import Template
from rollback_ledger.connectors.http.transport import Answer
from rollback_producers.secrets import scrub_json

NO_LISTING = "(the server does not list these)"

_NOT_WEBDAV = (400, 403, 404, 405, 410, 501)
_SERVERS_OWN_PROPERTIES = ("{DAV:}", "{http://apache.org/dav/props/}")
_MOST_NAMES = 1_000


class Child(NamedTuple):
    template: Template
    is_one_record: bool
    """Then a 404 means that there is none. For a listing it may mean a wrong URL."""


async def beneath(
    remote: Remote, parent: Template, children: Iterable[Child], ids: Mapping[str, Any]
) -> dict[str, Any]:
    """The first page of each listing that is not empty, by its URL."""
    found = await _webdav_extras(remote, parent.url(ids)) if isinstance(remote.format, Raw) else {}
    for url, child in {child.template.listing_under(parent, ids): child for child in children}.items():
        if url is None:
            continue
        answer = await remote.send_to_collection("GET", url)
        if answer.status == 401:
            raise answer.error()
        listing = _listing_in(answer)
        if not (answer.says_gone if child.is_one_record else _is_empty(listing)):
            found[answer.url] = listing
    return found


async def _webdav_extras(remote: Remote, url: str) -> dict[str, Any]:
    """The names in a folder, or the properties that someone has set on a file."""
    entries = await _propfind(remote, url, depth=0)
    if not entries:
        return {}
    if entries[0].find(".//{DAV:}resourcetype/{DAV:}collection") is not None:
        members = (await _propfind(remote, url, depth=1))[1 : _MOST_NAMES + 1]
        return {"folder": [unquote(urlsplit(member.findtext("{DAV:}href", "")).path) for member in members]}
    own = (one for one in entries[0].iterfind(".//{DAV:}prop/*") if not one.tag.startswith(_SERVERS_OWN_PROPERTIES))
    properties = {one.tag: "".join(one.itertext()) for one in own}
    return {"properties": properties} if properties else {}


async def _propfind(remote: Remote, url: str, depth: int) -> list[ElementTree.Element]:
    answer = await remote.send_to_collection("PROPFIND", url, headers={"Depth": str(depth)})
    if answer.status == 207:
        try:
            return ElementTree.fromstring(answer.body).findall("{DAV:}response")
        except ElementTree.ParseError:
            raise answer.error("It is not XML.") from None
    if answer.is_success or answer.status in _NOT_WEBDAV:
        return []
    raise answer.error()


def _listing_in(answer: Answer) -> Any:
    with suppress(ValueError, RecursionError):
        if answer.status == 200:
            return scrub_json(records.decode(answer.body), answer.credentials)
    if answer.status in (404, 405, 410, 501):
        return NO_LISTING
    return [] if answer.status == 204 else f"(unreadable: the server answered {answer.status})"


def _is_empty(listing: Any) -> bool:
    """A page such as `{"data": [], "total": 0}` is empty, but a record that merely has an empty list is not."""
    if not isinstance(listing, dict) or not listing:
        return listing in ([], {})
    values = [value for _, value in records.leaves(listing)]
    lists = [value for value in values if isinstance(value, list)]
    return bool(lists) and not any(lists) and "id" not in listing
