"""Validates the series of one machine. A refused column is left out, and the others are stored."""

from collections import defaultdict

import numpy as np

from portfolio.core import points
from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list
from portfolio.core.units import FRACTION, PERCENT, Unit
from portfolio.ingest.load.plausibility import (
    MAX_FRACTION,
    STANDARD_POINTS,
    Mismatch,
    detect_mismatch,
    is_flat,
)
from portfolio.ingest.load.point_series import MappedSeries
from portfolio.ingest.load.state_codes import check_state_values
from portfolio.ingest.load.unit_resolution import resolve_unit
from portfolio.ingest.report import IngestReport
from portfolio.ingest.sources.cell_values import OTHER_TEXT
from portfolio.ingest.sources.series import DAY_SECONDS
from portfolio.storage.telemetry.cube_store import CubeStore

MAX_CONFLICT_RATIO = 0.3  # of samples that share a time with a different value
MIN_CONFLICT_COUNT = 10  # fewer may be corrections
MIN_FRACTION_SAMPLES = 12
HISTORY_SECONDS = 90 * DAY_SECONDS
# Points that are higher while the machine runs, the most reliable first.
ACTIVITY_POINTS = (
    points.SUPPLY_AIR_FLOW,
    points.DUCT_STATIC_PRESSURE,
    points.SUPPLY_FAN_SPEED,
    points.OUTDOOR_DAMPER_COMMAND,
    points.COOLING_VALVE_COMMAND,
)

UnitsBySeries = dict[MappedSeries, Unit | None]


def validate_equipment(
    mapped: list[MappedSeries], report: IngestReport, cubes: CubeStore | None
) -> UnitsBySeries:
    """Return the unit of each valid series in `mapped`, and add a refusal to `report` for each other one.

    All of `mapped` belong to one machine. Its stored data in `cubes` serves as further evidence of units.
    """
    machine_id, units = mapped[0].match.machine.id, {}

    def refuse(series: MappedSeries, reason: str) -> None:
        subject = f"column {series.raw.name!r} ({series.name} of {machine_id})"
        report.add_refusal(series.source, f"{subject} {reason}", machine_id, series.name)

    by_source = defaultdict(list)
    for series in mapped:
        by_source[series.source].append(series)
    for group in by_source.values():
        if conflict := next(((s, cause) for s in group if (cause := _explain_duplicate_times(s))), None):
            refuse(*conflict)  # the rows are at fault, so none of their columns is stored
            continue
        for series in group:
            try:
                units[series] = _validate_series(series, mapped)
            except InputError as error:
                refuse(series, str(error))
    checked = {s: unit for s, unit in units.items() if unit and s.config.check and len(s.values)}
    mismatches = _find_small_percentages(checked, mapped, cubes)
    for group in by_source.values():
        mismatches |= _find_mismatches({series: checked[series] for series in group if series in checked})
    for series, mismatch in mismatches.items():
        low, high = np.percentile(series.values, [1, 99])
        refuse(
            series,
            f"runs from {low:.4g} to {high:.4g}, which looks like {mismatch.description}, not "
            f"{checked[series].name}; correct `column` or `units`, or add check = false to the point "
            "if it is right",
        )
    return {series: unit for series, unit in units.items() if series not in mismatches}


def _validate_series(series: MappedSeries, mapped: list[MappedSeries]) -> Unit | None:
    parser = series.raw.parser
    if cell := parser.ambiguous_cell:
        raise InputError(
            f"holds {cell!r}, where the comma may mark decimals or thousands; set exports.decimal"
        )
    if OTHER_TEXT in parser.invalid_counts and not len(series.values):
        raise InputError(f"holds text, such as {next(iter(parser.invalid_counts))}, and no numbers")
    if series.point.quantity != "state":
        return resolve_unit(series)
    if series.config.check:
        signals = (other.raw for name in ACTIVITY_POINTS for other in mapped if other.name == name)
        check_state_values(series.raw, series.values, signals)
    return None


def _explain_duplicate_times(series: MappedSeries) -> str | None:
    """Return the likely cause if `series` has different values for most of its times."""
    (times, values), contents = series.raw.load_leading_samples(), series.contents
    conflict_count = np.count_nonzero((times[1:] == times[:-1]) & (values[1:] != values[:-1]))
    if conflict_count <= MAX_CONFLICT_RATIO * len(times):
        return None
    if contents.embedded_title and conflict_count >= MIN_CONFLICT_COUNT:
        return (
            f"has several values for most times, as if another table began at "
            f"{contents.embedded_title!r:.50}; save each table as a separate file"
        )
    if contents.is_twelve_hour and conflict_count >= MIN_CONFLICT_COUNT and np.ptp(times) > 10 * 3600:
        return (
            "has two values for many times, and no time after 12:59, as if AM and PM were lost; "
            "export it with a 24-hour clock"
        )
    if contents.unused_text_columns:
        return (
            f"has several values for most times; if {format_name_list(contents.unused_text_columns, 3)} "
            "tells machines apart, name it as exports.machine_column"
        )
    return None


def _find_mismatches(units: dict[MappedSeries, Unit]) -> dict[MappedSeries, Mismatch]:
    """Find the implausible series among those of one machine in one source.

    Columns with the same declared unit are evidence for each other. If one fits only that unit, a constant
    outlier is a railed sensor and is stored. If none does, all of them are refused, because a winter's
    outdoor °F also passes for °C.
    """
    found = {
        series: mismatch
        for series, unit in units.items()
        if not _states_percent_in_cells(series)
        and not series.config.signal_range
        and (mismatch := detect_mismatch(series.name, unit, series.values, series.raw.name))
    }
    mismatches = dict(found)
    for series, mismatch in found.items():
        if mismatch.unit is None:
            continue
        peers = [
            s for s in units if units[s] == units[series] and s not in found and s.name in STANDARD_POINTS
        ]
        if not any(detect_mismatch(peer.name, mismatch.unit, peer.values) for peer in peers):
            also = Mismatch(f"{mismatch.description} as {series.raw.name!r} does", mismatch.unit)
            mismatches |= {peer: also for peer in peers if peer.values.any() and not peer.raw.parser.unit}
        elif series.point.role == "sensor" and is_flat(series.values):
            del mismatches[series]
    return mismatches


def _find_small_percentages(
    units: dict[MappedSeries, Unit], mapped: list[MappedSeries], cubes: CubeStore | None
) -> dict[MappedSeries, Mismatch]:
    """Find fractions declared as percent from the whole machine: it runs, yet no command exceeds 1%."""
    commands = [s for s, unit in units.items() if unit == PERCENT and s.name in STANDARD_POINTS]
    if not commands or any(s.values.max() > MAX_FRACTION or _states_percent_in_cells(s) for s in commands):
        return {}
    values = np.concatenate([series.values for series in commands])
    statuses = [series.values for series in mapped if series.name == points.SUPPLY_FAN_STATUS]
    is_off = bool(statuses) and all(len(status) and not status.any() for status in statuses)
    if is_off or len(values) < MIN_FRACTION_SAMPLES or not ((values >= 0.1) & (values < 1)).any():
        return {}
    end = commands[0].raw.span[0]
    history = cubes.read(commands[0].match.machine, end - HISTORY_SECONDS, end) if cubes else None
    if history and any((history[series.name] > MAX_FRACTION / 100).any() for series in commands):
        return {}
    return {series: Mismatch("a fraction", FRACTION) for series in commands if series.values.any()}


def _states_percent_in_cells(series: MappedSeries) -> bool:
    return PERCENT in series.raw.parser.cell_units
