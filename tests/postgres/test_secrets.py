"""Neither the password nor any row reaches the ledger, an error or a log."""

import logging
import traceback

import psycopg
import pytest
from pydantic import SecretStr

from rollback_ledger import Catalog, InvalidInput, Ledger
from rollback_ledger.connectors.postgres import PostgresActions, StatementRefused
from tests.postgres.shop import CREDIT
from tests.support.helpdesk import outcome
from tests.support.postgres import PASSWORD


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).decode("latin-1")


@pytest.mark.parametrize("form", ["url", "query", "pairs", "secret"])
def test_the_password_and_the_rows_stay_out_of_the_ledger(shop, tmp_path, caplog, form):
    caplog.set_level(logging.DEBUG)
    port, catalog = shop.server.port, Catalog("private")
    dsn = {
        "url": shop.dsn,
        "query": f"postgres://127.0.0.1:{port}/{shop.name}?user=owner&password={PASSWORD}",
        "pairs": f"host=127.0.0.1 port={port} dbname={shop.name} user=owner password='{PASSWORD}'\n",
        "secret": SecretStr(shop.dsn),
    }[form]
    sql = PostgresActions(catalog, dsn)
    with Ledger(catalog, f"sqlite:///{tmp_path}/private.db") as ledger:
        with pytest.raises(psycopg.errors.NotNullViolation) as raised, ledger.run() as run:
            assert "hash-of-one" in str(sql.execute(f"{CREDIT} returning *").rows)
            sql.execute("update orders set note = %s || %s", [SecretStr("hunter2-hunter2"), PASSWORD])
            assert shop("select distinct note from orders") == [(f"hunter2-hunter2{PASSWORD}",)]
            with pytest.raises(StatementRefused):
                sql.execute(f"alter role owner password '{PASSWORD}'")
            sql.execute("update customers set email = null where id = 1")
        assert outcome(ledger, run) == ["reversed", "reversed", "not_applied"]
    assert "hash-of-one" in raised.value.diag.message_detail
    everything = on_disk(tmp_path) + caplog.text + repr(sql) + str(raised.value)
    assert CREDIT in everything
    assert not [text for text in (PASSWORD, "hunter2", "hash-of", "one@example.com") if text in everything]


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://owner:s3c@r3t@127.0.0.1/shop",
        "postgresql://owner:s3c/r3t@127.0.0.1/shop",
        "postgresql://owner:5/r3t@127.0.0.1/shop",
        "postgresql://owner:s3c%zzr3t@127.0.0.1/shop",
        "postgresql+psycopg://owner:s3cr3t@127.0.0.1/shop",
        "host=127.0.0.1 password=s3c r3t",
    ],
)
def test_a_dsn_that_cannot_be_read_is_not_quoted(dsn):
    with pytest.raises(InvalidInput, match="The DSN cannot be read") as raised:
        PostgresActions(Catalog("shop"), dsn)
    assert "r3t" not in "".join(traceback.format_exception(raised.value))


def test_a_failed_login_names_the_cause_and_not_the_password(shop):
    sql = PostgresActions(Catalog("shop"), shop.dsn.replace(PASSWORD, "wr0ng-one"))
    with pytest.raises(psycopg.OperationalError, match="password authentication failed") as raised:
        sql.install()
    assert "wr0ng-one" not in "".join(traceback.format_exception(raised.value))
    assert raised.value.pgconn is None
