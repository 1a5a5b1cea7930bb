"""The Python API. Imports are lazy, so that a listing loads neither Dask nor torch."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

lazy import numpy as np
lazy import pandas
lazy import xarray
lazy from distributed import Client

from portfolio.core.errors import InputError
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import leases, queue
from portfolio.storage.jobs.kinds import JobKind, JobOrigin
from portfolio.storage.results import catalog, queries
from portfolio.storage.workspace import Workspace
from portfolio_workers.runtime.dask_cluster import Cluster
lazy from portfolio.ingest import ingest
lazy from portfolio.ingest.labels import read_labels
lazy from portfolio.ingest.report import IngestReport
lazy from portfolio.reporting.html_report import write_report
lazy from portfolio.storage.ownership import claim_database
lazy from portfolio.storage.rename import rename_with_history
lazy from portfolio.storage.results.model_registry import find_equipment_due_for_training
lazy from portfolio.storage.results.training_history import save_labels
lazy from portfolio_workers.jobs.evaluation import Evaluation, evaluate_against_labels
lazy from portfolio_workers.jobs.nightly import run_nightly_job, run_retraining_job
lazy from portfolio_workers.jobs.pull_sources import run_pull_job
lazy from portfolio_workers.jobs.registry import run_queued_jobs
lazy from portfolio_workers.jobs.runner import Job, Outcome
lazy from portfolio_workers.jobs.training import run_training_job
lazy from portfolio_workers.pipeline.orchestration import run_backfill_job, run_single_day_job

TargetNames = str | Iterable[str] | None  # "building" or "building/machine"; None is all
DateLike = date | str | None  # a local day
ListingName = Literal["faults", "coverage", "scores"]

# No other runner waits to take over a direct job, so its lease can outlast a long write to SQLite.
DIRECT_LEASE_FACTOR = 10
_FLOAT_COLUMNS = ("magnitude", "fdr", "far", "mae", "smallest_bias")


class Portfolio(Workspace):
    """A workspace and its operations.

    Keyword arguments are settings, such as `database_url`, `dask_address` or `workers`; `client` is a Dask
    client of your own. Inside a `with` block, calls share one local cluster and its cached models.
    """

    def __init__(
        self,
        folder: str | Path = ".",
        *,
        client: Client | None = None,
        progress: bool = False,
        **settings: object,
    ) -> None:
        super().__init__(folder, **settings)
        self._cluster = Cluster(self.settings, client)
        self._show_progress, self._keeps_cluster = progress, False

    def __enter__(self) -> Self:
        self._keeps_cluster = True
        return self

    def __exit__(self, *_: object) -> None:
        self._keeps_cluster = False
        self._cluster.close()

    def ingest(
        self, paths: str | Path | Iterable[str | Path], equipment: str | None = None, **options: Any
    ) -> IngestReport:
        """Add exports to the cubes, and return a printable report of what was read."""
        files = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
        return ingest(self.config, self.cubes, files, equipment, **options)

    def pull(
        self, equipment: TargetNames = None, first: DateLike = None, start_over: bool = False
    ) -> Outcome:
        """Read new samples from the live sources, and read again from `first` if it is given.

        `start_over` replaces the stored telemetry with the source's history.
        """
        return self._run_job(JobKind.PULL, partial(run_pull_job, start_over=start_over), equipment, first)

    def train(
        self,
        equipment: TargetNames = None,
        last: DateLike = None,
        labels: str | Path | None = None,
        valid_from: DateLike = None,
    ) -> Outcome:
        """Train machines on their baselines.

        Args:
            last: The last day that training may use.
            labels: A file of labelled days. They are stored, and also fine-tune the classifier.
            valid_from: The first day that the models assess. By default, analysed days keep their models.
        """
        valid_from, last = _parse_date(valid_from), _parse_date(last)
        if valid_from and last and valid_from > last:
            raise InputError(
                f"valid_from, {valid_from}, is after the last training day, {last}; leave one out"
            )
        targets = self.resolve_targets(equipment)
        if labels:
            new_labels = read_labels(Path(labels), self.config)
            self._check_writable()
            with self.database.write() as connection:
                save_labels(connection, new_labels)
        return self._run_job(JobKind.TRAIN, run_training_job, targets, valid_from, last)

    def run(self, day: DateLike = None, equipment: TargetNames = None) -> Outcome:
        """Analyse one day: by default, each building's last complete day."""
        return self._run_job(JobKind.RUN, run_single_day_job, equipment, day, day)

    def backfill(
        self, first: DateLike = None, last: DateLike = None, equipment: TargetNames = None
    ) -> Outcome:
        """Analyse a range of days, each with the model valid on it: by default, all stored days."""
        return self._run_job(JobKind.BACKFILL, run_backfill_job, equipment, first, last)

    def catch_up(self, now: datetime | None = None) -> Outcome:
        """Do what the service would at `now`: train new machines, analyse missed and late days, retrain."""
        now = now or get_utc_now()
        outcome = self._run_job(JobKind.NIGHT, run_nightly_job, now=now)
        with self.database.read() as connection:
            is_retraining_due = bool(
                find_equipment_due_for_training(connection, now, self.settings.retrain_days)
            )
        if is_retraining_due:
            retraining = self._run_job(JobKind.TRAIN, run_retraining_job, now=now)
            outcome.notes += retraining.notes
            outcome.failures |= retraining.failures
        return outcome

    def queue_backfill(
        self,
        first: DateLike = None,
        last: DateLike = None,
        equipment: TargetNames = None,
        at: datetime | None = None,
    ) -> int:
        """Queue a backfill for the service, and return the job's id."""
        targets = self.resolve_targets(equipment)
        with self.database.write() as connection:
            return queue.queue_backfill(connection, targets, _parse_date(first), _parse_date(last), at)

    def work(self) -> list[Outcome]:
        """Run the queued jobs that are ready, in this process, without the service."""
        self._check_writable()
        with self._use_cluster():
            return run_queued_jobs(self, self._cluster, self._show_progress)

    def rename(self, old: str, new: str) -> str:
        """Rename a building, or a machine given as "building/name", with its history. Return the new name."""
        try:
            return rename_with_history(self, old, new).new
        finally:
            vars(self).pop("config", None)  # portfolio.toml is read again on next use

    def adopt(self) -> None:
        """Make this the workspace of its database, although the database has recorded another."""
        self.check_store()
        claim_database(self, force=True)

    def faults(
        self, first: DateLike = None, last: DateLike = None, equipment: TargetNames = None
    ) -> pandas.DataFrame:
        """Return one row per fault interval that overlaps the days."""
        return self._build_frame("faults", first, last, equipment)

    def coverage(
        self, first: DateLike = None, last: DateLike = None, equipment: TargetNames = None
    ) -> pandas.DataFrame:
        """Return one row per equipment-day, with its status."""
        return self._build_frame("coverage", first, last, equipment)

    def series(self, equipment: str, first: DateLike = None, last: DateLike = None) -> pandas.DataFrame:
        """Return a machine's measured, expected and corrected values, one row per sample and sensor."""
        machine_id, timezone = self._resolve_machine(equipment)
        with self.database.read() as connection:
            days = queries.stream_sample_batches(connection, machine_id, *_parse_date_range(first, last))
            times, points, values = map(np.concatenate, zip(queries.EMPTY_SAMPLE_BATCH, *days, strict=True))
        index = pandas.to_datetime(times, unit="s", utc=True).tz_convert(timezone).as_unit("us")
        columns = dict(zip(queries.VALUE_COLUMNS, values.T, strict=True))
        return pandas.DataFrame({"time": index, "point": points} | columns)

    def scores(self, equipment: TargetNames = None) -> pandas.DataFrame:
        """Return each model's FDR and FAR on held-out days with injected faults, one row per sensor."""
        return self._build_frame("scores", None, None, equipment)

    def evaluate(
        self, labels: str | Path, first: DateLike = None, last: DateLike = None, equipment: TargetNames = None
    ) -> Evaluation:
        """Score the results against labelled days, analysing any that have none, and store the scores."""
        targets, days = self.resolve_targets(equipment), _parse_date_range(first, last)
        return evaluate_against_labels(
            self, Path(labels), targets, *days, lambda ids: self.backfill(equipment=ids)
        )

    def cube(self, building: str) -> xarray.Dataset:
        """Return a building's telemetry as a lazy, Dask-backed dataset."""
        return self.cubes.open_dataset(self.config.get_building(building))

    def report(self, out: str | Path, day: DateLike = None) -> None:
        write_report(self, Path(out), _parse_date(day))

    @contextmanager
    def open_listing(
        self, name: ListingName, first: DateLike = None, last: DateLike = None, equipment: TargetNames = None
    ) -> Iterator[queries.Listing]:
        """Stream the rows of `faults`, `coverage` or `scores`. `equipment` may name retired machines."""
        first, last = _parse_date_range(first, last)
        if (self.directory / "portfolio.toml").exists():
            _ = self.config  # every command reports an error in it
        targets = self._resolve_stored_targets(equipment)
        with self.database.read() as connection:
            if name == "scores":
                yield queries.list_model_scores(connection, targets)
            else:
                list_rows = queries.list_fault_intervals if name == "faults" else queries.list_coverage
                yield list_rows(connection, targets, first, last)

    @contextmanager
    def open_series_listing(
        self, equipment: str, first: DateLike = None, last: DateLike = None
    ) -> Iterator[queries.Listing]:
        """Stream the rows of `series`."""
        machine_id, timezone = self._resolve_machine(equipment)
        with self.database.read() as connection:
            yield queries.list_series(connection, machine_id, timezone, *_parse_date_range(first, last))

    def list_retired(self) -> list[str]:
        """Return the ids of the machines that the last job no longer found in portfolio.toml."""
        with self.database.read() as connection:
            return sorted(catalog.get_equipment_ids(connection, retired=True))

    def _resolve_stored_targets(self, names: TargetNames) -> list[str]:
        """Like `resolve_targets`, but also accept the names that only the database knows."""
        if not (names := [names] if isinstance(names, str) else list(names or ())):
            return []
        with self.database.read() as connection:
            stored_ids = catalog.get_equipment_ids(connection)
        stored_names = stored_ids | {machine_id.partition("/")[0] for machine_id in stored_ids}
        return [name if name in stored_names else self.resolve_targets(name)[0] for name in names]

    def _resolve_machine(self, name: str) -> tuple[str, str]:
        """Return the id and the timezone of a configured or retired machine."""
        config = self.config
        with self.database.read() as connection:
            if timezone := catalog.get_timezone(connection, name):
                return name, timezone
        machine = config.get_machine(name)
        return machine.id, machine.timezone

    def _build_frame(
        self, name: ListingName, first: DateLike, last: DateLike, equipment: TargetNames
    ) -> pandas.DataFrame:
        with self.open_listing(name, first, last, equipment) as listing:
            frame = pandas.DataFrame(listing.rows, columns=listing.columns)
        return frame.astype({column: float for column in _FLOAT_COLUMNS if column in frame})

    def _check_writable(self) -> None:
        """Refuse another workspace's database before a job is recorded in it, or claimed from it."""
        self.check_store()
        claim_database(self)

    def _run_job(
        self,
        kind: JobKind,
        handler: Callable[[Job], None],
        equipment: TargetNames = None,
        first: DateLike = None,
        last: DateLike = None,
        now: datetime | None = None,
    ) -> Outcome:
        if not self.config.machines:
            raise InputError("portfolio.toml names no equipment; add some, or run `portfolio init FILE…`")
        first, last = _parse_date_range(first, last)
        scope = {"targets": self.resolve_targets(equipment) or None, "first_day": first, "last_day": last}
        self._check_writable()
        lease_seconds = DIRECT_LEASE_FACTOR * self.settings.lease_seconds
        with self.database.write() as connection:
            leases.expire_leases(connection)
            job_id = queue.insert_job(connection, kind, JobOrigin.DIRECT, **scope)
            lease = leases.start_job(connection, job_id, lease_seconds)
        assert lease
        with self._use_cluster():
            job = Job(self, self._cluster, lease, now or get_utc_now(), self._show_progress)
            return job.run(handler, lease_seconds)

    @contextmanager
    def _use_cluster(self) -> Iterator[None]:
        try:
            yield
        finally:
            if not self._keeps_cluster:
                self._cluster.close()


def _parse_date_range(first: DateLike, last: DateLike) -> tuple[date | None, date | None]:
    days = _parse_date(first), _parse_date(last)
    queue.validate_date_order(*days)
    return days


def _parse_date(day: DateLike) -> date | None:
    if isinstance(day, datetime):
        return day.date()
    try:
        return date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise InputError(f"{day!r} is not a day; write it as YYYY-MM-DD") from None
