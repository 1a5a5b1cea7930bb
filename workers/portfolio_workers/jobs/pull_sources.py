"""The `pull` job: copy new samples from the live sources into the cubes.

A machine's cursor advances only after its samples are stored, and storing is idempotent, so a pull that is
killed or fails resumes without loss.
"""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import batched

from portfolio.config.loader import PortfolioConfig
from portfolio.config.sources import LiveSourceConfig, get_live_source_configs
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list
from portfolio.core.timeseries import get_day_bounds
from portfolio.storage.jobs import queue
from portfolio.storage.jobs.kinds import JobKind, JobOrigin
from portfolio.storage.jobs.source_cursors import SourceCursor, load_cursors, save_cursors
from portfolio.storage.workspace import Workspace
from portfolio_workers.error_messages import format_error
from portfolio_workers.pipeline import planning
lazy from portfolio.ingest import ingest_samples
lazy from portfolio.ingest.report import RefusedError
lazy from portfolio.ingest.sources.connector import Connector, SourceError, SourceUnavailableError, read_pages
lazy from portfolio.ingest.sources.interfaces import SampleBatch
lazy from portfolio.ingest.sources.live import create_connector
lazy from portfolio_workers.jobs.runner import Job

log = logging.getLogger(__name__)
DEFAULT_HISTORY = timedelta(days=365)
# A cursor waits at a machine's last sample, since an offline controller may upload later, but only this long.
MAX_CURSOR_LAG = timedelta(days=30)
OUTAGE_RETRY_DELAY = timedelta(minutes=15)
MACHINES_PER_REQUEST = 20
SAMPLES_PER_WRITE = 500_000  # pages are accumulated, because each write re-encodes a month of each cube


def get_current_cursors(workspace: Workspace) -> dict[str, SourceCursor]:
    """Return the cursor of each machine that has a source. A changed mapping gives a new, empty cursor."""
    config = workspace.config
    if not any(source_config.source for source_config in config.source_configs.values()):
        return {}
    sources = get_live_source_configs(config)
    with workspace.database.read() as connection:
        stored = load_cursors(connection)
    cursors = {}
    for machine_id, source_config in config.source_configs.items():
        if source_config.source:
            fingerprint = _compute_fingerprint(config, machine_id, sources[source_config.source])
            is_current = machine_id in stored and stored[machine_id].fingerprint == fingerprint
            cursors[machine_id] = stored[machine_id] if is_current else SourceCursor(machine_id, fingerprint)
    return cursors


def _compute_fingerprint(config: PortfolioConfig, machine_id: str, source: LiveSourceConfig) -> str:
    """Hash the settings that determine which samples a machine gets, and how they are read."""
    source_config = config.source_configs[machine_id]
    settings = (
        source_config.source,
        source_config.exported_as,
        source.model_dump(include={"start", "query", "filter", "timezone", "epoch_unit"}),
        source_config.exports.model_dump(exclude_defaults=True),
        sorted(
            (name, point.model_dump(exclude_defaults=True)) for name, point in source_config.sources.items()
        ),
    )
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]


def find_machines_due_for_pull(workspace: Workspace, now: datetime) -> set[str]:
    """Return the machines not pulled since their last night became due, or whose retry is due."""
    delay_hours, machine_ids = workspace.settings.night_delay_hours, set()
    for machine_id, cursor in get_current_cursors(workspace).items():
        timezone = workspace.config.get_machine(machine_id).timezone
        last_day = planning.get_last_complete_day(timezone, now, delay_hours)
        if (
            cursor.attempted_at is None
            or planning.get_last_complete_day(timezone, cursor.attempted_at, delay_hours) < last_day
            or (cursor.retry_at and cursor.retry_at <= now)
        ):
            machine_ids.add(machine_id)
    return machine_ids


