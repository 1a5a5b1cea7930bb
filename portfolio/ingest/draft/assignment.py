"""Assigns a machine's candidates to its standard points, by name, unit and behaviour."""

from dataclasses import dataclass, field, replace

import numpy as np

from portfolio.core import points
from portfolio.core.text import format_name_list
from portfolio.core.units import Unit
from portfolio.equipment.components.points import FAN_POINTS, VALVE_POINTS
from portfolio.equipment.components.staging import classify_command
from portfolio.equipment.vav import points as vav
from portfolio.ingest.draft.behavior import (
    CONTRADICTED,
    build_time_grid,
    fits_values,
    guess_series_unit,
    score_behavior,
)
from portfolio.ingest.draft.inventory import SeriesSummary
from portfolio.ingest.draft.point_names import DOUBT_PENALTY, FAN_POWER, POINT_SPECS, Family, NameMatch
from portfolio.ingest.draft.vocabulary import parse_name

MAX_PENALTY = 4
MAX_RIVALS = 2  # a match with more equally good alternatives is too unlikely to be right
SPARSE_RATIO = 0.02  # of the samples of the machine's densest series
STAGE_RANK = 7  # after a modulating command or its feedback
EMPTY_RANK = 20  # added for a series without values, to put it last
STATED_RANK = -1  # of a point that the user has named, which its values cannot exclude
SIGNAL_UNITS = {"V": (0, 10), "mA": (4, 20), "psi": (3, 15), "Hz": (0, 60)}  # with their usual ranges
_DEADBAND_SETPOINTS = (points.SUPPLY_AIR_TEMP_HEATING_SETPOINT, points.SUPPLY_AIR_TEMP_COOLING_SETPOINT)


@dataclass(frozen=True, eq=False)
class Candidate:
    """An exported series or a model's point, with the standard points that its name fits."""

    name: str
    matches: list[NameMatch]
    series: SeriesSummary | None = None
    unit: Unit | None = None  # as stated
    is_boolean: bool = False  # as declared by a model

    @property
    def is_on_off(self) -> bool:
        series = self.series
        return self.is_boolean or bool(
            not self.unit and series and series.is_two_state and series.values.any()
        )


@dataclass(frozen=True)
class Assignment:
    candidate: Candidate
    match: NameMatch  # its penalty includes the score for behaviour
    is_contradicted: bool = False
    doubts: list[str] = field(default_factory=list)

    @property
    def is_stage(self) -> bool:
        """Whether it is the on/off signal of one stage, in place of a coil's modulating command."""
        is_switch = self.candidate.is_boolean or not self.match.words & {"valve", "percent", "position"}
        return self.match.point in VALVE_POINTS and self.candidate.is_on_off and is_switch


def assign_points(candidates: list[Candidate], family: Family) -> dict[str, Assignment]:
    """Return the best candidate for each point of `family` that has one, in the points' standard order."""
    options = [
        Assignment(candidate, match)
        for candidate in candidates
        for match in candidate.matches
        if match.penalty <= MAX_PENALTY and _is_compatible(candidate, match, family)
    ]
    sample_count = max((len(c.series.times) for c in candidates if c.series), default=0)
    options = [_adjust_rank(option, sample_count) for option in options]
    options = _add_behavior_scores(options, _select_greedily(options), family)
    selected = _select_greedily(options)
    if points.SUPPLY_AIR_TEMP_SETPOINT in selected:  # the other two then apply only in certain modes
        selected = {point: option for point, option in selected.items() if point not in _DEADBAND_SETPOINTS}
    if (single := selected.get(vav.ZONE_TEMP_SETPOINT)) and "effective" in single.match.words:
        selected = {
            p: o for p, o in selected.items() if p not in vav.ZONE_SETPOINTS or "effective" in o.match.words
        }
    if selected.keys() & FAN_POINTS:
        selected.pop(FAN_POWER, None)
    used = {option.candidate for option in selected.values()}
    result = {}
    for point in POINT_SPECS[family]:
        if option := selected.get(point):
            rivals = [o.candidate.name for o in options if o.candidate not in used and _is_rival(o, option)]
            # Any of several sensors of one quantity is representative, unlike one of several set points.
            is_sensor = POINT_SPECS[family][point].role == "sensor" and option.match.penalty < DOUBT_PENALTY
            if is_sensor or len(rivals) <= MAX_RIVALS or option.match.words & {"fan", "compressor"}:
                result[point] = replace(option, doubts=_list_doubts(option, rivals))
    return result


