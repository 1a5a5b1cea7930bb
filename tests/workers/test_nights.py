"""Which jobs the scheduler queues, and what a nightly job assesses."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest

from portfolio.simulate import Unit
from portfolio.storage.database import schema
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import queue
from portfolio.storage.results import follow_up
from portfolio_workers import Portfolio
from portfolio_workers.demo import write_export
from portfolio_workers.jobs import scheduler
from portfolio_workers.pipeline import planning
from tests.support.workspaces import (
    create_workspace,
    get_day,
    get_morning_after,
    make_stuck_sensor_faults,
    read_results,
    read_rows,
    simulate_runs,
    store_trend,
)

RUNS = simulate_runs("a/healthy", Unit("b/stuck", faults=make_stuck_sensor_faults(get_day(2))))


def get_days_assessed_by(portfolio, outcome):
    return [
        (row.machine, row.day)
        for row in read_rows(portfolio, schema.evidence)
        if row.job_id == outcome.job_id
    ]


def test_missed_nights_are_caught_up_and_agree_with_a_backfill(tmp_path, database_url):
    backfilled = create_workspace(tmp_path / "backfilled", RUNS)
    backfilled.backfill()
    with create_workspace(tmp_path / "site", RUNS, last=None, database_url=database_url) as portfolio:
        for last, new_days in ((0, 1), (1, 1), (6, 5), (6, 0), (9, 3)):
            for run in RUNS:
                store_trend(portfolio, run, last=get_day(last))
            assert (
                len(get_days_assessed_by(portfolio, portfolio.catch_up(get_morning_after(get_day(last)))))
                == 2 * new_days
            )
    assert read_results(portfolio) == read_results(backfilled)


def test_late_data_redoes_only_its_day_and_the_next_days_lookback(tmp_path, database_url):
    with create_workspace(tmp_path / "site", RUNS, database_url=database_url) as portfolio:
        portfolio.catch_up(get_morning_after(get_day(9)))
        store_trend(portfolio, RUNS[1])
        store_trend(portfolio, RUNS[0], get_day(3), get_day(3), add=0.5)
        redone = get_days_assessed_by(portfolio, portfolio.catch_up(get_morning_after(get_day(9))))
        assert redone == [("a/healthy", get_day(3)), ("a/healthy", get_day(4))]
        caught_up = read_results(portfolio)
        portfolio.backfill()
    assert read_results(portfolio) == caught_up


@pytest.mark.parametrize(("change", "hours"), [(date(2026, 3, 8), 23), (date(2025, 11, 2), 25)])
def test_each_local_day_is_analysed_exactly_once_across_a_dst_change(tmp_path, change, hours):
    zones = {"chicago": "America/Chicago", "adelaide": "Australia/Adelaide", "havana": "America/Havana"}
    units = [Unit(f"{name}/x", timezone=zone) for name, zone in zones.items()]
    runs, analysed = simulate_runs(*units, first=change - timedelta(2), days=6), []
    with create_workspace(tmp_path, runs) as portfolio:
        start = datetime.combine(change, datetime.min.time(), UTC)
        for time in (start + timedelta(minutes=30 * n) for n in range(2 * 60)):
            if scheduler.find_overdue_buildings(portfolio, time):
                done = get_days_assessed_by(portfolio, portfolio.catch_up(time))
                assert all(day < planning.get_local_date(zones[name[:-2]], time) for name, day in done)
                analysed += done
    days = planning.list_days_between(change - timedelta(2), change + timedelta(1))
    assert sorted(analysed) == [(f"{name}/x", day) for name in sorted(zones) for day in days]
    for name in zones:
        times = portfolio.series(f"{name}/x").query("point == 'supply_air_temp'").time
        assert set(times.diff().dropna()) == {timedelta(minutes=15)}
    assert portfolio.series("chicago/x", change, change).time.nunique() == 4 * hours


def test_a_building_without_data_has_one_fault_and_no_job_until_data_arrive(tmp_path, database_url):
    with create_workspace(
        tmp_path / "site", RUNS[:1], last=get_day(2), database_url=database_url
    ) as portfolio:
        job_count = 0
        for number in range(2, 9):
            if scheduler.find_overdue_buildings(portfolio, get_morning_after(get_day(number))):
                portfolio.catch_up(get_morning_after(get_day(number)))
                job_count += 1
        assert job_count == 2
        assert list(portfolio.faults().fault) == ["no_data"]
        store_trend(portfolio, RUNS[0])
        assert scheduler.find_overdue_buildings(portfolio, get_morning_after(get_day(9)))
        portfolio.catch_up(get_morning_after(get_day(9)))
    assert portfolio.faults().empty
    assert len(portfolio.coverage()) == 10


def test_new_machines_are_trained_and_retrained_when_due_or_after_a_false_alarm(tmp_path):
    runs = simulate_runs(Unit("a/x", faults=make_stuck_sensor_faults(get_day(8), get_day(9))), days=12)
    with create_workspace(tmp_path, runs, (get_day(0), get_day(6)), retrain_days=3) as portfolio:

        def is_trained_after(number):
            portfolio.catch_up(get_morning_after(get_day(number)))
            return read_rows(portfolio, schema.machine)[0].trained_at == get_morning_after(get_day(number))

        assert [is_trained_after(number) for number in (6, 7, 8, 9, 10)] == [True, False, False, True, False]
        assert read_rows(portfolio, schema.machine_day)[0].model_id
        assert all(str(get_day(8)) not in model.baseline_days for model in read_rows(portfolio, schema.model))
        with portfolio.database.write() as connection:
            step = follow_up.Step(action="false_alarm", joins_baseline=True)
            follow_up.record_step(connection, read_rows(portfolio, schema.fault)[0].id, step, "me")
        assert is_trained_after(11)


def test_retention_prunes_old_series_and_keeps_their_faults(tmp_path, database_url):
    with create_workspace(tmp_path / "site", RUNS, database_url=database_url) as portfolio:
        portfolio.catch_up(get_morning_after(get_day(9)))
    assert portfolio.series("b/stuck").time.min().date() == get_day(0)
    faults = portfolio.faults()
    Portfolio(portfolio.directory, database_url=database_url, series_retention_days=3).catch_up(
        get_morning_after(get_day(9))
    )
    assert portfolio.series("b/stuck").time.min().date() == get_day(7)
    assert portfolio.faults().equals(faults)


def test_concurrent_ticks_queue_one_job(tmp_path, database_url):
    portfolio = create_workspace(tmp_path / "site", RUNS, database_url=database_url)
    _ = portfolio.database
    with ThreadPoolExecutor(4) as pool:
        ready = list(pool.map(lambda _: scheduler.run_tick(portfolio, get_utc_now()), range(8)))
    [job] = read_rows(portfolio, schema.job)
    assert ready == [[job.id]] * 8


def test_a_cancelled_night_is_queued_again_only_after_a_delay(tmp_path):
    portfolio = create_workspace(tmp_path, RUNS)
    [night] = scheduler.run_tick(portfolio, get_utc_now())
    with portfolio.database.write() as connection:
        queue.cancel_job(connection, night)
    assert not scheduler.run_tick(portfolio, get_utc_now())
    assert scheduler.run_tick(portfolio, get_utc_now() + scheduler.RETRY_DELAY)


def test_a_file_that_cannot_be_moved_delays_no_nightly_job(tmp_path):
    portfolio = create_workspace(tmp_path, RUNS, last=None, tick_seconds=1e-9)
    (inbox := tmp_path / "inbox").mkdir()
    (inbox / "done").touch()
    write_export(RUNS[0], inbox)
    scheduler.run_tick(portfolio, get_utc_now())
    ingest, night = portfolio.work()
    assert "cannot move" in str(ingest.failures)
    assert not night.failures
    assert "healthy" in set(portfolio.coverage(equipment="a").status)
