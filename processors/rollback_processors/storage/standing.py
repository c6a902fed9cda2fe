"""The steps whose changes stand on a resource."""

from rollback_processors.core.resource.uses import Stage, Use
from rollback_processors.storage.queries import Queries


def newest_standing(queries: Queries, resource: str, limit: int) -> list[Use]:
    query = f"""SELECT {", ".join(Use._fields)} FROM steps INDEXED BY uses
        WHERE resource = ? AND stage = ? ORDER BY turn DESC LIMIT ?"""
    return list(map(Use._make, queries.select(query, resource, Stage.STANDING.value, limit)))
