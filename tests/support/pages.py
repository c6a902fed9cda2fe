"""The manual's pages and their code blocks. CONTRIBUTING.md says what the word after a block's language means."""

import re
from pathlib import Path
from typing import NamedTuple

from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*) ?(.*)\n((?s:.*?))^```$", re.MULTILINE)


class Block(NamedTuple):
    language: str
    mark: str
    text: str


def blocks(page: Path | str) -> list[Block]:
    return [Block(*found) for found in FENCE.findall((ROOT / page).read_text())]


def code(page: Path | str, language: str = "python") -> list[str]:
    """Whatever its mark."""
    return [block.text for block in blocks(page) if block.language == language]


def prose(page: Path | str) -> str:
    return FENCE.sub("", (ROOT / page).read_text())
