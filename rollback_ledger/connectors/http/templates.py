"""URL templates. Every id that goes into a path passes through here, and none can end it or climb out of it."""

import re
from collections.abc import Mapping
from keyword import iskeyword
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from uuid import UUID

from rollback_schemas.errors import InvalidInput

_PLACEHOLDER = re.compile(r"\{([^{}:]*)(:path)?\}")
_OTHER_PARAMETERS = ("body", "content_type", "held")
_LONGEST_ID = 2_000
_LONGEST_SHOWN = 80


class Template:
    """Such as `/orgs/{org}/members/{id}`. Its text is in no message, since it may hold a password or a token."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str):
            raise ValueError(f'a URL template is text, such as "/customers/{{id}}", not a {type(text).__name__}')
        parts = urlsplit(text)
        self._origin = f"{parts.scheme}://{parts.netloc}" if parts.scheme or parts.netloc else ""
        self._query = f"?{parts.query}" if parts.query else ""
        self.path = "/" + parts.path.lstrip("/")
        self.names = tuple(found[1] for found in _PLACEHOLDER.finditer(self.path))
        if self._origin and (parts.scheme not in ("http", "https") or not parts.hostname):
            raise ValueError("a URL template is a path, or starts with http:// or https:// and a host")
        if parts.fragment or re.search("[{}]", self._origin + self._query):
            raise ValueError("a URL template can have placeholders only in its path, and no `#`")
        if re.search("[{}]", _PLACEHOLDER.sub("", self.path)):
            raise ValueError(f"{self.path} has a brace that is no placeholder. Write {{id}}, or {{name:path}}")
        if not self.names:
            raise ValueError(f"{self.path} has no placeholder. Give the URL of one record, as in /customers/{{id}}")
        for name in self.names:
            if not name.isidentifier() or iskeyword(name) or name in _OTHER_PARAMETERS or self.names.count(name) > 1:
                raise ValueError(f"{{{name}}} in {self.path} becomes a parameter, so it needs another name")

    @property
    def is_absolute(self) -> bool:
        return bool(self._origin)

    @property
    def ends_in_id(self) -> bool:
        """False for the one record of its kind under a parent, such as `/users/{id}/profile`."""
        return "{" in self.path.rstrip("/").rpartition("/")[2]

    @property
    def words(self) -> list[str]:
        """Those of its path, less the usual prefixes, for the names of its actions."""
        words = re.findall(r"[A-Za-z0-9]+", _PLACEHOLDER.sub("/", self.path).removesuffix(".json"))
        return [word for word in words if not re.fullmatch(r"api|v\d+|\d+", word)]

    def url(self, ids: Mapping[str, Any]) -> str:
        return self._filled(self.path, ids)

    def collection_url(self, ids: Mapping[str, Any]) -> str:
        """Where new ones are posted. `/customers/{id}/` and `/customers/{id}.json` keep their endings."""
        *_, last = _PLACEHOLDER.finditer(self.path)
        ending = self.path[last.end() :] if self.ends_in_id else ""
        return self._filled(self.path[: last.start()].rpartition("/")[0] + ending or "/", ids)

    def id_in(self, location: str) -> str | None:
        """The last id in an address that fits. Its host counts for nothing, since only our own URL is ever called."""
        *_, last = _PLACEHOLDER.finditer(self.path)
        folder, _, prefix = self.path[: last.start()].rpartition("/")
        parent = folder.rpartition("/")[2]
        before = "" if "{" in parent or not parent else f"{re.escape(parent)}/"
        ending = re.escape(self.path[last.end() :].rstrip("/"))
        path = re.split("[?#]", location)[0]
        found = re.search(f"(?:^|/){before}{re.escape(prefix)}([^/]+?)(?:{ending})?/?$", path)
        return found and unquote(found[1])

    def listing_under(self, parent: "Template", ids: Mapping[str, Any]) -> str | None:
        """The URL that shows what this template has directly under one record of `parent`, if it lies there."""
        stem = _shape(parent.path).removesuffix(".json").rstrip("/")
        if self._origin != parent._origin or not _shape(self.path).startswith(f"{stem}/"):
            return None
        ours = {name: ids[theirs] for name, theirs in zip(self.names, parent.names, strict=False)}
        rest = _shape(self.path).removeprefix(stem).strip("/")
        if len(self.names) == len(parent.names):
            return self.url(ours) if rest else None
        is_a_list = len(self.names) == len(parent.names) + 1 and self.ends_in_id and "/" in rest
        return self.collection_url(ours) if is_a_list else None

    def _filled(self, path: str, ids: Mapping[str, Any]) -> str:
        filled = _PLACEHOLDER.sub(lambda found: _quoted(found[1], ids[found[1]], is_path=bool(found[2])), path)
        return self._origin + filled + self._query


def _shape(path: str) -> str:
    return _PLACEHOLDER.sub("{}", path)


def _quoted(name: str, value: object, *, is_path: bool) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise InvalidInput(f"`{name}` must be text, a whole number or a UUID, not {type(value).__name__}.")
    text = str(value)
    # Some servers decode `%2F` before they resolve dots, so quoting alone would not do.
    pieces = re.split(r"[/\\]", text.removesuffix("/") if is_path else text)
    climbs = any(piece.partition(";")[0] in (".", "..") or not piece.strip() for piece in pieces)
    if climbs or len(text) > _LONGEST_ID or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise InvalidInput(
            f"`{name}` cannot be {text[:_LONGEST_SHOWN]!r}. An id has at most {_LONGEST_ID:,} characters, no control "
            "characters, and no part that is empty, `.` or `..`."
        )
    return quote(text.removesuffix("/"), safe="/") if is_path else quote(text, safe="")
