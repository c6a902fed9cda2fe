"""Console sessions. The cookie holds all of one, so any server that knows the token can read it, at any time.

Servers share only the tokens' digests, which must not be enough to make a cookie. So a cookie has the token's secret
inside, encrypted under a key that is derived from its digest, and counts only if that secret has that digest.
"""

import base64
import secrets
import time
from dataclasses import dataclass

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import BaseModel, ValidationError

from rollback_ledger.server.tokens import digest_of

SESSION_COOKIE = "rollback_ledger_session"
FORM_COOKIE = "rollback_ledger_form"
SESSION_SECONDS = 12 * 3600


class _Contents(BaseModel):
    secret: str
    id: str
    form_key: str
    expires_at: float


@dataclass(frozen=True)
class Visit:
    id: str
    form_key: str


def label_of(digest: str) -> str:
    """Tells a server which token's key to try."""
    return _derive(digest, b"rollback-ledger session label")[:12].hex()


def label_in(cookie: str) -> str:
    return cookie.partition(".")[0]


def new_cookie(secret: str) -> str:
    digest = digest_of(secret)
    contents = _Contents(
        secret=secret,
        id=secrets.token_hex(16),
        form_key=secrets.token_urlsafe(),
        expires_at=time.time() + SESSION_SECONDS,
    )
    sealed = _cipher(digest).encrypt(contents.model_dump_json().encode())
    return f"{label_of(digest)}.{sealed.decode().rstrip('=')}"  # With padding, the cookie would need quotes.


def visit_in(cookie: str, digest: str) -> Visit | None:
    """`None` unless it was made with the secret of that digest, and has not expired."""
    sealed = cookie.partition(".")[2]
    try:
        contents = _Contents.model_validate_json(_cipher(digest).decrypt(sealed + "=" * (-len(sealed) % 4)))
    except (InvalidToken, ValidationError, ValueError):
        return None
    if not secrets.compare_digest(digest_of(contents.secret), digest) or contents.expires_at <= time.time():
        return None
    return Visit(contents.id, contents.form_key)


def _cipher(digest: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(_derive(digest, b"rollback-ledger session key")))


def _derive(digest: str, purpose: bytes) -> bytes:
    return HKDF(SHA256(), length=32, salt=None, info=purpose).derive(digest.encode())
