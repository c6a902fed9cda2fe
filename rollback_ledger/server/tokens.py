"""Access tokens, written as `NAME:ROLE:SECRET`. ROLE may end in `@APP+APP`, and SECRET may be `sha256:DIGEST`."""

import hashlib
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from rollback_ledger.user_files.text import decode_text, encode_addition
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import check_name

TOKENS_VARIABLE = "ROLLBACK_LEDGER_TOKENS"

_SECRET = re.compile(r"[A-Za-z0-9._~+/=-]{16,500}")
_DIGEST = re.compile(r"sha256:([0-9a-f]{64})", re.IGNORECASE)
_STRAY_PERCENT = re.compile(r"%(?![0-9a-fA-F]{2})")


class Role(StrEnum):
    AGENT = "agent"
    WORKER = "worker"
    POLLER = "poller"
    OPERATOR = "operator"
    VIEWER = "viewer"


class Token(NamedTuple):
    name: str
    role: Role
    digest: str
    apps: frozenset[str] | None = None
    """`None` stands for every app."""


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Reading(NamedTuple):
    tokens: list[Token]
    problems: list[str]
    """No problem repeats any part of an entry, since a secret may be in the wrong place."""


def load_tokens(path: Path | None = None, listed: str = "") -> list[Token]:
    """The tokens in a file, one a line, and those in a comma-separated list."""
    return _without_problems(read_tokens(path, listed))


def read_tokens(path: Path | None, listed: str) -> Reading:
    """The entries that are sound, and what is wrong with the rest."""
    problems: list[str] = []
    found = _parse(re.split(r"[,\n]", listed), f"{TOKENS_VARIABLE}, entry", problems)
    if listed and not found and not problems:
        problems.append(f"{TOKENS_VARIABLE} is set, but holds no token. Add NAME:ROLE:SECRET, or unset it.")
    if path is not None:
        try:
            in_file = _parse(_read(path).splitlines(), f"{path}, line", problems)
        except InvalidInput as error:
            problems.append(str(error))
        else:
            if not in_file and not problems:
                # Starting without tokens would let everyone in, when the operator meant to let nobody in.
                problems.append(f"{path} holds no token. Add one with `rollback-ledger token NAME ROLE --tokens FILE`.")
            found |= in_file
    places = defaultdict(list)
    for place, token in found.items():
        places[token.digest].append(place)
    for first, *others in places.values():
        problems += (f"{other} has the same secret as {first}. Give each token its own." for other in others)
    return Reading([token for token in found.values() if len(places[token.digest]) == 1], problems)


def add_token(path: Path, name: str, role: Role, apps: Iterable[str] = ()) -> str:
    """Make a secret and add its digest to the file. The secret itself is returned, and kept nowhere."""
    if re.search("[:,#]", check_name(name, "token's name")):
        raise InvalidInput(f"The token's name {name!r} must not hold a colon, comma or #.")
    limit = "+".join(quote(check_name(app, "app's name"), safe="") for app in dict.fromkeys(apps))
    earlier = _read(path) if path.exists() else ""
    problems: list[str] = []
    _parse(earlier.splitlines(), f"{path}, line", problems)
    _without_problems(Reading([], problems))  # A mistyped path must not damage some other file.
    secret = f"rl_{secrets.token_urlsafe(32)}"
    gap = "\n" if earlier and not earlier.endswith("\n") else ""
    line = f"{gap}{name}:{role}{limit and '@'}{limit}:sha256:{digest_of(secret)}\n"
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+b") as file:
        file.seek(0)
        try:
            file.write(encode_addition(file.read(), line))
        except UnicodeError:
            raise InvalidInput(f"The encoding of {path} cannot hold the name {name!r}. Save it as UTF-8.") from None
    return secret


def _without_problems(reading: Reading) -> list[Token]:
    if reading.problems:
        raise InvalidInput(reading.problems[0])
    return reading.tokens


def _parse(entries: list[str], where: str, problems: list[str]) -> dict[str, Token]:
    """Each sound entry by its place. The others add to `problems`."""
    found = {}
    for number, line in enumerate(entries, start=1):
        if entry := line.partition("#")[0].strip():
            place = f"{where} {number}"
            try:
                found[place] = _token(entry, place)
            except InvalidInput as error:
                problems.append(str(error))
    return found


def _token(entry: str, place: str) -> Token:
    parts = [part.strip() for part in entry.split(":", 2)]
    if len(parts) != 3 or not _is_name(parts[0]):
        raise InvalidInput(f"{place} must look like NAME:ROLE:SECRET, or NAME:ROLE@APP+APP:SECRET.")
    name, rights, secret = parts
    role, limited, apps = (part.strip() for part in rights.partition("@"))
    if role.lower() not in tuple(Role):
        raise InvalidInput(f"{place}: the role must be one of {', '.join(Role)}.")
    if hashed := _DIGEST.fullmatch(secret):
        digest = hashed[1].lower()
    elif _SECRET.fullmatch(secret):
        digest = digest_of(secret)
    else:
        raise InvalidInput(
            f"{place}: the secret must be 16 to 500 letters, digits or ._~+/=- characters, "
            "or sha256: and 64 hex digits. `rollback-ledger token` makes one."
            + (" In an app's name, write a colon as %3A." if limited else "")
        )
    return Token(name, Role(role.lower()), digest, _apps(apps, place) if limited else None)


def _apps(text: str, place: str) -> frozenset[str]:
    try:
        apps = frozenset(unquote(app.strip(), errors="strict") for app in text.split("+"))
    except UnicodeError:
        apps = None
    if apps is None or _STRAY_PERCENT.search(text) or not all(map(_is_name, apps)):
        raise InvalidInput(
            f"{place}: after @ come the apps, joined by +, each of 1 to 200 printable characters. "
            "Percent-encode any of % + : , # in a name, or let `rollback-ledger token --app` do it."
        )
    return apps


def _is_name(text: str) -> bool:
    try:
        return check_name(text, "name").isprintable()
    except InvalidInput:
        return False


def _read(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"Cannot read the tokens file {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise InvalidInput(f"Cannot read the tokens file {path}: {error}.") from None
