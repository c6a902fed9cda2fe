"""The README and the quickstart do what they say, and the docs' links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rollback_ledger
from tests.support.tools import ROOT, cli

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_code_prints_what_the_readme_shows():
    printed = subprocess.check_output([sys.executable, "-c", blocks("README.md", "python")[0]], text=True)
    assert re.sub(r"^Run \S+", "Run …", printed) == blocks("README.md", "text")[0]
    assert not Path("audit.log").exists()
    assert "ship_laptop" in cli("cases", "list").stdout


def test_the_page_on_rewinding_prints_what_it_shows():
    printed = subprocess.check_output([sys.executable, "-c", blocks("docs/rewinding.md", "python")[0]], text=True)
    assert printed == blocks("docs/rewinding.md", "text")[0]


def test_the_quickstart_ends_with_a_resolved_run():
    Path("agent.py").write_text(blocks("docs/quickstart.md", "python")[0])
    script = "".join(blocks("docs/quickstart.md", "sh")) + "kill %1; wait"
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert re.findall(r"^mailing-1 +newsletter +(\w+)", done.stdout, re.MULTILINE) == ["running", "resolved"], done
    assert "1. files.write: reversed." in done.stdout
    assert not Path("draft.txt").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_file_and_heading(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_exported_name_loads():
    assert [name for name in rollback_ledger.__all__ if not hasattr(rollback_ledger, name)] == []


def test_ci_installs_every_program_that_a_test_requires():
    sources = "".join(file.read_text() for file in (ROOT / "tests").rglob("*.py"))
    required = set(re.findall(r'\brequire\("([\w-]+)"', sources))
    assert "java" in required
    assert required <= set(re.findall(r"\bneed ([\w-]+) ", (ROOT / ".ci" / "run").read_text()))
