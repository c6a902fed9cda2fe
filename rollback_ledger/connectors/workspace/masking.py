"""Masks what looks like a secret in a command or a prompt. Nobody declares a coding agent's secrets."""

import re
from collections.abc import Mapping

from rollback_producers.secrets import MASK, scrub
from rollback_schemas.limits import MAX_TEXT_LENGTH, clip

_SHORTEST_SECRET = 8
_NAME = r"(?:pass(?:word|wd|phrase)?|secret|token|(?:api|access|private|secret)[_-]?key|_key|credentials?|cookie)"
_VALUE = r"""(?:'[^']*'?|"[^"]*"?|[^\s'"&;|]+)"""
_SECRET_VARIABLE = re.compile(rf"{_NAME}$", re.IGNORECASE)
_AFTER_A_LEAD = [
    re.compile(rf"({lead}){value}", re.IGNORECASE)
    for lead, value in (
        (r"\b(?:authorization:\s*\w+|bearer)\s+", r"""[^\s'"]+"""),
        (rf"""{_NAME}["']?\s?[=:]\s?""", _VALUE),
        (rf"\s--[\w-]{{0,30}}{_NAME}\s+", _VALUE),
        (r"\b(?:password|passphrase|token|secret|api key) is\s+", _VALUE),
        (r"://[^\s/:@]{0,200}:", r"[^\s/]{1,500}(?=@)"),
        (r"""\s(?:-u|--user)[ =]?["']?[\w.@-]{1,200}:""", r"""[^\s'"]+"""),
        (r"\b(?:mysql\w*|sshpass|docker login)\b[^\n;|&]{0,200}?\s-p ?", _VALUE),
    )
]
_KNOWN_SHAPES = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|xox[a-z]-|AKIA|AIza|npm_|pypi-|hf_|eyJ)[\w.-]{16,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*-----|$)"
)


def masked(text: str, env: Mapping[str, str], length: int = MAX_TEXT_LENGTH) -> str:
    """At most `length` characters, fit to store. The values of `env`'s secret variables are masked too."""
    known = [value for name, value in env.items() if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name)]
    # It is cut to length last, so that no secret is cut out of its shape.
    text = _KNOWN_SHAPES.sub(MASK, scrub(text, known)[: length + MAX_TEXT_LENGTH])
    for pattern in _AFTER_A_LEAD:
        text = pattern.sub(rf"\1{MASK}", text)
    return clip(text, length)
