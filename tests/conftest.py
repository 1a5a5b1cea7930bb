import os
from pathlib import Path

import pytest
from hypothesis import settings

from portfolio.storage.database.engine import open_database
from tests.support.servers import run_postgres_server

pytest_plugins = [f"tests.support.{area}_fixtures" for area in ("ingest", "web", "workspace")]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach the database, store or cluster of whoever runs it.
for name in [name for name in os.environ if name.startswith("PORTFOLIO_") and name != "PORTFOLIO_TEST_DATA"]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("AWS_DEFAULT_REGION", "us-east-1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

SLOW_FIXTURES = {"postgres", "postgres_url", "data"}
SLOW_DIRECTORIES = {"acceptance", "workers"}  # their tests start Dask, Redis, a browser or the command line


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need a server or the public data, so that `make test-fast` can deselect them."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        needs_fixture = SLOW_FIXTURES & set(item.fixturenames) or "postgres" in map(str, parameters)
        if needs_fixture or item.path.parent.name in SLOW_DIRECTORIES:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    """The directory of public HVAC data."""
    if not os.environ.get("PORTFOLIO_TEST_DATA"):
        pytest.skip("PORTFOLIO_TEST_DATA does not name the directory of public data")
    directory = Path(os.environ["PORTFOLIO_TEST_DATA"]).resolve()
    if not directory.is_dir():
        pytest.fail(f"PORTFOLIO_TEST_DATA names {directory}, which is missing")
    return directory


@pytest.fixture(scope="session")
def postgres():
    with run_postgres_server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind in turn."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path / 'results.db'}"


@pytest.fixture
def database(database_url):
    opened = open_database(database_url)
    yield opened
    opened.engine.dispose()
