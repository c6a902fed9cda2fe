"""Reads and conditional writes of one kind of resource."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from rollback_ledger.connectors.http import records
from rollback_ledger.connectors.http.formats import Json, Raw
from rollback_ledger.connectors.http.states import NOTHING, State
from rollback_ledger.connectors.http.transport import Answer, Payload, Transport

_MERGE_PATCH = "application/merge-patch+json"


@dataclass
class Habits:
    """What the server has shown of itself."""

    matches_weak_etags: bool = False


@dataclass(frozen=True)
class Remote:
    transport: Transport
    format: Json | Raw
    ignore: Collection[str]
    settle: float
    habits: Habits

    def digest(self, state: State) -> str:
        return "gone" if state.is_gone else records.digest(state.fields, self.ignore)

    def are_same(self, one: State, other: State) -> bool:
        return self.digest(one) == self.digest(other)

    async def read(self, url: str) -> State:
        answer = await self.send("GET", url)
        age = answer.headers.get("Age", "")
        if age.isdecimal() and float(age) > self.settle:
            raise answer.error(f"A cache has held it for {float(age):g} s, which is longer than `settle`.")
        if answer.says_gone:
            return NOTHING
        if answer.status != 200:
            raise answer.error()
        return self.format.state_in(answer)

    async def send(
        self,
        method: str,
        url: str,
        payload: Payload | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        most_bytes: int | None = None,
    ) -> Answer:
        headers = {"Accept": self.format.accept, **(headers or {})}
        answer = await self.transport.request(method, url, headers, payload, most_bytes=most_bytes)
        if answer.status == 415 and method == "PATCH":
            return await self.transport.request(method, url, {**headers, "Content-Type": _MERGE_PATCH}, payload)
        return answer

    async def send_to_collection(
        self,
        method: str,
        url: str,
        payload: Payload | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        most_bytes: int | None = None,
    ) -> Answer:
        """A template cannot say whether its collection ends in a slash, so a redirect that only adds one is taken."""
        answer = await self.send(method, url, payload, headers, most_bytes=most_bytes)
        target = re.sub(r"^https?://[^/]*|\?.*", "", answer.headers.get("Location", ""))
        if answer.status in (301, 307, 308) and target == f"{urlsplit(answer.url).path}/":
            path, mark, query = url.partition("?")
            return await self.send(method, f"{path}/{mark}{query}", payload, headers, most_bytes=most_bytes)
        return answer

    async def write_over(
        self, state: State, method: str, url: str, payload: Payload | None, read_again: Callable[[], Awaitable[State]]
    ) -> Answer:
        """Only if the server still has `state`, as far as its ETag can tell."""
        answer = await self.send(method, url, payload, _condition(state, method))
        if state.etag is None or not state.etag.startswith("W/") or self.habits.matches_weak_etags:
            return answer
        self.habits.matches_weak_etags |= answer.is_success
        # By the standard no weak ETag ever matches. A proxy may have weakened a strong one; if not, content must do.
        if answer.status == 412:
            answer = await self.send(method, url, payload, {"If-Match": state.etag.removeprefix("W/")})
        if answer.status == 412 and replace(await read_again(), is_gone=state.is_gone) == state:
            answer = await self.send(method, url, payload)
        return answer

    def require_success(self, answer: Answer) -> None:
        if not answer.is_success:
            raise answer.error()
        if answer.status == 200 and answer.is_html and isinstance(self.format, Json):
            raise answer.error("It is a web page, so it may be a sign-in or an error.")


def _condition(state: State, method: str) -> dict[str, str]:
    if state.etag is not None:
        return {"If-Match": state.etag}
    return {"If-None-Match": "*"} if state == NOTHING and method == "PUT" else {}
