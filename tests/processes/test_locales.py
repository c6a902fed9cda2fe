"""The commands under a locale that lacks users' characters, in a folder whose name is not UTF-8, and in any zone."""

import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.tools import COMMAND, cli
from tests.support.waiting import PATIENCE

RUN, NOTE = "ré日", "Appelé → 日本"
APP = f"""
from rollback_ledger import Catalog, Ledger

actions = Catalog("équipe日")
write = actions.file_state(undo=lambda step: None, name="écrire")(lambda: None)
ship = actions.true_side_effect(next_steps=["Appelez → {{args[to]}} 😀"], name="ship")(lambda to: None)

if __name__ == "__main__":
    with Ledger(actions) as ledger:
        with ledger.run("{RUN}"):
            write()
            ship("日本")
        ledger.rollback("{RUN}")
        assert [step.status for step in ledger.wait("{RUN}", 60).steps] == ["reversed", "needs_human"]
"""
ASCII = {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
PLACES = {
    "C": ("café", {"LC_ALL": "C", **ASCII}, "ascii"),
    "POSIX, in a Latin-1 folder": ("caf\udce9", {"LC_ALL": "POSIX", **ASCII}, "ascii"),
    "cp1252, in a Latin-1 folder": ("caf\udce9", {"LC_ALL": "C.UTF-8", "PYTHONIOENCODING": "cp1252"}, "cp1252"),
}


def record_a_run(monkeypatch, folder=".", **environment):
    Path(folder).mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    Path("app.py").write_text(APP, encoding="utf-8")
    subprocess.run([sys.executable, "app.py"], check=True)


@pytest.mark.parametrize(("folder", "environment", "encoding"), PLACES.values(), ids=PLACES)
def test_commands_take_and_keep_any_text(folder, environment, encoding, monkeypatch):
    def output(*arguments, **options):
        return cli(*arguments, **{"encoding": encoding, **options}).stdout

    record_a_run(monkeypatch, folder, **environment)
    assert "Usage" in output("--help")
    assert "Appelez \\u2192" in output("catalog", "show", "app.py:actions")
    output("catalog", "lock", "app.py:actions")
    assert json.loads(Path("équipe日.lock.json").read_text("utf-8"))["app"] == "équipe日"
    assert "needs a person" in output("show", RUN)
    heading, row = output("runs").splitlines()
    assert heading.index("status") == row.index("needs_human")
    case = json.loads(output("cases", "waive", f"{RUN}:2", "--reason", NOTE, "--by", "José", "--json"))
    assert (case["note"], case["closed_by"], case["args"]) == (NOTE, "José", {"to": "日本"})
    (closed,) = csv.DictReader(io.StringIO(output("cases", "list", "--status", "all", "--csv", encoding="utf-8-sig")))
    assert closed["note"] == NOTE
    file = str(Path.cwd() / "日.jsonl")
    assert json.loads(output("export", file, "--json"))["file"] == file
    assert NOTE in Path(file).read_text("utf-8")
    assert Path(json.loads(output("prune", "--json"))["site"]).is_dir()
    assert "There is no run" in cli("show", "other", expect=1, encoding=encoding).stderr


def test_bytes_that_are_no_text_get_a_clear_error(monkeypatch):
    record_a_run(monkeypatch)
    assert "valid text" in cli("runs", "--app", "caf\udce9", expect=2).stderr


def test_either_log_and_the_server_work_in_a_folder_whose_name_is_not_utf_8(direct_url, monkeypatch, spawn, tmp_path):
    folder = tmp_path / "caf\udce9"
    settings = {
        "URL": direct_url.replace(str(tmp_path), str(folder)),
        "SITE": f"{folder}/site",
        "KAFKA_STATE_DIR": str(folder),
    }
    settings = {f"ROLLBACK_LEDGER_{name}": value for name, value in settings.items()}
    record_a_run(monkeypatch, folder, LC_ALL="C", **ASCII, **settings)
    server = spawn(*COMMAND, "serve", "--port", 0, stdout=subprocess.PIPE, text=True)
    address = server.stdout.readline().split()[-1]
    with httpx.Client(base_url=address, timeout=PATIENCE, follow_redirects=True, trust_env=False) as http:
        assert "日本" in http.get("/run", params={"id": RUN}).text
        assert [http.get(page).status_code for page in ("/", "/overview", "/live", "/readyz", "/metrics")] == [200] * 5
        assert http.post("/api/v1/runs/other/rollback").status_code == 404


def test_every_time_that_a_person_sees_has_its_zone(monkeypatch):
    record_a_run(monkeypatch, TZ="XYZ-5:30")
    for command in (["runs"], ["show", RUN], ["cases", "list"], ["cases", "show", f"{RUN}:2"]):
        assert set(re.findall(r"\d\d:\d\d:\d\d(?:\.\d+)? ?(\w*)", cli(*command).stdout)) == {"XYZ"}
