"""Drafts how each assigned point is scaled: its `units`, `states` or `signal_range`."""

from typing import Any

import numpy as np

from portfolio.core import points
from portfolio.core.timeseries import Trend
from portfolio.core.units import CELSIUS, FAHRENHEIT, FRACTION, PERCENT, PERCENT_CLOSED, Unit, parse_unit
from portfolio.equipment.components.signal_range import COMMANDS, MAX_NARROW_VALUE, infer_signal_ranges
from portfolio.equipment.vav.points import AIR_FLOW
from portfolio.ingest.draft.assignment import SIGNAL_UNITS, SPARSE_RATIO, STATED_RANK, Assignment
from portfolio.ingest.draft.behavior import build_time_grid, guess_series_unit
from portfolio.ingest.draft.inventory import SeriesSummary
from portfolio.ingest.draft.point_names import FAN_POWER, POINT_SPECS, Family
from portfolio.ingest.draft.toml_writer import DraftEntry, EquipmentDraft
from portfolio.ingest.load.plausibility import MAX_FRACTION, OUTDOOR_POINTS, detect_mismatch
from portfolio.ingest.load.state_codes import infer_state_codes, needs_state_codes

IDLE_RATIO, MIN_ACTIVE_RATIO = 0.1, 0.5  # of a signal's peak, and of its samples
MAX_OVERRANGE = 1.1
MIN_CFM = 20  # a smaller peak is more likely in thousands of cfm, or in m³/s
_ACTIVITY_POINTS = (points.SUPPLY_FAN_SPEED, points.DUCT_STATIC_PRESSURE, points.SUPPLY_AIR_FLOW, AIR_FLOW)
_COMMAND_BY_FEEDBACK = {
    points.OUTDOOR_DAMPER_FEEDBACK: points.OUTDOOR_DAMPER_COMMAND,
    points.COOLING_VALVE_FEEDBACK: points.COOLING_VALVE_COMMAND,
    points.HEATING_VALVE_FEEDBACK: points.HEATING_VALVE_COMMAND,
}


def add_points(
    machine: EquipmentDraft,
    assignments: dict[str, Assignment],
    family: Family,
    locations: dict[str, dict[str, Any]],
) -> None:
    """Add an entry to `machine` for each of `assignments`. `locations` has each one's `file` or `column`."""
    series = {point: a.candidate.series for point, a in assignments.items() if a.candidate.series}
    machine.series |= series
    stated = {point: a.candidate.unit for point, a in assignments.items() if a.candidate.unit}
    guesses = _guess_units(series, stated, family)
    machine.units = stated | {point: unit for point, (unit, _) in guesses.items()}
    ranges = _infer_ranges(assignments, machine) if family == "ahu" else {}
    for point, assignment in assignments.items():
        if (
            point in series
            and assignment.match.rank != STATED_RANK
            and _is_uninformative(point, series, family)
        ):
            continue
        entry = machine.points[point] = DraftEntry(dict(locations[point]), list(assignment.doubts))
        unit = machine.units.get(point)
        if POINT_SPECS[family][point].quantity == "state" or assignment.is_stage:
            entry.value |= {"units": FRACTION.name} if assignment.is_stage else {}
            if point in series:
                _add_states(entry, point, series)
        elif point == FAN_POWER:
            entry.value |= {"units": unit and unit.name, "role": "running"}
        elif ranges.get(point) == (0, 1):
            entry.value["units"] = FRACTION.name
        elif point in ranges:
            entry.value["signal_range"] = list(ranges[point])
        elif unit and POINT_SPECS[family][point].quantity == "fraction" and unit.name in SIGNAL_UNITS:
            entry.value["signal_range"] = list(SIGNAL_UNITS[unit.name])
        elif unit:
            entry.value["units"] = unit.name
            if point in guesses and not guesses[point][1] and len(values := series[point].values):
                entry.doubts.append(
                    f"units guessed from its values, {values.min():.4g} to {values.max():.4g}"
                )
    if any("signal_range" in entry.value for entry in machine.points.values()):
        machine.doubts.append("each signal_range is estimated; compare it with the actuator's range")
    if any(assignment.is_stage for assignment in assignments.values()):
        machine.doubts.append("a coil command is one on/off stage; map the total capacity if it is trended")