def is_rooftop_unit(assignments: dict[str, Assignment], names: list[str], is_named_rooftop: bool) -> bool:
    """Return whether an air handler, whose points have `names`, cools with compressors."""
    cooling = assignments.get(points.COOLING_VALVE_COMMAND)
    if cooling and cooling.match.words & {"valve", "water"}:
        return False
    all_words = (parse_name(name)[0].words for name in names)
    if is_named_rooftop or any("compressor" in words or {"cooling", "stage"} <= words for words in all_words):
        return True
    if not cooling or not (series := cooling.candidate.series) or cooling.is_stage:
        return bool(cooling and cooling.is_stage)
    unit = guess_series_unit(POINT_SPECS["ahu"][points.COOLING_VALVE_COMMAND], series)
    return bool(unit and classify_command(unit.to_stored(series.samples)) == "staged")


def _is_compatible(candidate: Candidate, match: NameMatch, family: Family) -> bool:
    spec, unit = POINT_SPECS[family][match.point], candidate.unit
    if match.rank == STATED_RANK:
        return True
    if spec.quantity == "state" and "speed" in match.words:
        return candidate.is_on_off
    if candidate.is_boolean:
        return spec.quantity == "state" or match.point in VALVE_POINTS
    if unit:
        is_signal = spec.quantity == "fraction" and unit.name in SIGNAL_UNITS
        return is_signal or unit.quantity == spec.quantity
    return not candidate.series or fits_values(match.point, spec, candidate.series)


def _adjust_rank(option: Assignment, sample_count: int) -> Assignment:
    match, series = option.match, option.candidate.series
    if option.is_stage:
        match = replace(match, rank=2 * STAGE_RANK)
    elif match.point == points.SUPPLY_FAN_SPEED and option.candidate.is_on_off and "speed" not in match.words:
        match = replace(match, penalty=match.penalty + DOUBT_PENALTY)
    if series and len(series.times) <= SPARSE_RATIO * sample_count:
        match = replace(match, rank=match.rank + (2 if len(series.times) else EMPTY_RANK))
    return replace(option, match=match)


def _select_greedily(options: list[Assignment]) -> dict[str, Assignment]:
    selected: dict[str, Assignment] = {}
    used = set()
    for option in sorted(options, key=lambda o: (*_get_score(o), o.candidate.name)):
        if option.match.point not in selected and option.candidate not in used:
            selected[option.match.point] = option
            used.add(option.candidate)
    return selected


def _get_score(option: Assignment) -> tuple[int, int]:
    return option.match.penalty, option.match.rank


def _add_behavior_scores(
    options: list[Assignment], reference: dict[str, Assignment], family: Family
) -> list[Assignment]:
    """Score each option against `reference`, the assignment by names and units alone."""
    grid = build_time_grid(o.candidate.series for o in options if o.candidate.series)

    def resample(option: Assignment) -> np.ndarray:
        if not (series := option.candidate.series):
            return np.full(len(grid), np.nan)
        unit = option.candidate.unit or guess_series_unit(POINT_SPECS[family][option.match.point], series)
        return unit.to_stored(series.resample(grid)) if unit else series.resample(grid)

    arrays = {point: resample(option) for point, option in reference.items()}
    scored = []
    for option in options:
        point, candidate = option.match.point, option.candidate
        others = {p: arrays[p] for p in arrays if p != point and reference[p].candidate is not candidate}
        score = score_behavior(point, resample(option), others) if len(grid) else 0
        match = replace(option.match, penalty=max(option.match.penalty + score, 0))
        scored.append(Assignment(candidate, match, score == CONTRADICTED))
    return scored


def _is_rival(other: Assignment, option: Assignment) -> bool:
    """Return whether `other` fits the point as well as `option` does, and holds different values."""
    if other.match.point != option.match.point or _get_score(other) != _get_score(option) or option.is_stage:
        return False
    first, second = option.candidate.series, other.candidate.series
    return not (first and second and first.duplicates(second))


def _list_doubts(option: Assignment, rivals: list[str]) -> list[str]:
    doubts = [f"or it is {format_name_list(rivals, 3)}"] if rivals else []
    if option.is_contradicted:
        return ["its values do not fit the other points", *doubts]
    return ["the name is a loose match"] * (option.match.penalty >= DOUBT_PENALTY) + doubts
