"""The views, the analysts' role, and backups."""

import re
import shutil
import uuid

import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa

from portfolio.core.errors import InputError
from portfolio.storage import backup
from portfolio.storage.database import roles, schema
from portfolio.storage.results import follow_up
from portfolio_workers import Portfolio
from tests.support.workspaces import (
    get_day,
    read_code_examples,
    read_manual_page,
    read_results,
    read_rows,
    run_command,
)


@pytest.fixture
def postgres_workspace(trained_workspace, tmp_path, postgres_url):
    """The SQLite workspace, moved into Postgres as the manual says."""
    directory = shutil.copytree(trained_workspace, tmp_path / "site")
    portfolio = Portfolio(directory, database_url=postgres_url)
    backup.restore_backup(portfolio, directory)
    return portfolio


@pytest.fixture
def analyst_connection(postgres_workspace, postgres):
    assert (
        run_command(
            postgres_workspace.directory, "migrate", PORTFOLIO_DATABASE_URL=postgres_workspace.database_url
        ).returncode
        == 0
    )
    name = f"analyst_{uuid.uuid4().hex}"
    [create] = re.findall(r"CREATE ROLE analyst1 .*;", read_manual_page("analysts.md"))
    postgres.execute(create.replace("analyst1", f"{name} PASSWORD 'test'"))
    with psycopg.connect(
        postgres_workspace.database_url, user=name, password="test", autocommit=True
    ) as connection:
        yield connection


def test_every_example_query_runs_for_an_analyst_and_finds_something(analyst_connection):
    for query in read_code_examples("analysts.md", "sql"):
        assert analyst_connection.execute(query).fetchall(), query


def test_the_python_example_runs(trained_workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained_workspace, tmp_path / "site"))
    names = {}
    exec(*read_code_examples("analysts.md", "python"), names)
    assert all(len(names[name]) for name in ("faults", "coverage", "series", "scores", "daily"))


def test_an_analyst_can_do_nothing_else(analyst_connection, postgres_workspace):
    with postgres_workspace.database.write() as connection:
        job_id = connection.scalar(
            sa.text("UPDATE job SET state = 'queued' WHERE kind = 'train' RETURNING id")
        )
    forbidden = [f"SELECT * FROM {table.name}" for table in schema.metadata.sorted_tables]
    forbidden += ["UPDATE runs SET message = ''", "DELETE FROM runs", "DROP VIEW series", "CREATE TABLE t ()"]
    for statement in forbidden:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            analyst_connection.execute(statement)
    for call, message in {
        f"cancel_backfill({job_id})": "not a queued or running backfill",
        "queue_backfill(targets => ARRAY['nowhere'])": "no building or machine nowhere",
        "queue_backfill('2026-02-01', '2026-01-01')": "swap them",
        "queue_backfill('-infinity')": "between 1990",
    }.items():
        with pytest.raises(psycopg.errors.RaiseException, match=message):
            analyst_connection.execute(f"SELECT {call}")


def test_a_backfill_queued_in_sql_runs(analyst_connection, postgres_workspace):
    [job_id] = analyst_connection.execute(
        "SELECT queue_backfill(%s, %s, ARRAY['library/ahu1'])", [get_day(8), get_day(9)]
    ).fetchone()
    postgres_workspace.work()
    assert analyst_connection.execute(
        "SELECT state, done FROM runs WHERE job_id = %s", [job_id]
    ).fetchone() == (
        "done",
        2,
    )


def test_the_views_agree_with_the_listings_and_every_column_has_a_comment(postgres_workspace):
    with postgres_workspace.database.read() as connection:
        inspector = sa.inspect(connection)
        assert set(inspector.get_view_names()) == set(roles.VIEWS)
        assert all(column["comment"] for view in roles.VIEWS for column in inspector.get_columns(view))
        views = {
            "series": "time, point, measured, expected, corrected FROM series WHERE building = 'library'",
            "faults": 'fault_id, start_time AS start, end_time AS "end", magnitude FROM fault_intervals',
            "coverage": "building, day, status, reason, assessed_hours FROM coverage",
        }
        frames = {name: pd.read_sql(f"SELECT {query}", connection) for name, query in views.items()}
    listings = {
        "series": postgres_workspace.series("library/ahu1"),
        "faults": postgres_workspace.faults(),
        "coverage": postgres_workspace.coverage(),
    }
    for name, view in frames.items():
        listed = listings[name][view.columns].astype(view.dtypes)
        assert len(view)
        assert sorted(view.fillna(0).itertuples(index=False)) == sorted(
            listed.fillna(0).itertuples(index=False)
        )


def test_a_backup_restores_to_the_same_workspace_which_keeps_working(
    trained_workspace, postgres_workspace, postgres, tmp_path
):
    [fault] = postgres_workspace.faults(get_day(9)).fault_id
    with postgres_workspace.database.write() as connection:
        follow_up.record_step(connection, fault, follow_up.Step(action="note", note="ordered a probe"), "me")
    source = {"PORTFOLIO_DATABASE_URL": postgres_workspace.database_url}
    assert run_command(postgres_workspace.directory, "backup", tmp_path / "backup", **source).returncode == 0
    with postgres.database() as url:
        assert (
            run_command(
                tmp_path / "new", "restore", tmp_path / "backup", PORTFOLIO_DATABASE_URL=url
            ).returncode
            == 0
        )
        restored = Portfolio(tmp_path / "new", database_url=url)
        assert all(
            read_rows(restored, t) == read_rows(postgres_workspace, t)
            for t in backup.TABLES
            if "band" not in t.c
        )
        assert read_results(restored) == read_results(Portfolio(trained_workspace))
        assert not restored.backfill().failures
        assert list(restored.faults(get_day(9)).fault_id) == [fault]


def test_a_backup_is_private_and_a_damaged_cube_does_not_stop_it(trained_workspace, tmp_path):
    portfolio = Portfolio(shutil.copytree(trained_workspace, tmp_path / "site"))
    (portfolio.directory / "store/cubes/library/ahu1/zarr.json").write_text("{")
    (backup_directory := tmp_path / "backup").mkdir(0o755)
    backup.create_backup(portfolio, backup_directory)
    assert backup_directory.stat().st_mode & 0o077 == 0
    assert list(Portfolio(backup_directory).backfill().failures) == ["library/ahu1"]


def test_neither_backup_nor_restore_overwrites_anything(trained_workspace, postgres_workspace, tmp_path):
    with pytest.raises(InputError, match="not empty"):
        backup.create_backup(postgres_workspace, trained_workspace)
    with pytest.raises(InputError, match="not empty"):
        backup.restore_backup(postgres_workspace, trained_workspace)
    (tmp_path / "other/store/models").mkdir(parents=True)
    (tmp_path / "other/store/models/theirs").write_text("x")
    with pytest.raises(InputError, match="other data"):
        backup.restore_backup(Portfolio(tmp_path / "other"), trained_workspace)
