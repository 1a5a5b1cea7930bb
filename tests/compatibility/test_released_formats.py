"""Workspaces stored by a release open whole, and the next night continues their faults.

`fixtures/0.1.0.tar.xz` was written by commit 487d015, with the script that it contains. It holds a
simulated workspace on SQLite, the same database as a Postgres dump, the next night's exports, and that
release's listings.
"""

import json
import subprocess
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa
from distributed import Client

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.tracking.building_update import BuildingState
from portfolio.storage.database import schema
from portfolio.storage.results import follow_up
from portfolio.web import auth
from portfolio_workers import Portfolio
from tests.support.workspaces import get_day, get_morning_after

ARCHIVE = Path(__file__).parent / "fixtures" / "0.1.0.tar.xz"
NEXT_DAY = get_day(18)


@pytest.fixture(params=["sqlite", "postgres"])
def released_workspace(request, tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    database_url = None
    if request.param == "postgres":
        database_url = request.getfixturevalue("postgres_url")
        psql = request.getfixturevalue("postgres").bin / "psql"
        restore = [psql, "-v", "ON_ERROR_STOP=1", "-f", tmp_path / "postgres.sql", database_url]
        subprocess.run(restore, check=True, capture_output=True)
        (tmp_path / "workspace" / "portfolio.db").unlink()
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, set_as_default=False, **options) as client:
        portfolio = Portfolio(tmp_path / "workspace", client=client, database_url=database_url)
        yield portfolio
    portfolio.database.engine.dispose()


@pytest.fixture
def expected(released_workspace, tmp_path):
    return json.loads((tmp_path / "expected.json").read_text())


def assert_records_equal(frame, expected_records):
    """Compare the released columns only, since a later release may add columns."""
    expected_frame = pd.DataFrame(expected_records)
    records = json.loads(frame[expected_frame.columns].to_json(orient="records", date_format="iso"))
    pd.testing.assert_frame_equal(pd.DataFrame(records), expected_frame, rtol=1e-5)


def test_results_are_unchanged(released_workspace, expected):
    assert_records_equal(released_workspace.faults(), expected["faults"])
    assert_records_equal(released_workspace.coverage(), expected["coverage"])
    assert_records_equal(released_workspace.scores(), expected["scores"])
    assert_records_equal(
        released_workspace.series("north/biased", get_day(15), get_day(15)), expected["series"]
    )


def test_cubes_hold_the_released_samples(released_workspace, expected):
    samples = pd.DataFrame(expected["series"]).query("point == 'return_air_temp'")
    times = pd.to_datetime(samples.time).dt.tz_localize(None).to_numpy()
    stored = released_workspace.cube("north").return_air_temp.sel(equipment="biased", time=times)
    assert stored.to_numpy() == pytest.approx(samples.measured.to_numpy(), abs=1e-4)


def test_users_and_follow_up_are_kept(released_workspace, expected):
    fault_ids = {row["equipment"]: row["fault_id"] for row in expected["faults"]}
    with released_workspace.database.read() as connection:
        assert auth.verify_password(connection, "manager", "manager-password")
        assert auth.get_user_by_token(connection, expected["api_token"]) == auth.User("analyst", "viewer")
        assert follow_up.load_sensitivities(connection) == {"south/case": 0.5}
        events = {name: follow_up.list_events(connection, fault_ids[name]) for name in ("biased", "repaired")}
    assert [(event.action, event.detail, event.note) for event in events["biased"]] == [
        ("note", "", "Reference probe ordered"),
        ("assign", "Controls team", ""),
    ]
    assert [(event.action, event.detail) for event in events["repaired"]] == [("repaired", str(get_day(12)))]


def test_stored_json_loads_and_rejects_unknown_fields(released_workspace):
    with released_workspace.database.read() as connection:
        bodies = connection.scalars(sa.select(schema.evidence.c.body)).all()
        states = connection.scalars(sa.select(schema.building_day.c.memory)).all()
    assert len(bodies) == 90 and any(states)
    for record_type, documents in ((Evidence, bodies), (BuildingState, list(filter(None, states)))):
        for document in documents:
            record_type.model_validate_json(document)
        with pytest.raises(ValueError, match="renamed_field"):
            record_type.model_validate(json.loads(documents[-1]) | {"renamed_field": 1})


def test_next_night_continues_the_same_fault_ids(released_workspace, expected, tmp_path):
    released_workspace.ingest(tmp_path / "next_night")
    assert released_workspace.catch_up(get_morning_after(NEXT_DAY)).failures == {}
    identity_columns = ["fault_id", "equipment", "component"]
    expected_faults = pd.DataFrame(expected["next_night_faults"])[identity_columns].drop_duplicates()
    faults = released_workspace.faults()[identity_columns].drop_duplicates()
    assert faults.to_dict("records") == expected_faults.to_dict("records")
    assert set(released_workspace.faults(NEXT_DAY, NEXT_DAY).equipment) == {"biased", "valve", "frozen"}
    with released_workspace.database.read() as connection:
        query = sa.select(schema.evidence.c.model_id, schema.evidence.c.classifier_id)
        model_ids = connection.execute(query.where(schema.evidence.c.day == NEXT_DAY)).all()
    assert len(model_ids) == 5 and all(map(all, model_ids))
