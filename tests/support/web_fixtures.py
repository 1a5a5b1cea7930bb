import pytest
from distributed import Client

from portfolio.storage.database import follow_up_schema, schema
from tests.support import web_workspace
from tests.support.synthetic_results import SyntheticResults

USER_DATA_TABLES = (
    "follow_up",
    "repair",
    "follow_up_event",
    "verdict_day",
    "machine_setting",
    "account",
    "digest",
)


@pytest.fixture(scope="session")
def dask_client():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, set_as_default=False, **options) as client:
        yield client


@pytest.fixture(scope="session")
def _web_workspace_on_sqlite(tmp_path_factory, dask_client):
    return web_workspace.build_workspace(tmp_path_factory.mktemp("sqlite"), client=dask_client)


@pytest.fixture(scope="session")
def _web_workspace_on_postgres(tmp_path_factory, dask_client, postgres):
    with postgres.database() as url:
        portfolio = web_workspace.build_workspace(
            tmp_path_factory.mktemp("postgres"), client=dask_client, database_url=url
        )
        yield portfolio
        portfolio.database.engine.dispose()


@pytest.fixture(params=["sqlite", "postgres"])
def portfolio(request):
    """The shared analysed workspace. Rows that a test adds are deleted afterwards."""
    analysed = request.getfixturevalue(f"_web_workspace_on_{request.param}")
    yield analysed
    with analysed.database.write() as connection:
        for name in USER_DATA_TABLES:
            connection.execute(getattr(follow_up_schema, name).delete())
        job = schema.job
        connection.execute(job.delete().where(job.c.origin != "direct", job.c.attempt == 0))
        connection.execute(schema.service.delete())
        connection.execute(schema.building.update().values(last_night=None))


@pytest.fixture
def browser(portfolio):
    return web_workspace.Browser(portfolio)


@pytest.fixture
def results(tmp_path, database_url):
    """An empty workspace, into which a test writes its own results."""
    synthetic = SyntheticResults(tmp_path, database_url)
    yield synthetic
    synthetic.workspace.database.engine.dispose()
