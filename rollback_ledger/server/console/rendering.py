"""Templates, and the words and formats that they share."""

import json
import re
import time
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from rollback_ledger.casework import opening
from rollback_ledger.casework.many import count_of
from rollback_ledger.casework.retries import retry_of
from rollback_ledger.server.console.form_keys import send_new_key
from rollback_ledger.server.console.outline import tally
from rollback_ledger.server.tokens import Role
from rollback_processors.outlines import status_of_part, unplaced_children
from rollback_schemas.base import utc
from rollback_schemas.cases import COMMENTS_KEPT
from rollback_schemas.limits import MAX_TEXT_LENGTH, clip
from rollback_schemas.reports import printable

OWN_PAGE = re.compile(r"/([a-z][a-z/-]*)?(\?[!-~]*)?")

# Escaping stops markup. These would still hide text, or show it in another order.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNITS = ((86_400, "d"), (3_600, "h"), (60, "min"))
_LONGEST_VALUE = 600
_LONGEST_SNAPSHOT = 20_000
_DEEPEST_LEVEL = 10
"""The stylesheet indents a tree no further, so a deeper row says its level."""


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def render(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    session = getattr(request.state, "session", None)

    def here(path: str = request.scope["path"], /, **changes: object) -> str:
        """This page with other parameters, or another page with these. `None` drops one, and a list repeats it."""
        given = {name: request.query_params.getlist(name) for name in request.query_params if name != "follow"}
        query = [
            (name, value)
            for name, values in {**given, **changes}.items()
            for value in (values if isinstance(values, list | tuple) else [values])
            if value not in (None, "")
        ]
        return f"{path}?{urlencode(query)}".rstrip("?")

    shared = {
        "session": session,
        "can_act": session is not None and session.caller.may([Role.OPERATOR]),
        "now": utc(time.time()),
        "here": here,
        "queue_size": None,
        "was_refused": status >= HTTPStatus.BAD_REQUEST,
    }
    response = HTMLResponse(_TEMPLATES.get_template(template).render({**shared, **values}), status)
    send_new_key(request, response)
    return response


def error_page(request: Request, status: int, detail: str) -> Response:
    draft = getattr(request.state, "draft", "")
    title = HTTPStatus(status).phrase
    return render(request, "error.html", status, title=title, detail=detail, draft=draft, back=_page_of_form(request))


def _page_of_form(request: Request) -> str | None:
    """A reload of the error's page would only send the form again."""
    page = request.headers.get("referer", "").partition(f"://{request.headers.get('host')}")[2]
    return page if request.method == "POST" and OWN_PAGE.fullmatch(page) else None


def done(request: Request, message: str, page: str, *, warns: bool = False, follow: str | None = None) -> Response:
    """A form's answer. Forms work without the script too, by redirecting to what they changed.

    The script names what it is told to `follow` whenever it fetches its page again.
    """
    if wants_page(request):
        return RedirectResponse(page, 303)
    return JSONResponse({"detail": message, "page": page, "warns": warns, "follow": follow})


def run_link(run_id: str, **query: object) -> str:
    return f"/run?{urlencode({'id': run_id, **query})}"


def rewind_link(run_id: str, savepoint: str) -> str:
    return f"/rewind?{urlencode({'id': run_id, 'to': savepoint})}"


def case_link(case_id: str) -> str:
    return f"/case?{urlencode({'id': case_id})}"


def _duration(seconds: float) -> str:
    for length, unit in _UNITS:
        if seconds >= length:
            return f"{seconds / length:.0f} {unit}"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s".replace(".0", "") if seconds < 10 else f"{seconds:.0f} s"


def _relative(moment: datetime) -> str:
    ahead = moment.timestamp() - time.time()
    if abs(ahead) < 60:
        return "in under a minute" if ahead > 1 else "just now"
    return f"in {_duration(ahead)}" if ahead > 0 else f"{_duration(-ahead)} ago"


def _compact(count: int) -> str:
    if count < 10_000:
        return f"{count:,}"
    return f"{count / 1e3:.0f}k" if count < 1_000_000 else f"{count / 1e6:.1f}M"


def _value(value: object, length: int = _LONGEST_VALUE) -> str:
    return clip(value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False), length)


@pass_context
def _visible(context: Context, value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        text = value if context["session"] is None else context["session"].view.masked(value)
        return _CONTROLS.sub(lambda found: printable(found[0]), text.replace("\r\n", "\n"))
    return value


_TEMPLATES = Environment(
    loader=PackageLoader("rollback_ledger.server.console"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    longest_note=MAX_TEXT_LENGTH,
    deepest_level=_DEEPEST_LEVEL,
    status_of_part=status_of_part,
    unplaced_children=unplaced_children,
    tally=tally,
    retry_of=retry_of,
    comments_kept=COMMENTS_KEPT,
)
_TEMPLATES.filters.update(
    run_link=run_link,
    case_link=case_link,
    opening=opening,
    count_of_cases=count_of,
    rewind_link=rewind_link,
    duration=_duration,
    relative=_relative,
    value=_value,
    gist=lambda text, length: clip(" ".join(text.split()), length),
    indented=lambda value: clip(json.dumps(value, ensure_ascii=False, indent=2), _LONGEST_SNAPSHOT),
    from_seconds=utc,
    in_utc=lambda moment, pattern="%Y-%m-%d %H:%M:%S UTC": moment.astimezone(UTC).strftime(pattern),
    words=lambda word: word.replace("_", " "),
    compact=_compact,
    number=lambda count: f"{count:,}",
)
