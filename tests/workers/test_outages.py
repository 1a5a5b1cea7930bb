"""An outage of the store, Dask or a runner fails no machine and loses no work."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from distributed.core import Status

from portfolio.storage.database import schema
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import leases, queue
from portfolio.storage.store import Store, StoreUnavailableError
from portfolio_workers import Portfolio
from portfolio_workers.demo import write_export
from portfolio_workers.health_checks import run_health_checks
from portfolio_workers.jobs import registry, scheduler
from portfolio_workers.pipeline import assess
from portfolio_workers.runtime import dask_cluster, task_pool
from tests.support.servers import (
    ManagedProcess,
    RedisServer,
    S3Server,
    create_certificate,
    is_port_open,
    run_pgbouncer,
    wait_until,
)
from tests.support.workspaces import (
    PORTFOLIO_COMMAND,
    create_workspace,
    get_day,
    get_morning_after,
    read_results,
    read_rows,
    simulate_runs,
)

RUNS = simulate_runs("a/x", "b/y", days=3)


def run_check(portfolio, name):
    [result] = run_health_checks(portfolio, [name])
    return result


def get_job(portfolio, job_id):
    with portfolio.database.read() as connection:
        return queue.get_job(connection, job_id)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    with S3Server(tmp_path / "s3") as server:
        for name, value in (server.environment | {"AWS_MAX_ATTEMPTS": "1"}).items():
            monkeypatch.setenv(name, value)
        yield server
    type(server.filesystem).clear_instance_cache()  # the cached clients hold this server's address


@pytest.mark.slow
def test_an_s3_outage_refuses_no_file_and_its_work_is_done_on_return(tmp_path, s3):
    portfolio = create_workspace(
        tmp_path / "site", RUNS[:1], last=get_day(1), store_url="s3://fdd/site", tick_seconds=1e-9
    )
    portfolio.catch_up(get_morning_after(get_day(1)))
    results_before = read_results(portfolio)
    (inbox := portfolio.directory / "inbox").mkdir()
    path = write_export(RUNS[0], inbox)
    s3.kill()
    assert not run_check(portfolio, "store").ok
    for action in (lambda: portfolio.ingest(path), lambda: portfolio.cubes.read(RUNS[0].machine, 0, 1)):
        with pytest.raises(StoreUnavailableError, match="s3://fdd/site is unavailable"):
            action()
    [job_id] = scheduler.run_tick(portfolio, get_utc_now())
    registry.run_queued_job(portfolio, dask_cluster.Cluster(portfolio.settings), job_id)
    assert get_job(portfolio, job_id).state == "queued"
    assert list(inbox.iterdir()) == [path]
    assert read_results(portfolio) == results_before

    s3.start()
    wait_until(lambda: portfolio.work() and get_job(portfolio, job_id).state == "done", "the ingest")
    assert [path.parent.parent.name for path in inbox.rglob("*.csv")] == ["done"]
    statuses = portfolio.coverage().set_index("day").status
    assert statuses[get_day(2)] == "healthy"
    assert "failed" not in set(statuses)


@pytest.mark.slow
def test_a_mistyped_bucket_is_reported_and_never_created(tmp_path, s3):
    portfolio = create_workspace(tmp_path / "site", RUNS, last=None, store_url="s3://ffd/site")
    result = run_check(portfolio, "store")
    assert (result.ok, "bucket does not exist" in result.detail) == (False, True)
    for start_over in (False, True):
        with pytest.raises(StoreUnavailableError):
            portfolio.ingest(write_export(RUNS[0], tmp_path), start_over=start_over)
    assert s3.filesystem.ls("") == ["fdd"]
    assert run_check(Portfolio(tmp_path / "site", store_url="s3://fdd/site"), "store").ok
    assert s3.filesystem.find("fdd") == []


def test_status_creates_no_store_directory(tmp_path):
    portfolio = create_workspace(tmp_path / "site", RUNS, last=None, store_url=str(tmp_path / "mistyped"))
    assert not run_check(portfolio, "store").ok
    assert not (tmp_path / "mistyped").exists()


def test_an_unmounted_store_stops_jobs_and_ingests_until_it_is_back(tmp_path):
    portfolio = create_workspace(tmp_path / "site", RUNS)
    portfolio.backfill()
    results_before, store = read_results(portfolio), portfolio.directory / "store"
    store.rename(tmp_path / "unmounted")
    store.mkdir()
    for action in (portfolio.backfill, lambda: portfolio.ingest(write_export(RUNS[0], tmp_path))):
        with pytest.raises(StoreUnavailableError, match="has no cubes"):
            action()
    assert not run_check(portfolio, "store").ok
    assert read_results(portfolio) == results_before
    shutil.rmtree(store)
    (tmp_path / "unmounted").rename(store)
    assert not portfolio.backfill().failures


def test_an_outage_during_a_job_requeues_it_and_fails_no_day(tmp_path, monkeypatch):
    portfolio = create_workspace(tmp_path, RUNS)
    job_id = portfolio.queue_backfill()

    def raise_stale_mount(*_):
        with Store(portfolio.store_url).translate_errors():
            raise OSError(errno.ESTALE, "Stale file handle")

    with monkeypatch.context() as patch:
        patch.setattr(assess, "read_days", raise_stale_mount)
        portfolio.work()
    assert (get_job(portfolio, job_id).state, read_rows(portfolio, schema.evidence)) == ("queued", [])
    portfolio.work()
    assert list(portfolio.coverage().status) == ["healthy"] * 6


def test_paused_workers_fail_status_and_end_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(task_pool, "NO_WORKER_TIMEOUT_SECONDS", 0.5)
    with closing(dask_cluster.Cluster(Portfolio(tmp_path).settings)) as cluster:
        client = cluster.get_client(0, 1)
        portfolio = create_workspace(tmp_path, RUNS, dask_address=client.scheduler.address)
        assert run_check(portfolio, "workers").ok
        client.run(lambda dask_worker: setattr(dask_worker, "status", Status.paused))
        wait_until(lambda: not run_check(portfolio, "workers").ok, "the pause")
        assert "1 of 1 Dask workers are paused" in run_check(portfolio, "workers").detail
        with pytest.raises(ConnectionError, match="paused 1 of its workers"):
            portfolio.backfill()


@pytest.mark.slow
def test_a_worker_near_its_memory_limit_keeps_working(tmp_path):
    def allocate_most_of_the_limit(dask_worker):
        manager = dask_worker.memory_manager
        dask_worker.ballast = b"x" * (
            int(0.85 * manager.memory_limit) - dask_worker.monitor.get_process_memory()
        )

    with closing(dask_cluster.Cluster(Portfolio(tmp_path).settings)) as cluster:
        client = cluster.get_client(0, 1)
        environment = os.environ | {"PORTFOLIO_DASK_ADDRESS": client.scheduler.address}
        command = [*PORTFOLIO_COMMAND, "dask-worker", "--processes", "1", "--memory-limit", "500MB"]
        [local_address] = client.nthreads()
        with ManagedProcess(command, tmp_path / "log", env=environment):
            [address] = wait_until(lambda: client.nthreads().keys() - {local_address}, "the worker")
            client.run(allocate_most_of_the_limit, workers=[address])

            async def check_memory(dask_worker):
                await dask_worker.memory_manager.memory_monitor(dask_worker)
                return dask_worker.status.name, dask_worker.memory_manager.memory_limit

            assert client.run(check_memory, workers=[address]) == {address: ("running", 500_000_000)}
            assert client.submit(abs, -1, workers=[address]).result(60) == 1


def test_each_default_worker_process_gets_a_gigabyte(monkeypatch):
    monkeypatch.setattr(dask_cluster, "CPU_COUNT", 8)
    for gigabytes, expected in [(1, 1), (4, 3), (8, 7), (64, 8)]:
        monkeypatch.setattr(dask_cluster, "MEMORY_LIMIT", gigabytes * 2**30)
        assert dask_cluster.get_max_process_count() == expected


def test_backfills_work_behind_pgbouncer_in_transaction_mode(tmp_path, postgres, postgres_url):
    with run_pgbouncer(postgres) as port:
        url = postgres_url.replace(f":{postgres.port}/", f":{port}/")
        portfolio = create_workspace(tmp_path / "pooled", RUNS, database_url=url)
        with (
            portfolio.database.read() as first,
            portfolio.database.read() as second,
        ):  # two server connections
            assert (
                first.exec_driver_sql("SELECT pg_backend_pid()").one()
                != second.exec_driver_sql("SELECT pg_backend_pid()").one()
            )
        for _ in range(30):  # by default, psycopg prepares a statement after five committed executions
            with portfolio.database.write() as connection:
                assert queue.list_active_jobs(connection) == []
        assert not portfolio.backfill().failures
        direct = create_workspace(tmp_path / "direct", RUNS)
        direct.backfill()
        assert read_results(portfolio) == read_results(direct)


HUNG_JOB_SCRIPT = """
import pathlib, sys, time
from portfolio_workers.cli import main
from portfolio_workers.jobs import registry
registry.HANDLERS["backfill"] = lambda job: (pathlib.Path("started").touch(), time.sleep(600))
sys.argv[1:] = ["jobs", "work"]
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("number", "state"), [(signal.SIGHUP, "queued"), (signal.SIGKILL, "running")])
def test_the_next_jobs_work_resumes_the_job_of_one_that_was_hung_up(tmp_path, number, state):
    portfolio = create_workspace(tmp_path, RUNS)
    job_id = portfolio.queue_backfill()
    with subprocess.Popen(
        [sys.executable, "-c", HUNG_JOB_SCRIPT],
        cwd=tmp_path,
        env=os.environ | {"PORTFOLIO_LEASE_SECONDS": "3"},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
    ) as runner:
        wait_until((tmp_path / "started").exists, "the job to start")
        runner.send_signal(number)
    assert get_job(portfolio, job_id).state == state
    assert [outcome.failures for outcome in portfolio.work()] == [{}]
    assert get_job(portfolio, job_id).state == "done"


