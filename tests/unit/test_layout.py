"""The boundary that import-linter cannot see."""

import ast
import re

from tests.support.tools import ROOT

SQL = re.compile(r"\s*(SELECT|INSERT|REPLACE|UPDATE|DELETE FROM|CREATE (TABLE|INDEX)|DROP TABLE|PRAGMA|BEGIN) ")


def has_sql(file):
    texts = (node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant))
    return any(isinstance(text, str) and SQL.match(text) for text in texts)


def test_all_sql_is_in_storage():
    packages = ("rollback_ledger", "processors", "producers", "schemas")
    folders = {file.parent for package in packages for file in (ROOT / package).rglob("*.py") if has_sql(file)}
    folders.discard(ROOT / "rollback_ledger" / "connectors" / "postgres")  # That is for the user's own database.
    assert folders == {ROOT / "processors" / "rollback_processors" / "storage"}
