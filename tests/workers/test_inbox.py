"""The inbox stores complete files, never a partial value, and reports refusals until they are removed."""

import os
import time
import zipfile

import numpy as np
import pytest

from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs.kinds import JobKind
from portfolio_workers import Portfolio
from portfolio_workers.health_checks import run_health_checks
from portfolio_workers.jobs import inbox_files, ingest_inbox, registry, scheduler

MACHINE_TABLE = """
[buildings.b.equipment.{name}]
kind = "generic"
files = "{name}*.csv"
points = {{ tank = {{ column = "tank", units = "degC" }} }}
"""
START = 1767225600  # 2026-01-01 00:00 UTC
EXPORT = "time,tank\n" + "".join(f"2026-01-01 {hour:02}:00,15.{hour + 68}\n" for hour in range(24))
VALUES = [15.68 + hour / 100 for hour in range(24)]


@pytest.fixture(params=[50, 1], ids=["in one process", "on Dask"])
def portfolio(tmp_path, monkeypatch, request):
    """A workspace with machines x and y. Its night jobs do nothing."""
    monkeypatch.setattr(ingest_inbox, "FILES_PER_TASK", request.param)
    machines = "".join(MACHINE_TABLE.format(name=name) for name in "xy")
    (tmp_path / "portfolio.toml").write_text('[buildings.b]\ntimezone = "UTC"\n' + machines)
    (tmp_path / "inbox").mkdir()
    monkeypatch.setitem(registry.HANDLERS, JobKind.NIGHT, lambda job: None)
    return Portfolio(tmp_path)


@pytest.fixture
def inbox(portfolio):
    return portfolio.directory / "inbox"


@pytest.fixture
def run_service(portfolio, monkeypatch):
    """Return a function that runs a tick and its jobs as if the files were idle for `idle_ticks`."""

    def run_service(idle_ticks=2):
        now = time.time() + idle_ticks * portfolio.settings.tick_seconds
        with monkeypatch.context() as patch:
            patch.setattr(inbox_files, "time", type("Clock", (), {"time": staticmethod(lambda: now)}))
            scheduler.run_tick(portfolio, get_utc_now())
            return {name: reason for outcome in portfolio.work() for name, reason in outcome.failures.items()}

    return run_service


def read_values(portfolio, name="x"):
    trend = portfolio.cubes.read(portfolio.config.get_machine(f"b/{name}"), START, START + 86400)
    return [] if trend is None else trend["tank"][~np.isnan(trend["tank"])].tolist()


def list_files(inbox):
    return sorted(path.relative_to(inbox).as_posix() for path in inbox.rglob("*") if path.is_file())


def list_failing_checks(portfolio):
    results = run_health_checks(portfolio, ["inbox", "jobs"])
    return {result.name: result.detail for result in results if not result.ok}


def test_valid_files_are_stored_and_invalid_ones_are_set_aside(portfolio, inbox, run_service):
    (inbox / "monday").mkdir()
    (inbox / "monday/x.csv").write_text(EXPORT)
    for name in ("y.csv", "unknown.csv", "upload.csv.part", ".hidden"):
        (inbox / name).write_text("nothing,useful\n1,2\n")
    assert sorted(run_service()) == ["unknown.csv", "y.csv"]
    assert read_values(portfolio) == pytest.approx(VALUES)
    assert (inbox / "refused/1-1/y.csv.why.txt").read_text().startswith(f"{inbox / 'y.csv'}: ")
    assert list_files(inbox) == [
        ".hidden",
        "done/1-1/monday/x.csv",
        "refused/1-1/unknown.csv",
        "refused/1-1/unknown.csv.why.txt",
        "refused/1-1/y.csv",
        "refused/1-1/y.csv.why.txt",
        "upload.csv.part",
    ]


def test_an_upload_that_pauses_within_a_number_is_not_read(portfolio, inbox, run_service):
    (inbox / "x.csv").write_text(EXPORT.removesuffix("5.91\n"))
    run_service(idle_ticks=10)
    assert (read_values(portfolio), list_files(inbox)) == ([], ["x.csv"])
    with (inbox / "x.csv").open("a") as file:
        file.write("5.91\n")
    run_service()
    assert read_values(portfolio) == pytest.approx(VALUES)


def test_a_file_without_a_final_line_break_is_read_after_a_longer_wait(portfolio, inbox, run_service):
    (inbox / "x.csv").write_text(EXPORT.rstrip())
    assert not run_service(idle_ticks=inbox_files.TRUNCATED_FILE_WAIT_TICKS + 1)
    assert read_values(portfolio) == pytest.approx(VALUES)


