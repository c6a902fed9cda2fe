import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.files import FileActions


@pytest.fixture
def catalog():
    return Catalog("editor")


@pytest.fixture
def files(catalog):
    return FileActions(catalog)


@pytest.fixture
def ledger(catalog, files, sqlite_url):
    with Ledger(catalog, sqlite_url) as ledger:
        yield ledger


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path.resolve() / "work"
    folder.mkdir()
    return folder
