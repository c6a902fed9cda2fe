"""Settings that come from `ROLLBACK_LEDGER_*` environment variables."""

from pathlib import Path

from pydantic_settings import BaseSettings, SettingsConfigDict

DEFAULT_URL = "sqlite:///.rollback-ledger/ledger.db"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ROLLBACK_LEDGER_", env_ignore_empty=True)

    url: str = DEFAULT_URL
    site: Path | None = None
    """The folder for this machine's site id, locks and file snapshots."""