@pytest.mark.parametrize("byte_count", [0, 4, EXPORT.index("2026-01-01 12"), len(EXPORT) - 5])
def test_an_upload_that_resumes_after_it_was_archived_is_read_again(
    portfolio, inbox, run_service, byte_count
):
    with (inbox / "x.csv").open("w") as file:
        file.write(EXPORT[:byte_count])
        file.flush()
        run_service(idle_ticks=100)
        assert not (inbox / "x.csv").exists()
        file.write(EXPORT[byte_count:])
    run_service()
    assert read_values(portfolio) == pytest.approx(VALUES)
    assert [name.split("/")[::2] for name in list_files(inbox)] == [["done", "x.csv"]]
    assert not list_failing_checks(portfolio)


def test_a_partly_uploaded_zip_waits(inbox, run_service):
    with zipfile.ZipFile(inbox / "all.zip", "w") as archive:
        archive.writestr("x.csv", EXPORT)
    os.truncate(inbox / "all.zip", 100)
    assert (run_service(idle_ticks=10), list_files(inbox)) == ({}, ["all.zip"])


def test_a_zip_with_an_unmatched_member_is_refused_and_its_other_members_are_stored(
    portfolio, inbox, run_service
):
    with zipfile.ZipFile(inbox / "all.zip", "w") as archive:
        for name in ("x.csv", "unknown.csv"):
            archive.writestr(name, EXPORT)
    assert list(run_service()) == ["all.zip"]
    assert "unknown.csv" in (inbox / "refused/1-1/all.zip.why.txt").read_text()
    assert read_values(portfolio) == pytest.approx(VALUES)


def test_status_reports_a_refusal_until_the_file_is_removed(portfolio, inbox, run_service):
    (inbox / "x.csv").write_text("nothing,useful\n1,2\n")
    run_service()
    (inbox / "x.csv").write_text(EXPORT)
    assert not run_service()
    assert "inbox/refused/1-1/x.csv" in list_failing_checks(portfolio)["inbox"]
    (inbox / "refused/1-1/x.csv").unlink()
    assert not list_failing_checks(portfolio)


def test_a_valid_file_waits_while_its_cube_is_damaged(portfolio, inbox, run_service):
    (inbox / "x.csv").write_text(EXPORT)
    run_service()
    (portfolio.directory / "store/cubes/b/x/zarr.json").write_text("{")
    for name in ("x2.csv", "y.csv"):
        (inbox / name).write_text(EXPORT)
    run_service()
    assert [name for name in list_files(inbox) if not name.startswith("done")] == ["x2.csv"]
    assert read_values(portfolio, "y") == pytest.approx(VALUES)
    assert "the cube of b/x is damaged" in list_failing_checks(portfolio)["jobs"]


def test_the_files_of_a_machine_stay_together_and_in_order(portfolio, inbox):
    paths = [inbox / name for name in ("y2.csv", "x1.csv", "unknown.csv", "y1.csv", "all.zip")]
    with zipfile.ZipFile(paths[-1], "w") as archive:
        for name in ("x.csv", "y.csv"):
            archive.writestr(name, EXPORT)

    def group_names(paths):
        groups = ingest_inbox.group_files_by_machine(portfolio.config, paths)
        return [[path.name for path in group] for group in groups]

    assert group_names(paths[:-1]) == [["y2.csv", "y1.csv"], ["x1.csv"], ["unknown.csv"]]
    assert group_names(paths) == [["y2.csv", "x1.csv", "y1.csv", "all.zip"], ["unknown.csv"]]


def test_a_file_name_that_is_not_utf8_does_not_stop_the_inbox(portfolio, inbox, run_service):
    for name in (b"x\xe9.csv", b"unknown\xe9.csv"):
        (inbox / os.fsdecode(name)).write_text(EXPORT)
    assert len(run_service()) == 1
    assert read_values(portfolio) == pytest.approx(VALUES)
    assert all("/" in name for name in list_files(inbox))


def test_a_worker_process_ingests_with_the_shared_database(portfolio, inbox, postgres_url):
    for name in "xy":
        (inbox / f"{name}.csv").write_text(EXPORT)
    portfolio = Portfolio(portfolio.directory, database_url=postgres_url, workers=1, tick_seconds=1e-9)
    scheduler.run_tick(portfolio, get_utc_now())
    assert [outcome.failures for outcome in portfolio.work()] == [{}, {}]
    assert read_values(portfolio, "x") == read_values(portfolio, "y") == pytest.approx(VALUES)
