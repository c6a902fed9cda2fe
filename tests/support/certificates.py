"""A private CA and a server's certificate, made by openssl."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.tools import require

PROPER_CA = ("basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign", "subjectKeyIdentifier=hash")
PROPER_SERVER = ("subjectAltName=IP:127.0.0.1", "authorityKeyIdentifier=keyid")


class Issued(NamedTuple):
    ca: Path
    server: Path
    """Its key, then its certificate."""


def issue(folder, ca=PROPER_CA, server=PROPER_SERVER, days=2):
    """`ca` and `server` are each certificate's extensions."""
    folder.mkdir(parents=True, exist_ok=True)
    openssl = require("openssl", "apt install openssl")

    def run(arguments):
        subprocess.run([openssl, *arguments.split()], cwd=folder, check=True, capture_output=True)

    for name, extensions, signing in (
        ("ca", ca, "-signkey ca.key -days 2"),
        ("server", server, f"-CA ca.pem -CAkey ca.key -set_serial 2 -days {days}"),
    ):
        (folder / f"{name}.ext").write_text("\n".join(extensions))
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        run(f"req -new {key} -subj /CN={name} -out {name}.csr")
        run(f"x509 -req -in {name}.csr {signing} -extfile {name}.ext -out {name}.pem")
    (folder / "both.pem").write_text((folder / "server.key").read_text() + (folder / "server.pem").read_text())
    return Issued(folder / "ca.pem", folder / "both.pem")


def without_key_usage(folder, target):
    """The CA that `issue` made in `folder`, issued again as Python 3.13 refuses it."""
    target.with_suffix(".ext").write_text(f"{PROPER_CA[0]}\n{PROPER_CA[2]}")
    signing = ["-in", "ca.csr", "-signkey", "ca.key", "-extfile", target.with_suffix(".ext"), "-out", target]
    subprocess.run(["openssl", "x509", "-req", *signing], cwd=folder, check=True, capture_output=True)
    return target