def run_pull_job(job: Job, start_over: bool = False) -> None:
    """Pull the job's machines up to `job.now`, from their cursors or from the job's first day if earlier.

    `start_over` discards each machine's stored telemetry when its first samples arrive.
    """
    workspace, is_scheduled = job.workspace, job.row.origin == JobOrigin.SCHEDULE
    sources, cursors = get_live_source_configs(workspace.config), get_current_cursors(workspace)
    selected_ids = find_machines_due_for_pull(workspace, job.now) if is_scheduled else cursors.keys()
    machines_by_source = defaultdict(list)
    for machine in job.machines:
        if machine.id in selected_ids:
            machines_by_source[str(workspace.config.source_configs[machine.id].source)].append(machine)
    if not machines_by_source and not is_scheduled:
        raise InputError('nothing to pull: add source = "NAME" to the equipment that [sources.NAME] feeds')
    with job.track_progress("Pulling", sum(map(len, machines_by_source.values()))) as advance:
        for name, machines in machines_by_source.items():
            _SourcePull(job, name, sources[name], cursors, machines, start_over).run()
            advance(len(machines))
    if is_scheduled and machines_by_source:
        with job.database.write() as connection:
            queue.schedule_job(connection, JobKind.NIGHT)


class _SourcePull:
    """One pull of one source."""

    def __init__(
        self,
        job: Job,
        name: str,
        source: LiveSourceConfig,
        cursors: dict[str, SourceCursor],
        machines: list[Equipment],
        start_over: bool,
    ) -> None:
        self._job, self._label, self._source, self._cursors = job, f"source {name}", source, cursors
        self._end = job.now.astimezone(UTC).replace(microsecond=0)
        self._ids_to_discard = {machine.id for machine in machines if start_over}
        self._ids_without_data = self._ids_to_discard | {m.id for m in machines if not self._has_cube(m)}
        for machine_id in self._ids_without_data:
            cursors[machine_id].pulled_until = None
        self._starts = {machine.id: self._get_start(machine) for machine in machines}
        self._machines = sorted(machines, key=lambda machine: self._starts[machine.id])
        self._sample_counts: dict[str, Counter[str]] = defaultdict(Counter)  # by machine id and point
        self._errors: dict[str, str] = {}  # by machine id
        self._stopped_ids: set[str] = set()  # machines whose cursors must not advance further
        self._finished_ids: set[str] = set()

    def _has_cube(self, machine: Equipment) -> bool:
        try:
            return self._job.workspace.cubes.open(machine) is not None
        except InputError:  # storing its samples reports the damage
            return True

    def _get_start(self, machine: Equipment) -> datetime:
        """Return the time from which to read the machine."""

        def get_local_midnight(day: date) -> datetime:
            return datetime.fromtimestamp(get_day_bounds(day, machine.timezone)[0], UTC)

        start = get_local_midnight(self._source.start or (self._end - DEFAULT_HISTORY).date())
        if pulled_until := self._cursors[machine.id].pulled_until:
            # Every step divides a UTC day, so no stored mean is replaced by that of a partial interval.
            day = (pulled_until - timedelta(seconds=self._source.overlap)).astimezone(UTC).date()
            resume_time = datetime.combine(day, time(), UTC)
            start = max(start, resume_time) if self._source.start else resume_time
        first_day = self._job.row.first_day
        return min(start, get_local_midnight(first_day)) if first_day else start

    def run(self) -> None:
        retry_at = None
        try:
            connector = create_connector(self._source, self._job.workspace.directory)
            group_size = MACHINES_PER_REQUEST if connector.can_select_points else len(self._machines)
            for machines in batched(self._machines, group_size, strict=False):
                self._pull_isolating_errors(connector, machines)
        except (InputError, SourceError) as error:
            self._fail([m for m in self._machines if m.id not in self._finished_ids], error)
            retry_at = (
                self._job.now + OUTAGE_RETRY_DELAY if isinstance(error, SourceUnavailableError) else None
            )
        for machine in self._machines:
            self._report_missing_points(machine)
            cursor = self._cursors[machine.id]
            cursor.attempted_at, cursor.error = self._job.now, self._errors.get(machine.id)
            cursor.retry_at = None if machine.id in self._finished_ids else retry_at
        self._save_cursors(self._machines)
        self._job.outcome.failures |= self._errors
        sample_count = sum(counts.total() for counts in self._sample_counts.values())
        self._job.outcome.notes.insert(
            0, f"Pulled {sample_count:,} samples of {len(self._sample_counts):,} machines from {self._label}"
        )

    def _pull_isolating_errors(self, connector: Connector, machines: Sequence[Equipment]) -> None:
        """Pull `machines` together; if the source rejects that, pull each alone so that only one fails."""
        point_ids = connector.select_points(self._job.workspace.config, machines)
        try:
            self._pull_pages(connector, point_ids, machines)
        except SourceUnavailableError:
            raise
        except SourceError as error:
            if len(machines) == 1 or not connector.can_select_points:
                self._fail(machines, error)
            else:
                for machine in machines:
                    self._pull_isolating_errors(connector, [machine])
        self._finished_ids.update(machine.id for machine in machines)

    def _pull_pages(self, connector: Connector, point_ids: set[str], machines: Sequence[Equipment]) -> None:
        start, page_duration = self._starts[machines[0].id], timedelta(seconds=self._source.page)
        pending: list[SampleBatch] = []
        read_until = start
        try:
            for read_until, batches in read_pages(connector, point_ids, start, self._end, page_duration):
                self._job.check_lease()
                pending += batches
                if read_until == self._end or sum(len(batch.times) for batch in pending) >= SAMPLES_PER_WRITE:
                    self._store_samples(machines, pending, read_until)
                    pending = []
        except SourceError:
            self._store_samples(machines, pending, read_until)
            raise

    def _store_samples(
        self, machines: Sequence[Equipment], batches: list[SampleBatch], read_until: datetime
    ) -> None:
        machines = [m for m in machines if self._starts[m.id] < read_until and m.id not in self._stopped_ids]
        if any(len(batch.times) for batch in batches):
            # Separate calls, because with `start_over` one refusal stops all the machines of a call.
            new_machines = [machine for machine in machines if machine.id in self._ids_to_discard]
            self._ingest([machine for machine in machines if machine not in new_machines], batches, False)
            for machine in new_machines:
                self._ingest([machine], batches, True)
        for machine in machines:
            cursor = self._cursors[machine.id]
            if cursor.pulled_until and machine.id not in self._stopped_ids:
                cursor.pulled_until = max(cursor.pulled_until, read_until - MAX_CURSOR_LAG)
        self._save_cursors(machines)

    def _ingest(self, machines: list[Equipment], batches: list[SampleBatch], start_over: bool) -> None:
        if not machines:
            return
        config, cubes = self._job.workspace.config, self._job.workspace.cubes
        try:
            report = ingest_samples(config, cubes, machines, batches, self._label, start_over=start_over)
        except RefusedError as error:
            report = error.report
        log.info("%s", report, extra={"job": self._job.lease.job_id})
        for refusal in report.refusals:
            for machine_id in [refusal.equipment] if refusal.equipment else [m.id for m in machines]:
                self._errors.setdefault(machine_id, refusal.message)
                # A refused point needs a new mapping, which resets the cursor. Anything else is read again.
                if start_over or not refusal.point:
                    self._stopped_ids.add(machine_id)
        for stored in report.machines:
            machine_id, cursor = stored.machine.id, self._cursors[stored.machine.id]
            self._ids_to_discard.discard(machine_id)
            if stored.start is not None and machine_id not in self._stopped_ids:
                self._sample_counts[machine_id].update(stored.sample_counts)
                last_sample_time = min(datetime.fromtimestamp(stored.end, UTC), self._end)
                cursor.pulled_until = max(cursor.pulled_until or last_sample_time, last_sample_time)

    def _report_missing_points(self, machine: Equipment) -> None:
        counts, since = self._sample_counts.get(machine.id, Counter()), self._starts[machine.id].date()
        if machine.id in self._errors:
            return
        if not counts and self._cursors[machine.id].pulled_until is None:
            self._errors[machine.id] = (
                f"{self._label} has no samples of its points since {since}; check each `column`, and `start`"
            )
        elif missing := [point for point in machine.points if not counts[point]]:
            self._job.outcome.notes.append(
                f"{machine.id}: no samples of {format_name_list(missing)} since {since}"
            )

    def _fail(self, machines: Iterable[Equipment], error: Exception) -> None:
        for machine in machines:
            self._errors[machine.id] = f"{self._label}: {format_error(error)}"

    def _save_cursors(self, machines: Iterable[Equipment]) -> None:
        with self._job.database.write() as connection:
            self._job.lease.check(connection)
            save_cursors(connection, [self._cursors[machine.id] for machine in machines])
