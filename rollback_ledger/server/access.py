"""Who is calling, and what they may do."""

import secrets
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from fastapi import HTTPException

from rollback_ledger.client import local_user
from rollback_ledger.server.tokens import Role, Token, digest_of

READERS = (Role.OPERATOR, Role.VIEWER)
SESSION_SECONDS = 12 * 3600

_SESSIONS_PER_TOKEN = 50


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role | None
    """`None` on a server without tokens, whose one local user may do everything."""

    def may(self, roles: Collection[Role]) -> bool:
        return self.role is None or self.role in roles

    def require(self, roles: Collection[Role], what: str = "This") -> None:
        if not self.may(roles):
            needed = " or ".join(roles)
            raise HTTPException(403, f"{what} needs the role {needed}, and the token {self.name} has {self.role}.")


@dataclass(frozen=True)
class Session:
    """A browser's visit. Every form must send `form_key` back, which a foreign page cannot read."""

    caller: Caller
    expires_at: float = float("inf")
    form_key: str = field(default_factory=secrets.token_urlsafe)


class Access:
    """Use it on the event loop only. Sessions live in memory, so a restart signs everyone out."""

    def __init__(self, tokens: Iterable[Token]) -> None:
        # Looking up a digest takes no longer for a secret that is nearly right.
        self._callers = {token.digest: Caller(token.name, token.role) for token in tokens}
        self._sessions: dict[str, Session] = {}
        self._local = None if self._callers else Session(Caller(local_user(), None))
        self.sign_in_key = secrets.token_urlsafe()

    @property
    def has_tokens(self) -> bool:
        return self._local is None

    def caller(self, secret: str | None) -> Caller | None:
        return self._local.caller if self._local else self._callers.get(digest_of(secret or ""))

    def session(self, cookie: str | None) -> Session | None:
        session = self._local or self._sessions.get(digest_of(cookie or ""))
        return session if session is not None and time.time() < session.expires_at else None

    def sign_in(self, caller: Caller) -> str:
        """Returns the cookie's value."""
        theirs = [key for key, session in self._sessions.items() if session.caller is caller]
        if len(theirs) >= _SESSIONS_PER_TOKEN:
            del self._sessions[theirs[0]]
        cookie = secrets.token_urlsafe()
        self._sessions[digest_of(cookie)] = Session(caller, time.time() + SESSION_SECONDS)
        return cookie

    def sign_out(self, cookie: str | None) -> None:
        self._sessions.pop(digest_of(cookie or ""), None)
