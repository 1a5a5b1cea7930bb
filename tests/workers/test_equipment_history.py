"""Results outlive retired equipment, a second workspace, and dates far from the data."""

import shutil
from datetime import UTC, date, datetime

import pytest

from portfolio.core.errors import InputError
from portfolio.simulate import Unit
from portfolio.storage import backup
from portfolio.storage.database import schema
from portfolio.storage.results import queries
from portfolio_workers import Portfolio
from portfolio_workers.pipeline import planning
from tests.support.workspaces import (
    create_workspace,
    edit_config,
    get_day,
    get_morning_after,
    make_stuck_sensor_faults,
    read_results,
    read_rows,
    record_step,
    simulate_runs,
    store_trend,
)

RUNS = simulate_runs(Unit("a/stuck", faults=make_stuck_sensor_faults(get_day(2))), "a/healthy", days=5)


@pytest.fixture
def portfolio(tmp_path, database_url):
    portfolio = create_workspace(tmp_path / "site", RUNS, database_url=database_url)
    portfolio.backfill()
    return portfolio


def get_latest_day(portfolio):
    with portfolio.database.read() as connection:
        return queries.get_latest_day(connection)


def remove_machine(portfolio, name):
    return edit_config(portfolio, lambda document: document["buildings"]["a"]["equipment"].pop(name))


def test_a_retired_machine_keeps_its_history_and_is_not_counted(portfolio):
    [fault_id] = portfolio.faults().fault_id
    record_step(portfolio, fault_id, "repaired", day=get_day(4))
    config_path = portfolio.directory / "portfolio.toml"
    results, config_text, series = (
        read_results(portfolio),
        config_path.read_text(),
        portfolio.series("a/stuck"),
    )

    reduced = remove_machine(portfolio, "stuck")
    for first_day in (get_day(4), get_day(0)):
        reduced.backfill(first_day)
        assert read_results(reduced) | {"building_day": None} == results | {"building_day": None}
        assert {(row.healthy, row.faulty) for row in read_rows(reduced, schema.building_day)} == {(1, 0)}
    assert reduced.list_retired() == ["a/stuck"]
    assert list(reduced.faults(equipment="a/stuck").fault_id) == [fault_id]
    assert reduced.series("a/stuck").equals(series)

    config_path.write_text(config_text)
    portfolio.run(get_day(4))
    assert read_results(portfolio) == results
    assert portfolio.list_retired() == []


def test_a_shared_fault_continues_on_the_machine_that_remains(tmp_path, database_url):
    portfolio = create_workspace(tmp_path / "site", RUNS, last=get_day(0), database_url=database_url)
    portfolio.backfill(last=get_day(2))
    [fault_id] = set(portfolio.faults().fault_id)
    portfolio = remove_machine(portfolio, "healthy")
    for first_day in (get_day(3), get_day(0)):
        portfolio.backfill(first_day, get_day(3))
        [fault] = read_rows(portfolio, schema.fault)
        assert (fault.id, fault.state, fault.machine, fault.last_day) == (
            fault_id,
            "open",
            "a/stuck",
            get_day(3),
        )
        assert set(portfolio.faults().equipment) == {"healthy", "stuck"}


@pytest.mark.parametrize("shares_store", [False, True])
def test_a_second_workspace_on_one_database_is_refused(portfolio, database_url, tmp_path, shares_store):
    results, job_id = read_results(portfolio), portfolio.queue_backfill()
    runs = simulate_runs("other/x" if shares_store else "a/stuck", days=2)
    store_url = portfolio.store_url if shares_store else None
    create_workspace(tmp_path / "second", runs, store_url=store_url)
    second = Portfolio(tmp_path / "second", database_url=database_url, store_url=store_url)
    for operation in (second.train, second.backfill, second.run, second.catch_up, second.work):
        with pytest.raises(InputError, match=r"another workspace.*its own PORTFOLIO_DATABASE_URL"):
            operation()
    assert read_results(portfolio) == results
    assert portfolio.list_retired() == []
    assert [outcome.job_id for outcome in portfolio.work()] == [job_id]


def test_a_moved_workspace_another_host_and_an_analyst_are_not_refused(portfolio, database_url, tmp_path):
    results, faults = read_results(portfolio), portfolio.faults()
    moved = Portfolio(shutil.move(portfolio.directory, tmp_path / "moved"), database_url=database_url)
    (copy_directory := tmp_path / "copy").mkdir()
    shutil.copy(moved.directory / "portfolio.toml", copy_directory)
    other_host = Portfolio(copy_directory, database_url=database_url, store_url=moved.store_url)
    for workspace in (moved, other_host, moved):
        assert not workspace.backfill().failures
    analyst = Portfolio(copy_directory, database_url=database_url)
    assert analyst.faults().equals(faults)
    assert analyst.queue_backfill()
    assert read_results(moved) == results


def test_a_restored_backup_is_not_refused(portfolio, tmp_path):
    backup.create_backup(portfolio, tmp_path / "backup")
    restored = Portfolio(tmp_path / "restored", database_url=f"sqlite:///{tmp_path}/restored.db")
    backup.restore_backup(restored, tmp_path / "backup")
    assert not restored.backfill().failures
    assert read_results(restored) == read_results(portfolio)


def test_a_rebuilt_store_is_accepted_after_adopt(portfolio):
    results = read_results(portfolio)
    shutil.rmtree(portfolio.directory / "store")
    for run in RUNS:
        store_trend(Portfolio(portfolio.directory), run)
    with pytest.raises(InputError, match="portfolio adopt"):
        portfolio.backfill()
    portfolio.adopt()
    portfolio.backfill()
    assert read_results(portfolio) == results


def test_only_data_and_last_night_move_the_latest_day(portfolio):
    portfolio.backfill(last=get_day(30))
    portfolio.run(get_day(40))
    assert get_latest_day(portfolio) == get_day(4)
    portfolio.catch_up(get_morning_after(get_day(6)))
    assert get_latest_day(portfolio) == get_day(6)
    before = datetime.now(UTC)
    portfolio.run()
    last_nights = {planning.get_last_complete_day("America/Chicago", t) for t in (before, datetime.now(UTC))}
    assert get_latest_day(portfolio) in last_nights


@pytest.mark.parametrize("stray_day", [date(2000, 1, 3), date(2099, 1, 5)])
@pytest.mark.parametrize("job", ["night", "backfill"])
def test_a_misdated_file_makes_no_fault_and_does_not_move_the_latest_day(tmp_path, stray_day, job):
    portfolio = create_workspace(tmp_path, RUNS[1:])
    store_trend(portfolio, *simulate_runs("a/healthy", first=stray_day, days=1))
    outcome = portfolio.catch_up(get_morning_after(get_day(4))) if job == "night" else portfolio.backfill()
    assert not outcome.failures
    assert portfolio.faults().empty
    assert set(portfolio.coverage().day) - {stray_day} == set(map(get_day, range(5)))
    assert get_latest_day(portfolio) == get_day(4)


def test_a_machine_with_only_a_misdated_file_lacks_data_from_the_first_night_on(tmp_path):
    portfolio = create_workspace(tmp_path, simulate_runs("a/x", first=date(2000, 1, 3), days=1))
    for number in (0, 3):
        portfolio.catch_up(get_morning_after(get_day(number)))
    [fault] = read_rows(portfolio, schema.fault)
    assert (fault.fault, fault.first_day, fault.last_day) == ("no_data", get_day(0), get_day(3))
