"""One attempt at a job: its lease, its progress and its outcome."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from sqlalchemy.exc import DBAPIError

from portfolio.core.equipment import Building, Equipment
from portfolio.core.errors import InputError
from portfolio.storage.jobs import queue
from portfolio.storage.jobs.kinds import JobKind, JobOrigin, JobState
from portfolio.storage.jobs.leases import Lease, LeaseLostError
from portfolio.storage.ownership import claim_database
from portfolio.storage.results import catalog, follow_up, model_registry
from portfolio.storage.workspace import Workspace
from portfolio_workers.error_messages import format_error, is_expected_error
from portfolio_workers.runtime.dask_cluster import Cluster
from portfolio_workers.runtime.task_context import TaskContext
lazy from portfolio_workers.runtime.task_pool import TaskPool

log = logging.getLogger(__name__)
RENEWALS_PER_LEASE = 5
MAX_RENEWAL_INTERVAL_SECONDS = 2  # a renewal also records progress and detects cancellation
MAX_MESSAGE_ITEMS = 5  # failures and notes in the job's row; the log has them all


@dataclass
class Outcome:
    """What a job did. Detected faults are results, not failures."""

    job_id: int
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the reason, by machine id or file name


class Job:
    def __init__(
        self, workspace: Workspace, cluster: Cluster, lease: Lease, now: datetime, show_progress: bool
    ) -> None:
        self.workspace, self.database, self.lease, self.now = workspace, workspace.database, lease, now
        self.outcome = Outcome(lease.job_id)
        self._cluster, self._is_lease_lost = cluster, False
        self._counts = {"done": 0, "total": 0}
        self._progress = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=Console(stderr=True),
            disable=not show_progress,
            redirect_stdout=False,
        )
        with self.database.read() as connection:
            self.row = queue.get_job(connection, lease.job_id)
        self.kind = JobKind(self.row.kind)

    @cached_property
    def buildings(self) -> dict[str, Building]:
        """The buildings of portfolio.toml, with the sensitivities that users set in the web app."""
        buildings = self.workspace.config.buildings
        with self.database.write() as connection:
            catalog.register_equipment(connection, buildings.values(), self.lease.job_id)
            sensitivities = follow_up.load_sensitivities(connection)

        def apply_sensitivity(machine: Equipment) -> Equipment:
            return replace(machine, sensitivity=sensitivities.get(machine.id, machine.sensitivity))

        return {
            name: replace(building, machines=tuple(map(apply_sensitivity, building.machines)))
            for name, building in buildings.items()
        }

    @property
    def machines(self) -> list[Equipment]:
        """The machines that the job targets, grouped by building."""
        targets = set(self.workspace.resolve_targets(self.row.targets))
        machines = (machine for building in self.buildings.values() for machine in building.machines)
        return [machine for machine in machines if not targets or {machine.id, machine.building} & targets]

    @contextmanager
    def open_task_pool(self, estimated_seconds: float, task_count: int) -> Iterator[TaskPool]:
        """Yield a task pool on a cluster sized for the work. The block ends when all its tasks have."""
        with self.database.read() as connection:
            classifier_id = model_registry.get_classifier_id(connection)
        urls = self.workspace.database_url, self.workspace.store_url
        context = TaskContext(*urls, self.lease, self.now, classifier_id)
        client = self._cluster.get_client(estimated_seconds, task_count)
        pool = TaskPool(client, context, self.kind.priority, self.check_lease)
        try:
            yield pool
            pool.wait_for_completion()
        finally:
            pool.release_futures()

    @contextmanager
    def track_progress(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that advances the terminal's progress bar and the count in the job's row."""
        self._counts = {"done": 0, "total": total}
        bar_id = self._progress.add_task(title, total=total)

        def advance(count: int) -> None:
            self._counts["done"] += count
            self._progress.advance(bar_id, count)

        with self._progress if total and not self._progress.disable else nullcontext():
            yield advance
        self._progress.remove_task(bar_id)

    def check_lease(self) -> None:
        """Raise LeaseLostError if the last renewal failed."""
        if self._is_lease_lost:
            raise LeaseLostError(f"job {self.lease.job_id} was cancelled, or taken over by another runner")

    def run(self, handler: Callable[[Job], None], lease_seconds: float) -> Outcome:
        """Call `handler` while renewing the lease, and record how it ended. Its exceptions propagate."""
        log_fields = {"job": self.lease.job_id, "kind": self.kind, "attempt": self.lease.attempt}
        log.info("job started", extra=log_fields)
        try:
            with self._renew_lease_periodically(lease_seconds):
                self.workspace.check_store()
                claim_database(self.workspace)
                handler(self)
            self._record_outcome()
        except BaseException as error:
            with suppress(DBAPIError):  # the lease will expire instead
                self._record_error(error)
            log.warning(
                "job stopped: %s",
                format_error(error),
                exc_info=not is_expected_error(error),
                extra=log_fields,
            )
            raise
        for name, reason in self.outcome.failures.items():
            log.warning("%s failed: %s", name, reason, extra=log_fields)
        totals = {"done": self._counts["done"], "failures": len(self.outcome.failures)}
        log.info("job finished", extra=log_fields | totals)
        return self.outcome

    def _record_outcome(self) -> None:
        failures = self.outcome.failures
        items = [*(f"{name}: {reason}" for name, reason in failures.items()), *self.outcome.notes]
        if len(items) > MAX_MESSAGE_ITEMS:
            items[MAX_MESSAGE_ITEMS:] = [f"and {len(items) - MAX_MESSAGE_ITEMS:,} more"]
        # A file name may hold bytes that are not UTF-8.
        message = "; ".join(items).encode(errors="replace").decode()
        state = JobState.FAILED if failures else JobState.DONE
        with self.database.write() as connection:
            self.lease.finish(connection, state, message=message, failures=len(failures), **self._counts)

    def _record_error(self, error: BaseException) -> None:
        with self.database.write() as connection:
            if self.row.origin != JobOrigin.DIRECT and not isinstance(error, InputError):
                self.lease.requeue_with_backoff(connection, format_error(error))
            else:
                state = JobState.CANCELLED if isinstance(error, KeyboardInterrupt) else JobState.FAILED
                self.lease.finish(connection, state, message=format_error(error), **self._counts)

    @contextmanager
    def _renew_lease_periodically(self, lease_seconds: float) -> Iterator[None]:
        stopped = threading.Event()

        def renew_until_stopped() -> None:
            while not stopped.wait(min(lease_seconds / RENEWALS_PER_LEASE, MAX_RENEWAL_INTERVAL_SECONDS)):
                with suppress(DBAPIError), self.database.write() as connection:
                    self._is_lease_lost = not self.lease.renew(connection, lease_seconds, **self._counts)

        threading.Thread(target=renew_until_stopped, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
