"""The commands that a worker finds waiting in a copy when it starts."""

from rollback_processors.storage.database import Database


def runs_with_unclaimed_commands(database: Database, app: str) -> list[str]:
    query = "SELECT DISTINCT run_id FROM commands WHERE app = ?"
    with database.reading() as connection:
        return [run_id for (run_id,) in connection.execute(query, (app,))]
