import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import ROOT


@pytest.mark.parametrize("name", ["langchain", "pydantic_ai", "openai_agents", "mcp"])
def test_the_example_undoes_two_steps_and_opens_one_case(name):
    done = subprocess.run([sys.executable, ROOT / f"examples/agents/with_{name}.py"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "needs a person (2 reversed, 1 needs_human)" in done.stdout
    assert "intercept TRK-1001" in done.stdout
    assert Path("audit.log").read_text() == ""
    assert list(Path("policies/LT-1001").iterdir()) == []
