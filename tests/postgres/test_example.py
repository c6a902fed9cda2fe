import os
import subprocess
import sys

from tests.support.pages import code
from tests.support.tools import ROOT


def test_the_example_changes_rows_and_gets_them_back(db):
    command = [sys.executable, ROOT / "examples" / "undo_sql.py", db.dsn]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Changed:\n  customers: (1,pro,15)\n  orders: (10,1) (13,1)\n" in printed
    assert "After:\n  customers: (1,pro,5) (2,free,0)\n  orders: (10,1) (11,2) (12,2)\n" in printed
    assert "was rolled back (2 reversed)" in printed
    assert db.dump() == {}


def test_the_code_on_the_page(shop):
    before = shop.dump()
    program = "\n".join(code("docs/postgres.md"))
    environment = os.environ | {"DATABASE_URL": shop.dsn}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert "was rolled back (2 reversed)" in done.stdout
    assert "Drill of postgres.execute" in done.stdout
    assert shop.dump() == before
