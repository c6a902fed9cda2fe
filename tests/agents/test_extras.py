"""An integration that is imported without its framework says what to install."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("integration", "missing", "extra"),
    [
        ("langchain", "langchain_core", "langchain"),
        ("langchain", "langgraph", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
    ],
)
def test_the_error_names_the_missing_module_and_the_extra(integration, missing, extra):
    code = f"import sys; sys.modules[{missing!r}] = None; import rollback_ledger.integrations.{integration}"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert error.startswith("ModuleNotFoundError: ")
    assert missing in error.partition("Install")[0]
    assert error.endswith(f'pip install ".[{extra}]"')
