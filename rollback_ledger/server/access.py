"""Who is calling, and what they may do."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from fastapi import HTTPException

from rollback_ledger.reaching.client import local_user
from rollback_ledger.server.sessions import Visit, label_in, label_of, visit_in
from rollback_ledger.server.tokens import Role, Token, digest_of

READERS = (Role.OPERATOR, Role.VIEWER)


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role | None
    """`None` on a server without tokens, whose one local user may do everything."""
    apps: frozenset[str] | None = None
    """`None` stands for every app."""
    digest: str = field(default="", repr=False)
    """Tells two tokens of one name apart."""

    def may(self, roles: Collection[Role]) -> bool:
        if self.role is Role.WORKER and (Role.AGENT in roles or Role.POLLER in roles):
            return True
        return self.role is None or self.role in roles

    def require(self, roles: Collection[Role], what: str = "This") -> None:
        if not self.may(roles):
            needed = " or ".join(roles)
            raise HTTPException(403, f"{what} needs the role {needed}, and the token {self.name} has {self.role}.")


class Access:
    """Safe from any thread."""

    def __init__(self, tokens: Iterable[Token]) -> None:
        self.replace_tokens(tokens)
        self._local = None if self._callers else Caller(local_user(), None)

    def replace_tokens(self, tokens: Iterable[Token]) -> None:
        """A server that began with tokens needs one even when none is left."""
        callers = [Caller(token.name, token.role, token.apps, token.digest) for token in tokens]
        self._readers = {label_of(caller.digest): caller for caller in callers if caller.may(READERS)}
        # Looking up a digest takes no longer for a secret that is nearly right.
        self._callers = {caller.digest: caller for caller in callers}

    @property
    def has_tokens(self) -> bool:
        return self._local is None

    def still_admits(self, caller: Caller) -> bool:
        """For the end of a long poll."""
        return not self.has_tokens or self._callers.get(caller.digest) == caller

    def caller(self, secret: str | None) -> Caller | None:
        return self._local or (self._callers.get(digest_of(secret)) if secret else None)

    def visitor(self, cookie: str | None) -> tuple[Caller | None, Visit | None]:
        """Whose session a cookie is, with the rights that the token has now. Without tokens there are no visits."""
        if self._local or not cookie:
            return self._local, None
        caller = self._readers.get(label_in(cookie))
        visit = None if caller is None else visit_in(cookie, caller.digest)
        return (None, None) if visit is None else (caller, visit)