def _is_uninformative(point: str, series: dict[str, SeriesSummary], family: Family) -> bool:
    """Return whether mapping `point` would mislead the analysis."""
    own = series[point]
    if not len(own.times):
        return False
    if point == points.OCCUPIED:  # some controllers code occupied as 0, and a constant cannot tell
        return not own.values.any() and _is_always_active(series)
    densest = max(series.values(), key=lambda other: len(other.times))
    is_brief = np.ptp(own.times) < SPARSE_RATIO * np.ptp(densest.times)
    is_sparse = len(own.times) < SPARSE_RATIO * len(densest.times)
    return bool(is_brief and is_sparse) and POINT_SPECS[family][point].role == "sensor"


def _list_activity_series(series: dict[str, SeriesSummary]) -> list[SeriesSummary]:
    return [series[point] for point in _ACTIVITY_POINTS if point in series and len(series[point].values)]


def _is_always_active(series: dict[str, SeriesSummary]) -> bool:
    return any(
        np.mean(signal.values > IDLE_RATIO * signal.values.max()) > MIN_ACTIVE_RATIO
        for signal in _list_activity_series(series)
    )


def _guess_units(
    series: dict[str, SeriesSummary], stated: dict[str, Unit], family: Family
) -> dict[str, tuple[Unit, bool]]:
    """Return a unit for each of `series` without one, and whether the machine's values settle it."""
    specs = POINT_SPECS[family]
    units = {p: unit for p, s in series.items() if (unit := stated.get(p) or guess_series_unit(specs[p], s))}
    # Indoor air is 10 to 35 in °C and 50 to 95 in °F, so it shows the scale that the controller uses.
    scales = {
        unit
        for point, unit in units.items()
        if unit.quantity == "temperature"
        and len(series[point].values)
        and (point in stated or point not in (*OUTDOOR_POINTS, points.MIXED_AIR_TEMP))
    }
    scale = next(iter(scales)) if len(scales) == 1 else None
    peaks = {p: float(np.percentile(s.values, 99)) if len(s.values) else 0.0 for p, s in series.items()}
    actuator_peaks = [
        peaks[p]
        for p, unit in units.items()
        if unit.quantity == "fraction" and "fan" not in p and "humid" not in p
    ]
    has_percent = max(actuator_peaks, default=0) >= MAX_NARROW_VALUE
    has_fractions = 0 < max(actuator_peaks, default=0) <= 1
    guesses = {}
    for point in units.keys() - stated.keys():
        unit, values, peak = units[point], series[point].values, peaks[point]
        match unit.quantity:
            case "temperature":
                # A winter's outdoor air in °F looks like a summer's in °C.
                fits_scale = scale is not None and not detect_mismatch(point, scale, values)
                is_ambiguous = unit == CELSIUS and (point in OUTDOOR_POINTS or len(scales) > 1)
                guesses[point] = (
                    (scale, True) if scale and fits_scale else (unit, not (scale or is_ambiguous))
                )
            case "fraction" if values.max(initial=0) <= MAX_FRACTION and (has_percent or peak < 0.5):
                # It is nearly idle, or a fraction among percentages; only the first is usual.
                is_fraction = has_fractions or (peak >= 0.5 and unit == FRACTION)
                guesses[point] = FRACTION if is_fraction else PERCENT, peak < 0.5
            case "fraction":
                is_settled = not has_percent if unit == FRACTION else has_percent or peak >= MAX_NARROW_VALUE
                guesses[point] = unit, is_settled
            case "flow" if scale == FAHRENHEIT and (peak > MIN_CFM or family == "vav"):
                guesses[point] = parse_unit("cfm") or unit, True
            case "pressure":
                guesses[point] = unit, (unit.name == "inH2O") == (scale == FAHRENHEIT)
            case _:
                guesses[point] = unit, False
    return guesses


