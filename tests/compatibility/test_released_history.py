"""Models stored by release 0.1.0, which did not record their inputs, keep their days."""

import pytest

from portfolio.storage.database import schema
from portfolio.storage.results import model_registry
from tests.compatibility.test_released_formats import released_workspace  # noqa: F401 (a fixture)
from tests.support.workspaces import edit_config, get_day, read_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def portfolio(released_workspace):  # noqa: F811
    return released_workspace


def get_model_ids(portfolio):
    return {(row.machine, row.day): row.model_id for row in read_rows(portfolio, schema.evidence)}


def test_released_models_are_kept_until_a_point_is_unmapped(portfolio):
    model_ids = get_model_ids(portfolio)
    with portfolio.database.read() as connection:
        timelines = model_registry.load_timelines(connection)
    assert all(timelines[name].get_model_id(day) == model_id for (name, day), model_id in model_ids.items())

    def unmap_point(document):
        del document["buildings"]["north"]["equipment"]["biased"]["points"]["duct_static_pressure"]

    portfolio = edit_config(portfolio, unmap_point)
    assert not portfolio.run(get_day(17)).failures
    changed = {
        key: model_id for key, model_id in get_model_ids(portfolio).items() if model_id != model_ids[key]
    }
    assert list(changed) == [("north/biased", get_day(17))]
    assert all(changed.values())


def test_a_released_building_can_be_renamed(portfolio):
    faults = portfolio.faults(equipment="north").drop(columns="building")
    portfolio.rename("north", "archive")
    assert portfolio.faults(equipment="archive").drop(columns="building").equals(faults)
    assert not portfolio.run(get_day(17), "archive").failures
