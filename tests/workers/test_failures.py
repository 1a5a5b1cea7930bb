"""One bad machine fails with a reason, loses nothing, and leaves the rest to finish."""

import os
import resource
import shutil
import subprocess

import dask
import pytest
from distributed import Client, LocalCluster

from portfolio.simulate import Unit
from portfolio.storage.database import schema
from portfolio_workers import Portfolio
from portfolio_workers.demo import write_export
from portfolio_workers.pipeline import track_faults
from tests.support.workspaces import (
    PORTFOLIO_COMMAND,
    create_workspace,
    get_day,
    get_morning_after,
    make_stuck_sensor_faults,
    read_results,
    read_rows,
    read_statuses,
    run_command,
    simulate_runs,
)

RUNS = simulate_runs(Unit("a/bad", faults=make_stuck_sensor_faults(get_day(8))), "a/good", "b/good")


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    with create_workspace(
        tmp_path_factory.mktemp("trained_directory"), RUNS, (get_day(0), get_day(6))
    ) as portfolio:
        portfolio.train("a/bad")
        portfolio.backfill()
    portfolio.database.engine.dispose()
    return portfolio.directory


@pytest.fixture
def portfolio(trained_directory, tmp_path):
    return Portfolio(shutil.copytree(trained_directory, tmp_path / "copy"))


def corrupt_file(path):
    path.write_bytes(path.read_bytes()[:-9] + b"corrupted")


def get_only_file(paths):
    [path] = [path for path in paths if path.is_file()]
    return path


DAMAGE_BY_REASON = {
    "is corrupt": lambda store: corrupt_file(get_only_file(store.glob("models/*"))),
    "is missing": lambda store: get_only_file(store.glob("models/*")).unlink(),
    "is damaged": lambda store: [corrupt_file(p) for p in store.glob("cubes/a/bad/c/**/*") if p.is_file()],
    "damaged": lambda store: corrupt_file(store / "cubes/a/bad/zarr.json"),
    "missing from the store": lambda store: shutil.rmtree(store / "cubes/a/bad"),
}


@pytest.mark.parametrize("expected_reason", DAMAGE_BY_REASON)
def test_damage_to_the_store_fails_one_machine_until_it_is_restored(
    portfolio, trained_directory, expected_reason
):
    before, faults, series = read_results(portfolio), portfolio.faults(), portfolio.series("a/bad")
    DAMAGE_BY_REASON[expected_reason](portfolio.directory / "store")
    outcome = portfolio.backfill()
    assert list(outcome.failures) == ["a/bad"]
    coverage = portfolio.coverage()
    assert list(coverage.status == "failed") == list(coverage.equipment == "bad")
    assert all(expected_reason in reason for reason in coverage[coverage.equipment == "bad"].reason)
    assert portfolio.faults().equals(faults)
    assert portfolio.series("a/bad").equals(series)

    shutil.copytree(trained_directory / "store", portfolio.directory / "store", dirs_exist_ok=True)
    assert not portfolio.backfill().failures
    assert read_results(portfolio) == before


def test_the_exit_code_says_that_a_machine_failed_and_training_replaces_its_model(portfolio):
    DAMAGE_BY_REASON["is corrupt"](portfolio.directory / "store")
    result = run_command(portfolio.directory, "run", "--day", get_day(9))
    assert result.returncode == 1
    assert "failed: a/bad: the model file" in result.stderr
    assert "Traceback" not in result.stderr
    assert "a/bad" in run_command(portfolio.directory, "status", "--only", "machines").stdout
    portfolio.train("a/bad")
    assert not portfolio.run(get_day(9)).failures


def test_the_next_night_tries_failed_days_again(tmp_path):
    with create_workspace(tmp_path / "site", RUNS) as portfolio:
        shutil.copytree(portfolio.directory / "store", tmp_path / "intact")
        DAMAGE_BY_REASON["is damaged"](portfolio.directory / "store")
        assert list(portfolio.catch_up(get_morning_after(get_day(8))).failures) == ["a/bad"]
        shutil.copytree(tmp_path / "intact", portfolio.directory / "store", dirs_exist_ok=True)
        portfolio.catch_up(get_morning_after(get_day(9)))
    assert "failed" not in read_statuses(portfolio, "a/bad").values()


def run_with_full_disk(directory, database_url, *arguments):
    """No file may grow past 2 kB, so that writes fail part of the way through."""
    return subprocess.run(
        [*PORTFOLIO_COMMAND, "-C", directory, *arguments],
        env=os.environ | {"PORTFOLIO_DATABASE_URL": database_url, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048)),
        capture_output=True,
        text=True,
    )


def test_a_full_disk_fails_the_machine_that_writes_and_damages_nothing(tmp_path, postgres_url):
    portfolio = create_workspace(
        tmp_path, RUNS, (get_day(0), get_day(6)), last=get_day(7), database_url=postgres_url
    )
    stored = {path: path.read_bytes() for path in tmp_path.glob("store/cubes/a/bad/c/**/*") if path.is_file()}
    ingest = run_with_full_disk(tmp_path, postgres_url, "ingest", write_export(RUNS[0], tmp_path))
    train = run_with_full_disk(tmp_path, postgres_url, "train", "--equipment", "a/bad")
    for result in (ingest, train):
        assert result.returncode != 0
        assert "File too large" in result.stderr
        assert "Traceback" not in result.stderr
    assert stored and all(path.read_bytes() == content for path, content in stored.items())
    assert not list(tmp_path.glob("store/models/*"))
    assert not read_rows(portfolio, schema.model)
    assert not portfolio.backfill().failures
    assert len(portfolio.coverage()) == 24


def test_a_bug_in_one_buildings_fault_tracking_spares_the_others(portfolio, monkeypatch):
    update_faults = track_faults.update_building_faults
    monkeypatch.setattr(
        track_faults,
        "update_building_faults",
        lambda b, *rest: 1 / 0 if b.name == "a" else update_faults(b, *rest),
    )
    assert sorted(portfolio.run(get_day(9)).failures) == ["a/bad", "a/good"]
    assert [read_statuses(portfolio, name)[get_day(9)] for name in ("a/good", "b")] == ["failed", "healthy"]
    assert "open" in {fault.state for fault in read_rows(portfolio, schema.fault)}


def test_a_machine_that_kills_its_worker_is_found_and_the_rest_finish(tmp_path):
    (tmp_path / "crash.py").write_text(
        "import os\n"
        "from portfolio_workers.pipeline import assess\n"
        "def crash(context, batch, dates, original=assess._assess_days):\n"
        "    return os._exit(9) if batch.machine.name == 'bad' else original(context, batch, dates)\n"
        "assess._assess_days = crash\n"
    )
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"allowed_failures": 0},
    }
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),  # or a slow restart is aborted
        LocalCluster(
            n_workers=1, threads_per_worker=1, preload=[str(tmp_path / "crash.py")], **cluster_options
        ) as cluster,
        Client(cluster) as client,
    ):
        portfolio = create_workspace(tmp_path / "site", RUNS, client=client)
        failures = portfolio.run(get_day(9)).failures
    assert list(failures) == ["a/bad"]
    assert "killed the Dask worker" in failures["a/bad"]
    assert list(portfolio.coverage().status) == ["failed", "healthy", "healthy"]
