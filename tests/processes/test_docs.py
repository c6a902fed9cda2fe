"""The manual's examples do what it says, its commands exist, and its links lead somewhere."""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
from typer.main import get_command

import rollback_ledger
from rollback_ledger.cli.app import app
from tests.support.pages import PAGES, blocks, code, prose
from tests.support.ports import free_port
from tests.support.tools import ROOT, cli
from tests.support.waiting import until

GUIDES_ADDRESS = "127.0.0.1:8700"
END_OF_BLOCK = "\f\n"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def runs(block):
    return (block.language, block.mark) == ("python", "")


def python(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start_the_guides_service(spawn):
    port = free_port()
    service = spawn(sys.executable, ROOT / "examples" / "crm_service.py", "--port", port)

    def answers():
        assert service.poll() is None
        try:
            return httpx.get(f"http://127.0.0.1:{port}/newsletter").is_success
        except httpx.ConnectError:
            return False

    until(answers)
    return f"127.0.0.1:{port}"


@each([page for page in PAGES if any(map(runs, blocks(page)))])
def test_a_pages_examples_run_as_one_program_and_print_what_it_shows(page, spawn, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    examples, shown = [], {}
    for block in blocks(page):
        if runs(block):
            examples.append(block.text)
        elif block.mark == "output":
            shown[len(examples) - 1] = block.text
    program = f"print(end={END_OF_BLOCK!r})\n".join(examples)
    if GUIDES_ADDRESS in program:
        program = program.replace(GUIDES_ADDRESS, start_the_guides_service(spawn))

    printed = python(program).split(END_OF_BLOCK)

    for number, text in shown.items():
        assert re.fullmatch(re.escape(text).replace("…", r"\S+"), printed[number]), printed[number]


@each(PAGES)
def test_every_block_parses_and_its_imports_from_the_project_resolve(page):
    for block in blocks(page):
        assert re.fullmatch(r"|fragment|output|file=\S+", block.mark)
    for text in code(page, "toml"):
        tomllib.loads(text)
    for text in code(page, "json"):
        json.loads(text)
    for text in code(page):
        compile(text, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom) and re.match(r"\w+ rollback_", ast.unparse(node)):
                exec(ast.unparse(node), {})


def command_lines(page):
    """What follows `rollback-ledger` in the page's shell blocks, and in code within its prose."""
    shell = "".join(code(page, "sh") + code(page, "console")).replace("\\\n", " ")
    lines = re.findall(r"(?m)(?:^|\$ |exec \S+ |or: )rollback-ledger (.*)", shell)
    return lines + re.findall(r"`rollback-ledger ([^`]*)`", prose(page))


def mistakes_in(line):
    words = shlex.split(line.partition(" -- ")[0], comments=True)
    command = get_command(app)
    while words and hasattr(command, "commands"):
        name = words.pop(0)
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    return [word for word in words if word.startswith("--") and word.partition("=")[0] not in flags]


@each(PAGES)
def test_every_command_and_flag_exists(page):
    assert {line: wrong for line in command_lines(page) if (wrong := mistakes_in(line))} == {}


def test_a_wrong_command_or_flag_would_be_noticed():
    assert "cases list" in command_lines("docs/quickstart.md")
    assert (mistakes_in("cases lst"), mistakes_in("cases list --overdue --late")) == (["lst"], ["--late"])


def test_the_walk_through_a_run_lists_the_events_of_a_real_one():
    """When the engine's events change, edit the numbered list in docs/concepts.md. Nothing here names them."""
    listed = re.findall(r"(?m)^1\. `([\w.-]+)`:", prose("docs/concepts.md"))
    # With a long lease, a slow machine adds no renewals.
    python(code("docs/concepts.md")[0].replace("Ledger(actions)", "Ledger(actions, lease=3600)"))
    (closing,) = [line for line in command_lines("docs/concepts.md") if line.startswith("cases resolve")]
    cli(*shlex.split(closing))

    types = [json.loads(line)["type"].removeprefix("rollback.") for line in cli("export", "-").stdout.splitlines()]

    with_one_round_of_polling = re.sub(r"( \S+ confirmation)\1+", r"\1", " ".join(types))
    assert listed == with_one_round_of_polling.split()


def test_the_quickstart_ends_with_a_resolved_run():
    for block in blocks("docs/quickstart.md"):
        if block.mark.startswith("file="):
            Path(block.mark.removeprefix("file=")).write_text(block.text)
    script = "".join(code("docs/quickstart.md", "sh")) + "kill %1; wait"
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert re.findall(r"^mailing-1 +newsletter +(\w+)", done.stdout, re.MULTILINE) == ["running", "resolved"], done
    assert "1. files.write: reversed." in done.stdout
    assert not Path("draft.txt").exists()


@each(PAGES)
def test_every_link_has_its_file_and_one_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchors.count(anchor) == 1, f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    table = prose("README.md").partition("## Docs")[2]
    assert {ROOT / path for path in re.findall(r"\]\((\S+\.md)\)", table)} == set(PAGES[1:])


def test_every_page_that_the_source_names_exists():
    folders = ("rollback_ledger", "processors", "producers", "schemas", "examples")
    files = [ROOT / "docker-compose.yml", *(file for folder in folders for file in (ROOT / folder).rglob("*.py"))]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w-]+\.md", file.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_exported_name_loads():
    assert [name for name in rollback_ledger.__all__ if not hasattr(rollback_ledger, name)] == []


def test_ci_installs_every_program_that_a_test_requires():
    sources = "".join(file.read_text() for file in (ROOT / "tests").rglob("*.py"))
    required = set(re.findall(r'\brequire\("([\w-]+)"', sources))
    assert "java" in required
    assert required <= set(re.findall(r"\bneed ([\w-]+) ", (ROOT / ".ci" / "run").read_text()))
