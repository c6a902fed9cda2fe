"""Random scripts are judged, and then run by bash, in a scratch folder deep enough that none can climb out of it."""

import os
import random
import re
import shutil
import subprocess
from collections import Counter

import pytest

from rollback_ledger.connectors.workspace.commands import judge
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy
from tests.workspace.projects import dump

SETUP = """
    mkdir -p outside/d work/d/e; echo 1 | tee outside/f outside/d/f work/f work/d/f 'work/a b' > /dev/null
    cd work; ln -s ../outside out; ln -s ../outside/f f.lnk; ln -s d/e in; ln -s .. d/up
"""
USUAL = ["f", "d", "d/f", "d/e", "n", "n/f", "m", "'a b'", "in", "d/up", "d/*", "{f,n}", "e", "$v"]
TRICKY = ["..", "../f", "../d", "out", "out/", "out/f", "f.lnk", "*", "*/f", "in/..", "up/f", "n/../f", "../outside"]
COMMANDS = [
    *("rm -rf @", "mv @ @", "mv -T @ @", "cp @ @", "cp -a @ @", "ln -s @ @", "ln -sfn @ @", "ln @ @", "mkdir -p @"),
    *("echo x >> @", "echo x > n @", "chmod 755 @", "sed -i s/1/2/ @", "cat @", "cd @", "cd @", "v=@", "v=@ true"),
    *("find @ -name f -delete", "find @ -name f -exec tee {} +", "ls -d @ | xargs touch", "false", "true"),
]
FORMS = ["% && %", "% || %", "%; %", "%\n%", "% | %", "(%)", "{ %; }", "if %; then %; else %; fi", "echo $( %)"]


def script(chance, depth=3):
    if depth and chance.random() < 0.7:
        form = chance.choice([*FORMS, *FORMS[:4], "for v in @ @; do %; done"])
    else:
        form = chance.choice(COMMANDS)

    def filled(mark):
        if mark == "@":
            return chance.choice(USUAL if chance.random() < 0.8 else TRICKY)
        return f" {script(chance, depth - 1)}" if mark == "%" else mark

    return "".join(map(filled, form))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "1"))))
def test_bash_does_no_more_than_the_judgement_says(tmp_path, seed):
    chance, tally = random.Random(seed), Counter()
    scene = tmp_path.resolve().joinpath(*"x" * 30)
    root, env = scene / "work", {"PATH": os.defpath, "HOME": str(scene), "v": "f"}
    for _ in range(300):
        if not scene.exists():
            scene.mkdir(parents=True)
            subprocess.run(["bash", "-ec", SETUP], cwd=scene, check=True)
        command = script(chance)
        judgement = judge(command, root=root, cwd=root, policy=WorkspacePolicy(), env=env)
        tally[bool(judgement.beyond)] += 1
        if judgement.beyond:
            continue
        before = dump(scene)
        subprocess.run(["bash", "-c", command], cwd=root, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        after = dump(scene)
        changed = [scene / name for name in {*before, *after} if before.get(name, ())[:4] != after.get(name, ())[:4]]
        assert all(path.is_relative_to(root) for path in changed), command
        assert not (judgement.is_read_only and changed), command
        named = (*judgement.written, *judgement.may_remove)
        is_named = (any(path.is_relative_to(one) or one.is_relative_to(path) for one in named) for path in changed)
        # A change to one name of a file shows under its others too.
        assert all(is_named) or not judgement.names_all_it_writes or re.search("ln [^-]", command), command
        shutil.rmtree(scene)
    assert min(tally[True], tally[False]) > 60
