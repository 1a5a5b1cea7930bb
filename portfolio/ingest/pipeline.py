"""The ingest: read every input, validate each machine's series, and store what is valid."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

from portfolio.config.exports import ExportOptions
from portfolio.config.loader import PortfolioConfig
from portfolio.config.tables import CONFIG_FILE_NAME
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list
from portfolio.ingest.load.merge import build_patches
from portfolio.ingest.load.point_series import MappedSeries, PointSeries, build_point_series, choose_step
from portfolio.ingest.load.validation import validate_equipment
from portfolio.ingest.report import EquipmentReport, IngestReport, Refusal, RefusedError, SourceReport
from portfolio.ingest.sources.files.discovery import TABLE_SUFFIXES, InputFile, expand_zip, find_paths
from portfolio.ingest.sources.files.reader import read_export
from portfolio.ingest.sources.files.routing import FileRouter
from portfolio.ingest.sources.interfaces import SampleBatch
from portfolio.ingest.sources.matching import (
    EquipmentMatch,
    SeriesMatcher,
    build_equipment_match,
    format_missing_column,
)
from portfolio.ingest.sources.samples import read_batches
from portfolio.ingest.sources.series import SourceContents
from portfolio.ingest.sources.spool import Spool
from portfolio.storage.telemetry.cube_store import CubeStore, validate_step, validate_timezone

Reader = Callable[[ExportOptions, str, SeriesMatcher], SourceContents]  # the str is the default time zone


def ingest(
    config: PortfolioConfig,
    cubes: CubeStore,
    paths: Iterable[str | Path],
    equipment: str | None = None,
    dry_run: bool = False,
    start_over: bool = False,
) -> IngestReport:
    """Store the files, directories, globs and zips in `paths` for the machines whose patterns match them.

    `equipment` names one machine that takes every file. `start_over` first discards the stored telemetry of
    each machine that gets data. If a file or a column is refused, the rest is stored and then `RefusedError`
    is raised; with `start_over`, nothing is stored.
    """
    target = config.get_machine(equipment) if equipment else None
    with closing(Spool()) as spool:
        run, router = _IngestRun(config, cubes, IngestReport(dry_run)), FileRouter(config)
        for file in _expand_paths(paths, run.report):
            is_supported = file.member is None or file.suffix in TABLE_SUFFIXES
            if is_supported and (matches := router.match_file(file, target)):
                run.read_source(
                    SourceReport(str(file), file.path), matches, partial(_read_file, file, spool), file.stem
                )
            else:
                run.report.unmatched.append(file)
        if run.report.unmatched and not (run.report.sources or run.report.refusals):
            hint = (
                f"check the `file` patterns of {target.id}"
                if target
                else "add `files` there, or pass --equipment"
            )
            for file in run.report.unmatched:
                message = f"no equipment in {CONFIG_FILE_NAME} takes {str(file)!r}; {hint}"
                run.report.refusals.append(Refusal(message, file.path))
            run.report.unmatched.clear()
        return run.store_series(start_over)


def ingest_samples(
    config: PortfolioConfig,
    cubes: CubeStore,
    machines: Sequence[Equipment],
    batches: Iterable[SampleBatch],
    source_name: str,
    dry_run: bool = False,
    start_over: bool = False,
) -> IngestReport:
    """Store a live source's `batches` for `machines`, with the same checks and merging as `ingest`.

    `batches` is consumed before anything is stored. Messages call the source `source_name`.
    """
    batches = list(batches)
    with closing(Spool()) as spool:
        run = _IngestRun(config, cubes, IngestReport(dry_run))
        matches = [build_equipment_match(config, machine) for machine in machines]
        run.read_source(
            SourceReport(source_name),
            matches,
            lambda options, _, matcher: read_batches(batches, options, matcher, spool),
        )
        return run.store_series(start_over)


def _expand_paths(paths: Iterable[str | Path], report: IngestReport) -> Iterator[InputFile]:
    for path in find_paths(paths):
        try:
            yield from expand_zip(path)
        except InputError as error:
            report.refusals.append(Refusal(str(error), path))


def _read_file(
    file: InputFile, spool: Spool, options: ExportOptions, timezone: str, matcher: SeriesMatcher
) -> SourceContents:
    return read_export(file, options, timezone, matcher.select_series, spool)


class _IngestRun:
    def __init__(self, config: PortfolioConfig, cubes: CubeStore, report: IngestReport) -> None:
        self.config, self.cubes, self.report = config, cubes, report
        self._series: dict[str, list[MappedSeries]] = defaultdict(list)  # by machine id
        # By machine id and point: why its column was not found, or None once any source has had it.
        self._missing: dict[str, dict[str, Callable[[], str] | None]] = defaultdict(dict)

    @cached_property
    def _all_aliases(self) -> set[str]:
        matches = (build_equipment_match(self.config, machine) for machine in self.config.machines)
        return {alias for match in matches for alias in match.aliases}

    def read_source(
        self, source: SourceReport, matches: list[EquipmentMatch], read: Reader, file_stem: str = ""
    ) -> None:
        """Read a file or live source once for each distinct set of options among `matches`."""
        groups = defaultdict(list)
        for match in matches:
            options = self.config.source_configs[match.machine.id].exports
            groups[options, options.timezone or match.machine.timezone].append(match)
        absent, is_read = [], False
        for (options, timezone), group in groups.items():
            matcher = SeriesMatcher(group, self._all_aliases, file_stem)
            try:
                contents = read(options, timezone, matcher)
            except InputError as error:
                self.report.add_refusal(source, str(error))
                continue
            is_read = True
            source.add_contents(contents)
            for match in group:
                absent += self._match_points(source, contents, matcher, match, timezone)
        if absent and source.path and not source.invalid_cells:  # the file holds no mapped column at all
            machine_id, point, explain = absent[0]
            self.report.add_refusal(source, f"{point} of {machine_id}: {explain()}")
        elif is_read:
            self.report.sources.append(source)
            if unfed := dict.fromkeys(key for key, *_ in absent if key not in source.machine_ids):
                source.notes.append(f"it holds nothing for {format_name_list(unfed)}")

    def _match_points(
        self,
        source: SourceReport,
        contents: SourceContents,
        matcher: SeriesMatcher,
        match: EquipmentMatch,
        timezone: str,
    ) -> list[tuple[str, str, Callable[[], str]]]:
        """Collect the series of one machine's points, and list the points without one."""
        machine_id = match.machine.id
        absent: list[tuple[str, str, Callable[[], str]]] = []
        for point, config in match.points.items():
            try:
                series = matcher.find_series(match, point)
            except InputError as error:
                self.report.add_refusal(source, str(error), machine_id, point)
                continue
            explain = partial(format_missing_column, config, contents.series)
            if series:
                source.add_series(series, machine_id)
                self._missing[machine_id][point] = None
                if series.span[1]:
                    self._series[machine_id].append(
                        MappedSeries(match, point, series, source, contents, timezone)
                    )
            elif contents.series and config.file and source.path:
                self.report.add_refusal(source, f"{point} of {machine_id}: {explain()}", machine_id, point)
            elif contents.series:
                self._missing[machine_id].setdefault(point, explain)
                absent.append((machine_id, point, explain))
        return absent

    def store_series(self, start_over: bool) -> IngestReport:
        report, valid = self.report, []
        for machine_id, mapped in self._series.items():
            machine = self.config.get_machine(machine_id)
            units = validate_equipment(mapped, report, None if start_over else self.cubes)
            if units:
                valid.append((machine, [build_point_series(series, unit) for series, unit in units.items()]))
        if start_over and report.refusals:  # the refused data would be lost
            raise RefusedError(IngestReport(refusals=report.refusals))
        for machine, series in valid:
            try:
                report.machines.append(
                    _store_equipment(machine, series, self.cubes, report.dry_run, start_over)
                )
            except InputError as error:
                report.refusals.append(Refusal(str(error), equipment=machine.id))
            else:
                missing = self._missing[machine.id].items()
                report.machines[-1].notes += [
                    f"{point}: {explain()}" for point, explain in missing if explain
                ]
        if report.refusals:
            raise RefusedError(report)
        return report


def _store_equipment(
    machine: Equipment, series: list[PointSeries], cubes: CubeStore, dry_run: bool, start_over: bool
) -> EquipmentReport:
    stored = None if start_over else cubes.open(machine)
    report = EquipmentReport(machine, machine.step or (stored.step if stored else choose_step(series)))
    if dry_run:
        if stored:
            validate_step(stored, report.step)
            validate_timezone(stored)
        deque(build_patches(machine, series, stored, report), maxlen=0)
        return report
    with cubes.open_for_writing(machine, report.step, start_over) as cube:
        report.replaced_count = cube.write(build_patches(machine, series, cube, report))
    return report
