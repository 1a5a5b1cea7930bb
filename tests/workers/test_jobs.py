"""Queued jobs and their leases."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from portfolio.core.errors import InputError
from portfolio.simulate import Unit
from portfolio.storage.database import schema
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import leases, queue
from portfolio.storage.results import evidence
from portfolio_workers import Portfolio
from portfolio_workers.pipeline import assess, planning
from portfolio_workers.runtime.dask_cluster import Cluster
from tests.support.servers import wait_until
from tests.support.workspaces import (
    create_workspace,
    get_day,
    get_morning_after,
    make_stuck_sensor_faults,
    read_results,
    read_rows,
    simulate_runs,
)

RUNS = simulate_runs("a/healthy", Unit("a/frozen", faults=make_stuck_sensor_faults(get_day(2))), "b/healthy")


def run_in_transaction(database, action, *arguments):
    with database.write() as connection:
        return action(connection, *arguments)


def test_of_many_runners_one_gets_the_job(database):
    job_id = run_in_transaction(database, queue.queue_backfill)
    with ThreadPoolExecutor(4) as pool:
        claims = list(
            pool.map(lambda _: run_in_transaction(database, leases.claim_job, job_id, 60), range(8))
        )
    assert [claim for claim in claims if claim] == [leases.Lease(job_id, 1)]


def test_a_night_waits_for_its_ingest_but_never_for_a_backfill(database):
    first, _second = (run_in_transaction(database, queue.queue_backfill) for _ in "12")
    run_in_transaction(database, leases.claim_job, first, 60)
    ingest, night = (
        run_in_transaction(database, queue.insert_job, kind, "schedule") for kind in ("ingest", "night")
    )
    assert run_in_transaction(database, leases.list_runnable_jobs) == [ingest]
    lease = run_in_transaction(database, leases.claim_job, ingest, 60)
    with database.write() as connection:  # interrupted, and waiting to be tried again
        lease.requeue_with_backoff(connection, "its worker died")
        connection.execute(
            schema.job.update().filter_by(id=ingest).values(run_after=get_utc_now() + timedelta(1))
        )
    assert run_in_transaction(database, leases.list_runnable_jobs) == []
    run_in_transaction(database, run_in_transaction(database, leases.start_job, ingest, 60).finish, "done")
    assert run_in_transaction(database, leases.list_runnable_jobs) == [night]


def test_a_nights_tasks_have_priority_over_a_backfills_on_a_busy_cluster(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setattr(planning, "MIN_TASK_COST", 1)
    portfolio = create_workspace(tmp_path, RUNS, database_url=postgres_url)
    order, resumed, read_days = [], threading.Event(), assess.read_days

    def read_days_when_resumed(cubes, machine, dates):
        order.append("night" if len(dates) == 1 else "backfill")
        assert resumed.wait(30)
        return read_days(cubes, machine, dates)

    monkeypatch.setattr(assess, "read_days", read_days_when_resumed)
    with closing(Cluster(portfolio.settings)) as cluster, ThreadPoolExecutor(2) as pool:
        client = cluster.get_client(0, 1)
        tasks = client.cluster.scheduler.tasks
        shared = Portfolio(tmp_path, client=client, database_url=postgres_url)
        backfill = pool.submit(shared.backfill)
        wait_until(lambda: order and len(tasks) == 3, "the backfill's tasks", 30)
        night = pool.submit(shared.run, get_day(9))
        wait_until(lambda: len(tasks) == 6, "the night's tasks", 30)
        resumed.set()
        assert not night.result().failures | backfill.result().failures
    # Dask hands a worker one task beyond those that it is running.
    assert order[2:] == [*["night"] * 3, "backfill"] or order[1:4] == ["night"] * 3


def test_a_job_for_later_waits(database):
    run_in_transaction(database, queue.queue_backfill, (), None, None, get_utc_now() + timedelta(hours=1))
    assert run_in_transaction(database, leases.list_runnable_jobs) == []
    due_job_id = run_in_transaction(database, queue.queue_backfill)
    assert run_in_transaction(database, leases.list_runnable_jobs) == [due_job_id]


def test_a_runner_that_lost_its_lease_writes_nothing(tmp_path, database_url):
    portfolio = create_workspace(tmp_path / "site", RUNS, database_url=database_url)
    portfolio.run(get_day(0))
    database, before = portfolio.database, read_results(portfolio)
    job_id = portfolio.queue_backfill()
    expired_lease = run_in_transaction(database, leases.claim_job, job_id, -1)
    run_in_transaction(database, leases.expire_leases)
    assert run_in_transaction(database, leases.start_job, job_id, 60).attempt == 2
    with pytest.raises(leases.LeaseLostError):
        run_in_transaction(
            database,
            evidence.save_assessed_days,
            expired_lease,
            [evidence.AssessedDay("a", "a/healthy", get_day(0), "{}", 5)],
        )
    run_in_transaction(database, expired_lease.finish, "done")
    assert run_in_transaction(database, queue.get_job, job_id).state == "running"
    assert read_results(portfolio) == before


def test_a_job_that_always_dies_fails_after_the_last_attempt(database):
    job_id = run_in_transaction(database, queue.queue_backfill)
    while run_in_transaction(database, leases.start_job, job_id, -1):
        run_in_transaction(database, leases.expire_leases)
    job = run_in_transaction(database, queue.get_job, job_id)
    assert (job.state, job.attempt) == ("failed", leases.MAX_ATTEMPTS)


def test_a_retraining_that_is_retried_still_takes_only_the_machines_that_are_due(tmp_path, database_url):
    portfolio = create_workspace(tmp_path / "site", RUNS, database_url=database_url)
    job_id = run_in_transaction(portfolio.database, queue.insert_job, "train", "schedule")
    run_in_transaction(portfolio.database, queue.cancel_job, job_id)
    run_in_transaction(portfolio.database, queue.schedule_job, "train")
    run_in_transaction(portfolio.database, queue.retry_job, job_id)
    assert [outcome.failures for outcome in portfolio.work()] == [{}, {}]
    assert [machine.trained_at for machine in read_rows(portfolio, schema.machine)] == [None] * 3


def test_a_time_without_an_offset_is_this_hosts(database):
    job_id = run_in_transaction(database, queue.queue_backfill, (), None, None, datetime(2100, 1, 1))
    assert run_in_transaction(database, queue.get_job, job_id).run_after == datetime(2100, 1, 1).astimezone()


@pytest.fixture
def cancelled_backfill(tmp_path, database_url, monkeypatch):
    """A backfill that its user cancelled once its first task had committed."""
    monkeypatch.setattr(planning, "MIN_TASK_COST", 1)
    portfolio = create_workspace(tmp_path / "site", RUNS, database_url=database_url)
    job_id, save = portfolio.queue_backfill(), evidence.save_assessed_days

    def save_and_cancel(connection, *arguments):
        save(connection, *arguments)
        queue.cancel_job(connection, job_id)

    with monkeypatch.context() as patch:
        patch.setattr(evidence, "save_assessed_days", save_and_cancel)
        assert portfolio.work()[0].failures
    assert len(read_rows(portfolio, schema.evidence)) == 10
    return portfolio, job_id


def test_a_cancelled_backfill_resumes_where_it_stopped(cancelled_backfill, tmp_path):
    portfolio, job_id = cancelled_backfill
    run_in_transaction(portfolio.database, queue.retry_job, job_id)
    portfolio.work()
    job = run_in_transaction(portfolio.database, queue.get_job, job_id)
    assert (job.state, job.total) == ("done", 20)
    reference = create_workspace(tmp_path / "reference", RUNS)
    reference.backfill()
    assert read_results(portfolio) == read_results(reference)
    with pytest.raises(InputError, match="is done"):
        run_in_transaction(portfolio.database, queue.cancel_job, job_id)


def test_a_night_tracks_the_days_that_a_cancelled_backfill_left_but_not_a_live_ones(cancelled_backfill):
    portfolio, job_id = cancelled_backfill
    assert run_in_transaction(portfolio.database, evidence.get_pending_start_dates, None) == {"a": get_day(0)}
    run_in_transaction(portfolio.database, queue.retry_job, job_id)
    assert run_in_transaction(portfolio.database, evidence.get_pending_start_dates, None) == {}
    run_in_transaction(portfolio.database, queue.cancel_job, job_id)
    portfolio.catch_up(get_morning_after(get_day(9)))
    assert len(portfolio.coverage()) == 30
