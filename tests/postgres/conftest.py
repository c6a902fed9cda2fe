import pytest

from rollback_ledger import Ledger
from tests.postgres.shop import SHOP, Database
from tests.support.postgres import running_server


@pytest.fixture(scope="session")
def postgres():
    with running_server() as server:
        yield server


@pytest.fixture(scope="session")
def shared_database(postgres):
    return postgres.new_database()


@pytest.fixture
def db(postgres, shared_database, sqlite_url):
    """An empty database, without capture. Emptying one is much quicker than making one."""
    database = Database(postgres, shared_database)
    with database.outside:
        with Ledger(database.catalog, sqlite_url) as database.ledger:
            yield database
        database.sql.close()
        schemas = database("select oid::regnamespace from pg_namespace where nspname !~ '^(pg_|information_schema)'")
    drops = "".join(f"drop schema {schema} cascade;" for (schema,) in schemas)
    database.as_admin(f"{drops} create schema public authorization owner; grant usage on schema public to public")


@pytest.fixture
def shop(db):
    db.create(SHOP)
    return db
