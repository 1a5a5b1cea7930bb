"""The Celery app. It carries only ticks and job ids; the database records what is due and who runs it."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path

from celery import Celery
from kombu import Connection

from portfolio.config.tables import CONFIG_FILE_NAME
from portfolio.core.errors import InputError
from portfolio.reporting.digest import send_due_digests
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import leases
from portfolio.storage.jobs.kinds import JobKind
from portfolio.storage.workspace import Workspace
from portfolio_workers.error_messages import format_error, is_expected_error
from portfolio_workers.jobs import registry, scheduler
from portfolio_workers.runtime.dask_cluster import Cluster

log = logging.getLogger(__name__)
TICK_THREAD_COUNT = 3
WORKER_THREAD_COUNT = len({kind.queue for kind in JobKind}) + TICK_THREAD_COUNT


def create_celery_app(workspace: Workspace) -> Celery:
    settings = workspace.settings
    if not _is_valid_broker_url(settings.broker_url):
        raise InputError("the service needs PORTFOLIO_BROKER_URL, such as redis://127.0.0.1:6379/0")
    app = Celery("portfolio", broker=settings.broker_url, set_as_current=False)
    tick_options = {"expires": 2 * settings.tick_seconds}  # ticks must not accumulate while no worker runs
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
        beat_scheduler="celery.beat:Scheduler",  # the default keeps a pickle on disk
        beat_schedule={"tick": {"task": "tick", "schedule": settings.tick_seconds, "options": tick_options}},
    )

    @app.task(name="tick", shared=False)
    def run_tick() -> None:
        with _log_errors("a tick"):
            current_workspace = _load_current_workspace(workspace.directory)
            for job_id in scheduler.run_tick(current_workspace, get_utc_now()):
                run_job.delay(job_id)
            send_due_digests(current_workspace, get_utc_now())

    @app.task(name="job", shared=False)
    def run_job(job_id: int) -> None:
        with _log_errors(f"job {job_id}"), closing(Cluster(settings)) as cluster:
            if registry.run_queued_job(_load_current_workspace(workspace.directory), cluster, job_id):
                with workspace.database.read() as connection:
                    for next_job_id in leases.list_runnable_jobs(connection):
                        run_job.delay(next_job_id)

    return app


def _is_valid_broker_url(url: str | None) -> bool:
    """Celery itself would retry an invalid URL forever."""
    try:
        return url is not None and "://" in url and bool(Connection(url).transport)
    except ImportError, KeyError, ValueError:
        return False


@contextmanager
def _log_errors(description: str) -> Iterator[None]:
    """Log and suppress any error. Celery need not retry, because the next tick finds the same work due."""
    try:
        yield
    except Exception as error:
        log.error("%s failed: %s", description, format_error(error), exc_info=not is_expected_error(error))


def _load_current_workspace(directory: Path) -> Workspace:
    """Return the workspace, reloaded if portfolio.toml has changed, so that an edit needs no restart."""
    return _get_cached_workspace(directory, (directory / CONFIG_FILE_NAME).stat().st_mtime_ns)


@lru_cache(1)
def _get_cached_workspace(directory: Path, _modified_ns: int) -> Workspace:
    return Workspace(directory)
