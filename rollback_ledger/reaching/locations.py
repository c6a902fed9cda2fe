"""Reads a ledger's URL, and opens the log that it names. Each transport is imported only when it is used."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rollback_ledger.reaching.platforms import warn_if_unsupported
from rollback_producers.ports import Log
from rollback_producers.site import Site
from rollback_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from rollback_processors.transports.http.server import Server
    from rollback_processors.transports.local import LocalLog
    from rollback_producers.kafka.cluster import Cluster

_FORMS = (
    "Use sqlite:///relative/ledger.db, sqlite:////absolute/ledger.db, https://ledger.example.com or kafka://host:9092."
)


@dataclass(frozen=True)
class Location:
    url: str
    """Absolute, so that it means the same from any folder."""
    site: Site
    path: Path | None = None
    """The ledger file, on SQLite."""
    cluster: "Cluster | None" = None
    """The brokers and topics, on Kafka."""
    server: "Server | None" = None
    """For a thin client."""

    def open(
        self, *, decides: bool = False, create: bool = True, app: str | None = None, role: str | None = None
    ) -> Log:
        """A server refuses at once a token that will not do for `app` and `role`. The rest is for `open_directly`."""
        if self.server is None:
            return self.open_directly(decides=decides, create=create)
        from rollback_processors.transports.http.log import HttpLog
        from rollback_schemas.exchange import Hello

        warn_if_unsupported()
        return HttpLog(self.server, Hello(app, role))

    def open_for_working(self, app: str, role: str, *, needs_a_copy: bool) -> Log:
        """For `worker` and `poller`, which wait for a server that is away."""
        warn_if_unsupported()
        if self.server is not None:
            from rollback_processors.transports.http.log import HttpLog
            from rollback_schemas.exchange import Hello

            return HttpLog(self.server, Hello(app, role), waits_for_it=True)
        if self.cluster is not None and not needs_a_copy:
            from rollback_processors.transports.kafka_poller import KafkaPollerLog

            return KafkaPollerLog(self.cluster, app)
        return self.open_directly(decides=True)

    def open_directly(self, *, decides: bool = False, create: bool = True, for_a_server: bool = False) -> "LocalLog":
        """On SQLite, `decides` runs the embedded processor, and `create` allows a file that does not exist yet."""
        if self.server is not None:
            raise InvalidInput(
                f"This needs the log itself, and {self.url} is a server. "
                "Give it the sqlite:// or kafka:// URL that the server was started with."
            )
        warn_if_unsupported()
        if self.cluster is not None:
            from rollback_processors.transports.kafka import KafkaLog

            return KafkaLog(self.cluster, is_server=for_a_server)
        from rollback_processors.storage.database import Database
        from rollback_processors.transports.sqlite import SqliteLog

        database = Database(self.path, create=create)
        try:
            return SqliteLog(self.url, database, decides=decides, for_a_server=for_a_server)
        except BaseException:
            database.close()
            raise


def locate(url: str | None, **for_a_server: object) -> Location:
    """Resolve a URL, or the configured one, with no I/O. Options that are `None` are left to the environment."""
    from rollback_ledger.reaching.settings import Settings  # pydantic-settings is slow to import.

    settings = Settings()
    url = settings.url if url is None else url
    if not isinstance(url, str):
        raise InvalidInput(f"The ledger URL must be a string, not {type(url).__name__}. {_FORMS}")
    scheme, _, rest = url.strip().partition("://")
    shown = re.sub(r"(?s)(?<=[?;]).+", "…", re.sub(r"(?s)(^\s*[\w+]+://)?.*@", r"\1…@", url, count=1))
    given = {name: value for name, value in for_a_server.items() if value is not None}
    if scheme.lower() in ("http", "https") and rest:
        from rollback_processors.transports.http.server import Server

        server = Server(url.strip(), **given)
        return Location(server.url, Site(settings.site or _site_of_this_user()), server=server)
    if unused := [name for name, value in given.items() if value is not False]:
        raise InvalidInput(
            f"`{unused[0]}` is for a server, but the ledger URL is {shown!r}. "
            "Pass the server's https:// URL, or set ROLLBACK_LEDGER_URL."
        )
    if scheme.lower() == "sqlite" and rest.startswith("/") and rest.strip("/") and "\0" not in rest:
        if rest == "/:memory:" or "?" in rest:
            raise InvalidInput(
                f"The ledger URL {shown!r} must name a plain file, since a ledger has to outlive its process. "
                "For tests, see rollback_ledger.testing."
            )
        path = Path(rest[1:]).expanduser().absolute()
        real_path = path.resolve()  # Every path to one ledger must lead to one site.
        site = settings.site or real_path.with_name(f"{real_path.name}-site")
        return Location(f"sqlite:///{path}", Site(site), path)
    if scheme.lower() == "kafka" and rest:
        from rollback_producers.kafka.cluster import Cluster
        from rollback_producers.kafka.settings import KafkaSettings

        cluster = Cluster(rest, KafkaSettings.read())
        return Location(cluster.url, Site(settings.site or _site_of_this_user()), cluster=cluster)
    raise InvalidInput(f"{shown!r} is not a ledger URL. {_FORMS}")


def _site_of_this_user() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "rollback-ledger" / "site"
