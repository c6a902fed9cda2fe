"""Keeps what a client signs in with out of the record, even where a server echoes it."""

import re
from urllib.parse import quote

import httpx

SECRET_NAME = re.compile(
    r"authorization|auth\b|token|secret|passw|signature|session|(api|access|subscription|private|functions)[-_]?key"
    r"|^(key|sig|code|sid)$",
    re.IGNORECASE,
)
_SHORTEST = 8
"""Anything shorter would turn up in honest data by chance."""


def public_url(url: httpx.URL) -> str:
    """Without its user, password and query."""
    return f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode().partition('?')[0]}"


def credentials_in(request: httpx.Request) -> set[str]:
    cookies = (cookie.strip().partition("=")[::2] for cookie in request.headers.get("Cookie", "").split(";"))
    named = [*request.headers.multi_items(), *request.url.params.multi_items(), *cookies]
    values = {value.rpartition(" ")[2] for name, value in named if SECRET_NAME.search(name)} | {request.url.password}
    return {form for value in values if len(value) >= _SHORTEST for form in (value, quote(value, safe=""))}