def _infer_ranges(
    assignments: dict[str, Assignment], machine: EquipmentDraft
) -> dict[str, tuple[float, ...]]:
    """Return the raw values at 0% and 100% of each command that the temperatures show is not a percentage."""
    grid = build_time_grid(machine.series.values())
    columns = {}
    for point, series in machine.series.items():
        unit, values = machine.units.get(point), series.resample(grid)
        if assignments[point].is_stage or (point in COMMANDS and unit == PERCENT_CLOSED):
            continue
        if point == points.SUPPLY_FAN_STATUS:
            states = _infer_states(point, machine.series)[0] or {0: 0, 1: 1}
            values = np.select([values == code for code in states], list(states.values()), np.nan)
        columns[point] = unit.to_stored(values) if unit and point not in COMMANDS else values
    if len(grid) < 2 or not columns.keys() & COMMANDS:
        return {}
    trend = Trend(
        int(grid[0]), int(grid[1] - grid[0]), tuple(columns), np.column_stack(list(columns.values()))
    )
    ranges = {point: tuple(map(_simplify_number, ends)) for point, ends in infer_signal_ranges(trend).items()}
    peaks = {point: series.values.max(initial=0) for point, series in machine.series.items()}
    # A low percentage resembles volts, so a name or a single high value outweighs the inference.
    narrow = {point for point, ends in ranges.items() if 1 < max(ends) < MAX_NARROW_VALUE}
    percentages = {
        point
        for point, assignment in assignments.items()
        if "percent" in assignment.match.words or peaks.get(point, 0) > MAX_OVERRANGE * MAX_NARROW_VALUE
    }
    ranges = {point: ends for point, ends in ranges.items() if point not in narrow & percentages}
    if top := max((max(ranges[point]) for point in narrow - percentages), default=0):
        # One controller drives its actuators alike, including those that have not moved.
        idle = (columns.keys() & _COMMAND_BY_FEEDBACK.values()) - percentages - ranges.keys()
        ranges |= {point: (0, top) for point in idle if not assignments[point].candidate.unit}
    for feedback, command in _COMMAND_BY_FEEDBACK.items():
        if command in ranges and peaks.get(feedback, np.inf) <= MAX_OVERRANGE * max(ranges[command]):
            ranges[feedback] = ranges[command]
    return ranges


def _simplify_number(number: float) -> float:
    return int(number) if float(number).is_integer() else round(float(number), 1)


def _add_states(entry: DraftEntry, point: str, series: dict[str, SeriesSummary]) -> None:
    states, is_certain = _infer_states(point, series)
    if states:
        entry.value["states"] = {str(code): state for code, state in states.items()}
    if not is_certain:
        entry.doubts.append("the data does not show which code means on (1) and which off (0)")


def _infer_states(point: str, series: dict[str, SeriesSummary]) -> tuple[dict[int, int], bool]:
    """Return the `states` that `point` needs, if any, and whether the fan or the airflow confirms them."""
    status = series[point]
    codes = sorted({int(value) for value in np.unique(status.values).tolist() if value.is_integer()})
    activity = _list_activity_series(series)
    is_run_state = point in (points.SUPPLY_FAN_STATUS, points.SUPPLY_FAN_COMMAND, points.OCCUPIED)
    states = infer_state_codes((status.times, status.samples), [(s.times, s.samples) for s in activity])
    is_one_based = any(s.is_two_state and s.values.max() == 2 for s in series.values())
    if not needs_state_codes(status.values) and not (codes == [1] and is_one_based):
        is_inverted = is_run_state and states == {0: 1, 1: 0}
        return ({0: 1, 1: 0} if is_inverted else {}), not is_inverted
    if states and is_run_state:
        return states, True
    # BACnet's multistate convention: 1 is off, but for occupancy, where 1 is occupied.
    on_code = 1 if point == points.OCCUPIED else 2
    actuators = [
        series[p] for p in (points.OUTDOOR_DAMPER_COMMAND, points.COOLING_VALVE_COMMAND) if p in series
    ]
    conventional = {code: int(code == on_code) for code in sorted({1, 2, *codes})}
    # An actuator may be reverse acting, so it can confirm the convention but not overrule it.
    if (
        infer_state_codes((status.times, status.samples), [(s.times, s.samples) for s in actuators])
        == conventional
    ):
        return conventional, True
    is_confirmed = (codes == [on_code] and _is_always_active(series)) or (
        not is_run_state and set(codes) <= {1, 2}
    )
    return conventional, is_confirmed
