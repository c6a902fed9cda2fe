"""The operator's file of destinations: the only place that their addresses come from."""

import tomllib
from collections import Counter
from pathlib import Path

from pydantic import ValidationError

from rollback_ledger.user_files.text import parse_toml
from rollback_ledger.webhooks.destination import Destination
from rollback_ledger.webhooks.endpoints import Endpoint
from rollback_ledger.webhooks.notifiers import Notifier
from rollback_schemas.envelope import explain
from rollback_schemas.errors import InvalidInput

_TABLES: dict[str, type[Destination]] = {"endpoint": Endpoint, "notify": Notifier}


def read_endpoints(path: Path) -> list[Destination]:
    try:
        document = parse_toml(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"Cannot read the webhooks file {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise InvalidInput(f"Cannot read the webhooks file {path}: {error}.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(
            f"The webhooks file {path} is not valid TOML: {error}. Text needs straight quotes, "
            "and spaces must be plain ones."
        ) from None

    shared = {"console_url": document.pop("console_url")} if "console_url" in document else {}
    strays = [
        key for key, tables in document.items() if key not in _TABLES or not (isinstance(tables, list) and tables)
    ]
    if strays or not document:
        raise InvalidInput(
            f"The webhooks file {path} must hold one or more [[endpoint]] or [[notify]] tables, and nothing else but "
            f"`console_url`.{f' Check `{strays[0]}`.' if strays else ''}"
        )
    destinations = []
    for key, tables in document.items():
        for number, table in enumerate(tables, 1):
            try:
                destinations.append(_TABLES[key].model_validate(shared | table if isinstance(table, dict) else table))
            except ValidationError as error:
                problems = explain(error).replace("Value error, ", "").removeprefix(": ")
                raise InvalidInput(f"{_TABLES[key].__name__} {number} in {path}: {problems}") from None
    [(name, uses)] = Counter(destination.name for destination in destinations).most_common(1)
    if uses > 1:
        raise InvalidInput(f"{uses} endpoints in {path} are named {name!r}. Give each a name of its own.")
    return destinations
