"""Reads the multi-turn base set from an installed `bfcl-eval`.

The tasks, their calls and their back ends are the work of the Berkeley Function Calling Leaderboard (Sky Computing
Lab, UC Berkeley; Apache 2.0): https://github.com/ShishirPatil/gorilla/tree/main/berkeley-function-call-leaderboard
"""

import json
import sys
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from tests.replay.tasks import BackEnds, Task

_SET = "BFCL_v4_multi_turn_base.json"


def load_tasks(folder: Path) -> list[Task]:
    sys.path.append(str(folder))
    data = folder / "bfcl_eval/data"
    answers = {row["id"]: row["ground_truth"] for row in _rows(data / "possible_answer" / _SET)}
    return [
        Task(row["id"], partial(_new_back_ends, row), [call for turn in answers[row["id"]] for call in turn])
        for row in _rows(data / _SET)
    ]


def _rows(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def _new_back_ends(row: dict[str, Any]) -> BackEnds:
    config = import_module("bfcl_eval.constants.executable_backend_config")
    back_ends = {}
    for name in row["involved_classes"]:
        back_ends[name] = getattr(import_module(config.CLASS_FILE_PATH_MAPPING[name]), name)()
        if name not in config.STATELESS_CLASSES:
            back_ends[name]._load_scenario(deepcopy(row["initial_config"].get(name, {})))
    return back_ends
