"""The SQL tool, in each real framework with a scripted model."""

import json

import pytest

from rollback_ledger import Ledger
from rollback_ledger.connectors.postgres import PostgresActions
from rollback_ledger.tools import Invocation, ToolCatalog
from tests.agents.frameworks import FRAMEWORKS
from tests.agents.office import ModelDown
from tests.postgres.shop import CREDIT
from tests.support.helpdesk import outcome


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_an_agent_reads_writes_and_is_rolled_back(shop, tmp_path, framework):
    tools, before, run_ids = ToolCatalog("agent", strict=True), shop.dump(), []
    agent = framework([PostgresActions(tools, shop.dsn).tool()])
    agent.options = {"on_run": run_ids.append}
    statements = ["select id from customers where id = 1", "drop table lines", "select nope", CREDIT]
    script = [[("run_sql", {"statement": statement})] for statement in statements]
    async with Ledger(tools, f"sqlite:///{tmp_path}/agent.db") as ledger:
        with pytest.raises(ModelDown):
            await agent.run(ledger, [*script, ModelDown()])
        assert outcome(ledger, run_ids[0]) == ["unchanged", "not_applied", "reversed"]
        assert shop.dump() == before
        read, refused, failed, written = await agent.run(ledger, script)
    assert json.loads(read) == {"rowcount": 1, "columns": ["id"], "rows": [[1]]}
    assert refused.startswith("Error: The statement was not run: 'DROP'")
    assert 'column "nope" does not exist' in failed
    assert json.loads(written) == {"rowcount": 2}


def test_in_a_loop_of_your_own(shop, tmp_path):
    tools = ToolCatalog("agent")
    run_sql = PostgresActions(tools, shop.dsn).tool("shop_sql")
    tools.tag(run_sql.__name__, "read_only")
    with Ledger(tools, f"sqlite:///{tmp_path}/agent.db") as ledger:
        with Invocation(ledger) as invocation:
            invocation.call("shop_sql", {"statement": CREDIT}, lambda: run_sql(CREDIT))
        assert shop.roll_back(invocation.run.id, ledger) == ["reversed"]


def test_answers_are_bounded(shop):
    run_sql = shop.sql.tool(max_rows=2)
    with shop.ledger.run():
        many = json.loads(run_sql("select n from generate_series(1, 5000) n"))
        returned = json.loads(run_sql("update customers set credit = 1.50 returning credit"))
        wide = shop.sql.tool()(
            "select repeat('x', 100000), '\\x00'::bytea, '{\"a\": 1}'::json from generate_series(1, 99)"
        )
        empty = json.loads(run_sql("select id from customers where false"))
    assert many == {"rowcount": 5000, "columns": ["n"], "rows": [[1], [2]], "note": "Only the first 2 rows are shown."}
    assert (returned["rowcount"], returned["rows"]) == (3, [["1.50"], ["1.50"]])
    assert len(wide) < 21_000
    assert json.loads(wide)["rows"][0][1:] == ["\\x00", '{"a": 1}']
    assert empty == {"rowcount": 0}


def test_a_value_that_python_cannot_hold_is_an_error_that_changes_nothing(shop):
    before = shop.dump()
    with shop.ledger.run():
        assert shop.sql.tool()(f"{CREDIT} returning 'infinity'::date").startswith("Error")
        assert shop.sql.tool()("select 'infinity'::date from generate_series(1, 9)").startswith("Error")
    assert shop.dump() == before
