"""Token providers. Their JWTs are unsigned, which the test broker accepts."""

import base64
import json
import time
from pathlib import Path

SECONDS = 4
OUT_OF_ORDER = Path("issuer-is-down")
ISSUED = Path("issued-tokens")


def like_msks_signer():
    if OUT_OF_ORDER.exists():
        raise ConnectionError("the issuer is down")
    expiry = time.time() + SECONDS
    return _issue(sub="agent", exp=expiry), round(expiry * 1000)


def bare():
    return _issue(sub="agent", exp=time.time() + 3_600)


def without_a_subject():
    return _issue(exp=time.time() + 3_600)


def _issue(**claims):
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims))
    token = ".".join(part.rstrip("=") for part in parts) + "."
    with ISSUED.open("a") as issued:
        print(token, file=issued)
    return token
