import pytest

from portfolio.simulate import Fault, Unit
from tests.support.workspaces import create_workspace, get_day, simulate_runs


@pytest.fixture(scope="session")
def trained_workspace(tmp_path_factory):
    """A SQLite workspace directory with a model, a corrected sensor and a day without data. Copy it."""
    biased = Unit("library/ahu1", faults=(Fault("return_air_temp", "bias", get_day(8), magnitude=3.0),))
    runs = simulate_runs(biased, "=annex/ahu1")
    with create_workspace(tmp_path_factory.mktemp("library"), runs, (get_day(0), get_day(6))) as portfolio:
        portfolio.train("library")
        portfolio.backfill(get_day(-1))
    portfolio.database.engine.dispose()
    return portfolio.directory
