"""The report of an ingest: what was read, stored, skipped and refused."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list, format_step
from portfolio.storage.telemetry.forward_fill import OUTAGE_SECONDS
lazy from portfolio.ingest.sources.files.discovery import InputFile
lazy from portfolio.ingest.sources.series import RawSeries, SourceContents

MAX_LISTED_REASONS, MAX_LISTED_COLUMNS = 4, 30


@dataclass(frozen=True)
class Refusal:
    """Data that was not stored. Without `path` and `point`, the cause is the cube and not the input."""

    message: str
    path: Path | None = None  # the file on disk, which for a zip's member is the zip
    equipment: str | None = None
    point: str | None = None  # set if only this point's column was refused

    def __str__(self) -> str:
        return self.message


@dataclass(eq=False)
class SourceReport:
    """What one file or live source held."""

    name: str
    path: Path | None = None
    row_count: int = 0
    skipped_rows: Counter[str] = field(default_factory=Counter)  # by reason
    columns: list[str] = field(default_factory=list)
    invalid_cells: dict[str, Counter[str]] = field(default_factory=dict)  # by mapped column and reason
    unknown_quality: set[str] = field(default_factory=set)
    machine_ids: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def add_contents(self, contents: SourceContents) -> None:
        self.row_count, self.skipped_rows = contents.row_count, contents.skipped_rows
        self.columns, self.notes = [series.qualified_name for series in contents.series], contents.notes

    def add_series(self, series: RawSeries, machine_id: str) -> None:
        """Record that a point of `machine_id` maps `series`."""
        self.invalid_cells[series.qualified_name] = series.parser.invalid_counts
        self.unknown_quality |= series.parser.unknown_quality
        self.machine_ids.add(machine_id)

    def format_lines(self) -> Iterator[str]:
        yield f"{self.name}: {_format_count(self.row_count, 'row')}"
        for reason, row_count in self.skipped_rows.items():
            yield f"  left out: {_format_count(row_count, 'row')} {reason}"
        for column, counts in self.invalid_cells.items():
            if reasons := ", ".join(f"{r} × {n:,}" for r, n in counts.most_common(MAX_LISTED_REASONS)):
                yield f"  missing: {_format_count(counts.total(), 'unusable cell')} in {column!r} ({reasons})"
        if unmapped := [column for column in self.columns if column not in self.invalid_cells]:
            yield f"  not mapped: {format_name_list(unmapped, MAX_LISTED_COLUMNS)}"
        if self.unknown_quality:
            yield f"  note: {self.describe_unknown_quality()}"
        yield from (f"  note: {note}" for note in self.notes)

    def describe_unknown_quality(self) -> str:
        return (
            f"values with the unknown quality code {format_name_list(sorted(self.unknown_quality))} were not "
            "stored; list the codes that mean a good value in exports.good_quality"
        )


@dataclass
class EquipmentReport:
    """What was stored for one machine. Times are epoch seconds."""

    machine: Equipment
    step: int
    sample_counts: Counter[str] = field(default_factory=Counter)  # by point
    on_change_points: list[str] = field(default_factory=list)
    start: int | None = None
    end: int = 0
    gap_count: int = 0
    longest_gap: tuple[int, int] = (0, 0)  # its duration in seconds, and its start
    duplicate_count: int = 0  # samples overridden by a later row with the same time
    replaced_count: int = 0  # stored values that changed
    notes: list[str] = field(default_factory=list)

    def add_spans(self, spans: list[tuple[int, int]]) -> None:
        """Record the next (start, end) periods with data, which come in time order."""
        for start, end in spans:
            if self.start is None:
                self.start = start
            elif start - self.end >= max(OUTAGE_SECONDS, 2 * self.step):
                self.gap_count += 1
                self.longest_gap = max(self.longest_gap, (start - self.end, self.end))
            self.end = end

    def format_lines(self) -> Iterator[str]:
        if self.start is None:
            yield f"{self.machine.id}: no usable samples"
        else:
            samples = _format_count(self.sample_counts.total(), "sample")
            points = _format_count(len(+self.sample_counts), "point")
            period = f"{self._format_time(self.start)} to {self._format_time(self.end - self.step)}"
            yield f"{self.machine.id}: {samples} of {points}, {period}, step {format_step(self.step)}"
        if self.gap_count:
            seconds, start = self.longest_gap
            longest = f"{seconds / 3600:,.1f} h from {self._format_time(start)}"
            yield f"  gaps: {self.gap_count:,} of an hour or more; the longest is {longest}"
        if self.on_change_points:
            yield f"  logged on change, so held between rows: {', '.join(self.on_change_points)}"
        if self.duplicate_count:
            yield f"  duplicates: {_format_count(self.duplicate_count, 'time')} had two values; last used"
        if self.replaced_count:
            yield f"  replaced: {_format_count(self.replaced_count, 'stored value')} changed"
        yield from (f"  note: {note}" for note in self.notes)

    def _format_time(self, time: int) -> str:
        return f"{datetime.fromtimestamp(time, ZoneInfo(self.machine.timezone)):%Y-%m-%d %H:%M}"


@dataclass
class IngestReport:
    dry_run: bool = False
    sources: list[SourceReport] = field(default_factory=list)
    machines: list[EquipmentReport] = field(default_factory=list)
    unmatched: list[InputFile] = field(default_factory=list)  # files and zip members that were not read
    refusals: list[Refusal] = field(default_factory=list)

    def add_refusal(
        self, source: SourceReport, reason: str, equipment: str | None = None, point: str | None = None
    ) -> None:
        refusal = Refusal(f"{source.name}: {reason}", source.path, equipment, point)
        if refusal not in self.refusals[-1:]:
            self.refusals.append(refusal)

    def list_problems(self, path: Path) -> list[str]:
        """List the reasons for which data in the file at `path` was not stored."""
        problems = [refusal.message for refusal in self.refusals if refusal.path == path]
        problems += [_describe_unmatched(file) for file in self.unmatched if file.path == path]
        with_unknown_codes = (s for s in self.sources if s.path == path and s.unknown_quality)
        return problems + [f"{s.name}: {s.describe_unknown_quality()}" for s in with_unknown_codes]

    def __str__(self) -> str:
        """Format the report. The first refusal is left to `RefusedError`."""
        lines = [line for source in self.sources for line in source.format_lines()]
        lines += [line for machine in self.machines for line in machine.format_lines()]
        lines += map(_describe_unmatched, self.unmatched)
        lines += [f"refused: {refusal}" for refusal in self.refusals[1:]]
        return "\n".join(lines + (["Dry run: nothing was stored."] if self.dry_run else []))


class RefusedError(InputError):
    """Some files or columns were refused. `report` lists them, and what was stored."""

    def __init__(self, report: IngestReport) -> None:
        other_count = len(report.refusals) - 1
        super().__init__(f"{report.refusals[0]}" + (f" (and {other_count:,} more)" if other_count else ""))
        self.report = report

    def __reduce__(self) -> tuple[type, tuple[IngestReport]]:
        return RefusedError, (self.report,)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _describe_unmatched(file: InputFile) -> str:
    return f"{file}: skipped, since it is not a table that a `files` or `file` pattern matches"
