"""The `ingest` job: store the inbox's files, on Dask when there are many."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

lazy from scipy.cluster.hierarchy import DisjointSet

from portfolio.config.loader import PortfolioConfig, parse_config
from portfolio.config.tables import CONFIG_FILE_NAME
from portfolio.core.errors import InputError
from portfolio.core.text import decode_text
from portfolio.ingest import ingest
from portfolio.ingest.report import RefusedError
from portfolio.ingest.sources.files.discovery import expand_zip
from portfolio.ingest.sources.files.routing import FileRouter
from portfolio.storage.jobs import queue
from portfolio.storage.jobs.kinds import JobKind
from portfolio.storage.telemetry.cube_store import CubeStore
from portfolio.storage.workspace import Workspace
from portfolio_workers.error_messages import (
    DATABASE_ERRORS,
    WORKER_CRASH_MESSAGE,
    format_error,
    is_expected_error,
)
from portfolio_workers.jobs.inbox_files import archive_files, get_file_version, list_pending_files
from portfolio_workers.jobs.runner import Job
from portfolio_workers.runtime.task_context import TaskContext
lazy from portfolio_workers.runtime.task_pool import TaskPool

log = logging.getLogger(__name__)
FILES_PER_TASK = 50
MAX_FILES_PER_INGEST = 1000
MAX_TASK_BYTES = 32 * 2**20  # Dask workers have no workspace, so a task carries its files' contents
ESTIMATED_SECONDS_PER_FILE = 0.05


class FileResult(NamedTuple):
    refusals: list[str]  # what in the file was not stored, and why
    storage_error: str | None = None  # a cube could not be written, so the file stays in the inbox


@dataclass(frozen=True)
class IngestTask:
    workspace_directory: Path  # need not exist on the worker's host
    config_text: str
    contents: dict[Path, bytes]


def ingest_inbox(job: Job) -> None:
    """Ingest and archive the pending files, then schedule a night job for the days that they changed."""
    _ = job.buildings  # an error in portfolio.toml must stop the job, not refuse its files
    inbox_ingest = _InboxIngest(job)
    inbox_ingest.run()
    with job.database.write() as connection:
        queue.schedule_job(connection, JobKind.NIGHT)
    if inbox_ingest.retryable_errors:  # an InputError fails the job; a requeued job would block the night
        raise InputError(inbox_ingest.retryable_errors[0])


class _InboxIngest:
    def __init__(self, job: Job) -> None:
        self._job, self._versions = job, list_pending_files(job.workspace)
        self._config_text = decode_text((job.workspace.directory / CONFIG_FILE_NAME).read_bytes())
        self.retryable_errors: list[str] = []

    def run(self) -> None:
        job, file_count = self._job, len(self._versions)
        with job.track_progress("Ingesting", file_count) as self._advance:
            batches = list(self._build_batches())
            if len(batches) > 1:
                with job.open_task_pool(file_count * ESTIMATED_SECONDS_PER_FILE, len(batches)) as pool:
                    for paths in batches:
                        pool.wait_for_capacity()
                        self._submit(pool, paths)
            elif batches:
                self._ingest_here(batches[0])
        job.outcome.notes.append(f"Read {file_count - len(job.outcome.failures)} of {file_count} files")

    def _build_batches(self) -> Iterator[list[Path]]:
        batch: list[Path] = []
        for paths in group_files_by_machine(self._job.workspace.config, list(self._versions)):
            is_full = len(batch) >= FILES_PER_TASK or self._sum_sizes(batch + paths) > MAX_TASK_BYTES
            if batch and is_full:
                yield batch
                batch = []
            batch += paths
        if batch:
            yield batch

    def _sum_sizes(self, paths: list[Path]) -> int:
        return sum(self._versions[path].size for path in paths)

    def _submit(self, pool: TaskPool, paths: list[Path]) -> None:
        contents = None
        if self._sum_sizes(paths) <= MAX_TASK_BYTES:
            with suppress(OSError):  # the ingest names the unreadable file
                contents = {path: path.read_bytes() for path in paths}
        if contents is None:
            self._ingest_here(paths)
            return
        task = IngestTask(self._job.workspace.directory, self._config_text, contents)
        pool.run(run_ingest_task, task, self._record_results, partial(self._handle_crash, pool, paths))

    def _handle_crash(self, pool: TaskPool, paths: list[Path]) -> None:
        groups = group_files_by_machine(self._job.workspace.config, paths)
        if len(groups) == 1:
            self._record_results(dict.fromkeys(paths, FileResult([WORKER_CRASH_MESSAGE])))
        else:
            for group in groups:
                self._submit(pool, group)

    def _ingest_here(self, paths: list[Path]) -> None:
        workspace = self._job.workspace
        for batch in batched(paths, MAX_FILES_PER_INGEST, strict=False):
            self._job.check_lease()
            self._record_results(
                _ingest_files(workspace.config, workspace.cubes, batch, self._job.lease.job_id)
            )

    def _record_results(self, results: dict[Path, FileResult]) -> None:
        refusals = {}
        for path, result in results.items():
            if result.storage_error:
                self.retryable_errors.append(result.storage_error)
            elif get_file_version(path) == self._versions[path]:  # otherwise it changed, and is read again
                refusals[path] = result.refusals
        self.retryable_errors += archive_files(self._job, refusals, self._versions)
        self._advance(len(results))


def group_files_by_machine(config: PortfolioConfig, paths: list[Path]) -> list[list[Path]]:
    """Partition `paths`, keeping their order, so that all the files of a machine are in one group."""
    router, groups = FileRouter(config), DisjointSet(paths)
    first_path_by_machine: dict[str, Path] = {}
    for path in paths:
        with suppress(InputError):  # the ingest refuses a damaged zip
            for match in (match for file in expand_zip(path) for match in router.match_file(file)):
                groups.merge(path, first_path_by_machine.setdefault(match.machine.id, path))
    paths_by_root: dict[Path, list[Path]] = {}
    for path in paths:
        paths_by_root.setdefault(groups[path], []).append(path)
    return list(paths_by_root.values())


def run_ingest_task(context: TaskContext, task: IngestTask) -> dict[Path, FileResult]:
    """Ingest copies of the files, at the same paths under a temporary directory so that patterns match."""
    workspace = Workspace(
        task.workspace_directory, database_url=context.database_url, store_url=context.store_url
    )
    workspace.database = context.database
    with tempfile.TemporaryDirectory() as root:
        originals = {Path(root, path.relative_to(path.anchor)): path for path in task.contents}
        for copy, original in originals.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(task.contents[original])
        config = _parse_cached_config(task.config_text)
        results = _ingest_files(config, workspace.cubes, list(originals), context.lease.job_id)
    return {
        originals[copy]: result._replace(refusals=[text.replace(root, "") for text in result.refusals])
        for copy, result in results.items()
    }


_parse_cached_config = lru_cache(1)(parse_config)


def _ingest_files(
    config: PortfolioConfig, cubes: CubeStore, paths: Sequence[Path], job_id: int
) -> dict[Path, FileResult]:
    """Ingest the files together, because one machine's points may be spread over several."""
    try:
        report = ingest(config, cubes, paths)
    except RefusedError as error:
        report = error.report
    except (OSError, *DATABASE_ERRORS):
        raise
    except Exception as error:  # the report is lost, so bisect to find the file that causes it
        if len(paths) == 1:
            log.warning("%s could not be ingested", paths[0], exc_info=not is_expected_error(error))
            return {paths[0]: FileResult([format_error(error)])}
        first_half, second_half = paths[: len(paths) // 2], paths[len(paths) // 2 :]
        return _ingest_files(config, cubes, first_half, job_id) | _ingest_files(
            config, cubes, second_half, job_id
        )
    log.info("%s", report, extra={"job": job_id})
    errors_by_machine = {
        refusal.equipment: refusal.message
        for refusal in report.refusals
        if not (refusal.path or refusal.point)
    }
    storage_errors = {
        source.path: errors_by_machine[machine_id]
        for source in report.sources
        for machine_id in source.machine_ids & errors_by_machine.keys()
    }
    return {path: FileResult(report.list_problems(path), storage_errors.get(path)) for path in paths}
