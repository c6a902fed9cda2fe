"""Sends a message through Apprise, cut to what the service takes. Importing this needs the extra."""

import logging
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence

from apprise import Apprise, AppriseResult, AppriseResultStatus, NotifyFormat, NotifyType
from apprise.conversion import convert_between

from rollback_ledger.subscriptions import Delivery
from rollback_ledger.webhooks.destination import Failed
from rollback_ledger.webhooks.inert_text import length_of, shortened
from rollback_ledger.webhooks.messages import Message, message_about

_STATUS = re.compile(r"\berror=(\d{3})\b")
_ROOM_FOR_A_HEADING = 16
"""What Apprise puts around a title that it moves into the body."""
_SHORTEST_TITLE = 24


class AppriseChannel:
    def __init__(self, url: str, link_to: Callable[[str | None], str], timeout: float) -> None:
        # Apprise's own lines quote tokens that it finds wrong, and parts of URLs.
        logging.getLogger("apprise").propagate = False
        self._apprise, self._link_to, self._timeout = Apprise(), link_to, timeout
        if not self._apprise.add(url):
            raise ValueError(
                "Apprise cannot use the URL. Check its scheme and its parts, as in slack://TOKEN_A/TOKEN_B/TOKEN_C. "
                "Some services need a package of their own"
            )
        if len(self._apprise) > 1:
            raise ValueError("give each URL a [[notify]] table of its own, so that one's retries repeat no other's")
        self._service = self._apprise[0]
        self._format = self._service.resolve_format(NotifyFormat.TEXT)

    async def send(self, deliveries: Sequence[Delivery]) -> None:
        message = message_about(deliveries)
        title, body = self._fitted(message)
        with await self._apprise.async_notify(
            body=body,
            title=title,
            notify_type=NotifyType.WARNING if message.needs_a_person else NotifyType.SUCCESS,
            body_format=NotifyFormat.MARKDOWN if self._format is NotifyFormat.MARKDOWN else NotifyFormat.TEXT,
            timeout=self._timeout,
        ) as result:
            if not result:
                raise Failed(self._why_not(result))

    def _fitted(self, message: Message) -> tuple[str, str]:
        """The link comes first and stays whole. If the case's is too long for the service, the queue's is given."""
        service = self._service
        title_takes_room = service.title_maxlen <= 0 or service.overflow_amalgamate_title

        def fits(title: str, link: str, text: str) -> bool:
            taken = self._length_as_sent(self._written(title)) + _ROOM_FOR_A_HEADING if title_takes_room else 0
            return taken + self._length_as_sent(self._body(link, text)) <= service.body_maxlen

        link = self._link_to(message.case_id)
        if not fits(shortened(message.title, _SHORTEST_TITLE), link, ""):
            link = self._link_to(None)
        title = shortened(message.title, service.title_maxlen) if service.title_maxlen > 0 else message.title
        title = _longest_start(title, lambda start: fits(start, link, ""))
        text = _longest_start("\n".join(message.lines), lambda start: fits(title, link, start))
        return title, self._body(link, text)

    def _body(self, link: str, text: str) -> str:
        if self._format is NotifyFormat.MARKDOWN:
            # As plain text the link would get backslashes, which break it.
            return "\n\n".join([f"[Open in the console]({link})", *map(self._written, text.splitlines())])
        return "\n".join([link, *text.splitlines()])

    def _written(self, text: str) -> str:
        is_markdown = self._format is NotifyFormat.MARKDOWN
        return _from_text(text, NotifyFormat.MARKDOWN) if is_markdown else text

    def _length_as_sent(self, body: str) -> int:
        if self._format is NotifyFormat.HTML:
            body = _from_text(body, NotifyFormat.HTML)
        return max(length_of(body), length_of(self._service.dialect_convert(body, self._format)))

    def _why_not(self, result: AppriseResult) -> str:
        """In our own words, since Apprise's may hold a secret."""
        service, said = self._service.service_name, " ".join(entry.message for entry in result.logs())
        if result.status is AppriseResultStatus.TIMEOUT:
            return f"no answer from {service} within {self._timeout:g} s"
        if status := _STATUS.search(said):
            return f"{service} answered {status[1]}"
        return f"{service} cannot be reached" if "connection error" in said.lower() else f"sending to {service} failed"


def _from_text(text: str, target: NotifyFormat) -> str:
    return str(convert_between(NotifyFormat.TEXT, target, text))  # type: ignore[no-untyped-call]


def _longest_start(text: str, fits: Callable[[str], bool]) -> str:
    too_long = bisect_left(range(length_of(text) + 1), True, key=lambda length: not fits(shortened(text, length)))
    return shortened(text, too_long - 1)
