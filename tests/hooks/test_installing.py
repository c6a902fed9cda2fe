import json
import subprocess

import pytest

from rollback_ledger import InvalidInput
from tests.hooks.playing import SETTINGS, command

THEIRS = {
    "permissions": {"allow": ["Bash(ls:*)"]},
    "name": "Zoë",
    "hooks": {"SessionStart": [{"matcher": "startup", "hooks": [{"type": "command", "command": "./greet"}]}]},
}


def settings_with(root, content, agent="claude-code"):
    path = root / SETTINGS[agent]
    path.parent.mkdir()
    path.write_bytes(content)
    return path


def state_of(agent):
    return json.loads(command("hooks", "status", "--json"))["agents"][agent]


@pytest.mark.parametrize("agent", SETTINGS)
def test_installing_keeps_what_is_there_and_can_be_repeated(own_root, agent):
    path = settings_with(own_root, original := json.dumps(THEIRS).encode(), agent)
    command("hooks", "install", agent)
    installed = path.read_bytes()
    assert "already" in command("hooks", "install", agent)
    assert path.read_bytes() == installed
    settings = json.loads(installed)
    assert settings | {"hooks": None} == THEIRS | {"hooks": None}
    assert settings["hooks"]["SessionStart"][:-1] == THEIRS["hooks"]["SessionStart"]
    assert state_of(agent) == "installed"
    command("hooks", "uninstall", agent)
    assert (path.read_bytes(), state_of(agent)) == (original, "not installed")


def test_uninstalling_keeps_what_was_added_since_even_beside_our_hook(own_root):
    command("hooks", "install", "codex")
    settings = json.loads((path := own_root / SETTINGS["codex"]).read_text())
    settings["hooks"]["Stop"][0]["hooks"].append(theirs := {"type": "command", "command": "./chime"})
    path.write_text(json.dumps(settings))
    command("hooks", "uninstall")
    assert json.loads(path.read_text()) == {"hooks": {"Stop": [{"hooks": [theirs]}]}}


def test_uninstalling_removes_a_file_that_installing_made(own_root):
    command("hooks", "install", "gemini")
    command("hooks", "uninstall", "gemini")
    assert not (own_root / ".gemini").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_read(own_root, encoding):
    path = settings_with(
        own_root, json.dumps(THEIRS, indent=4, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    )
    command("hooks", "install", "claude-code")
    assert json.loads(path.read_bytes().decode())["name"] == "Zoë"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n  // mine\n  "a": 1}', "line 2 has a comment"),
        (b'{"a": 1,}', "not valid JSON"),
        (b'{"a": 1, "a": 2}', "'a' twice"),
        (b"[]", "JSON object"),
        (b'{"hooks": []}', "JSON object"),
        (b'{"hooks": {"Stop": {}}}', "`hooks.Stop` is not a list"),
        ('{"a": "Zoë"}'.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_kept_whole_is_refused(own_root, content, cause):
    path = settings_with(own_root, content)
    with pytest.raises(InvalidInput, match=cause):
        command("hooks", "install", "claude-code")
    assert "no such hooks" in command("hooks", "uninstall")
    assert path.read_bytes() == content


def test_a_linked_file_stays_linked_and_keeps_its_mode(own_root, tmp_path):
    (target := tmp_path / "dotfile.json").write_text("{}")
    target.chmod(0o664)
    (own_root / ".claude").mkdir()
    (link := own_root / SETTINGS["claude-code"]).symlink_to(target)
    command("hooks", "install", "claude-code")
    assert link.is_symlink()
    assert ("hooks" in json.loads(target.read_text()), target.stat().st_mode & 0o777) == (True, 0o664)


def test_a_folder_that_holds_the_record_cannot_be_a_project(own_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="would lie inside it"):
        command("hooks", "install", "codex")
    assert not (tmp_path / ".codex").exists()


def test_hooks_whose_program_has_gone_block_nothing_and_are_mended_by_installing(own_root):
    command("hooks", "install", "claude-code")
    path = own_root / SETTINGS["claude-code"]
    path.write_text(path.read_text().replace("/rollback_ledger/hooks/", "/gone/rollback_ledger/hooks/"))
    (hook,) = json.loads(path.read_text())["hooks"]["PreToolUse"]
    done = subprocess.run(hook["hooks"][0]["command"], shell=True, input="{}", capture_output=True, text=True)
    assert (done.returncode, "install again" in done.stderr) == (1, True)
    assert state_of("claude-code").startswith("broken")
    command("hooks", "install", "claude-code")
    assert "/gone/" not in path.read_text()
    assert len(json.loads(path.read_text())["hooks"]["PreToolUse"]) == 1


def test_settings_that_turn_hooks_off_are_pointed_out(own_root):
    settings_with(own_root, b'{"disableAllHooks": true}')
    assert "turns all hooks off" in command("hooks", "install", "claude-code")