def test_jobs_work_does_not_wait_for_a_live_runner(tmp_path):
    portfolio = create_workspace(tmp_path, RUNS, last=None)
    job_id = portfolio.queue_backfill()
    with portfolio.database.write() as connection:
        lease = leases.claim_job(connection, job_id, 600)

    def renew_lease():
        with portfolio.database.write() as connection:
            return lease.renew(connection, 600)

    with ThreadPoolExecutor() as pool:
        outcomes = pool.submit(portfolio.work)
        wait_until(lambda: renew_lease() and outcomes.done(), "`work` to return")
    assert (outcomes.result(), get_job(portfolio, job_id).attempt) == ([], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subject_name", "options", "is_accepted"),
    [
        ("IP:127.0.0.1", "", False),
        ("IP:127.0.0.1", "?ssl_ca_certs={certificate}", True),
        ("DNS:another.example", "?ssl_ca_certs={certificate}", False),
        ("DNS:another.example", "?ssl_cert_reqs=none", True),
    ],
)
def test_rediss_verifies_the_certificate_and_host_name(tmp_path, subject_name, options, is_accepted):
    certificate, key = create_certificate(tmp_path, subject_name)
    with RedisServer(tmp_path, certificate, key) as server:
        wait_until(lambda: is_port_open(server.port), "Redis")
        portfolio = Portfolio(tmp_path, broker_url=server.url + options.format(certificate=certificate))
        result = run_check(portfolio, "broker")
    assert result.ok == is_accepted, result.detail
    assert is_accepted or "CERTIFICATE_VERIFY_FAILED" in result.detail
