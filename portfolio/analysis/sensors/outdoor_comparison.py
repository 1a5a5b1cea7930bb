"""Compares a building's outdoor air sensors with one another and with a weather feed. Offsets are in K."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.records import BalanceCheck, FaultHypothesis, NormalEquations
from portfolio.core.findings import Record
from portfolio.core.points import OUTDOOR_AIR_TEMP
from portfolio.core.timeseries import FloatArray

SHARED_SENSOR_TOLERANCE_K = 0.002  # between hourly means, which are stored to 0.001 K
PEER_STD_K, WEATHER_STD_K = 0.35, 0.65  # of the daily median difference between healthy sensors
OFFSET_THRESHOLD_K = 1.2
MIN_COMPARED_HOURS = 6
MIN_ATTRIBUTION_LOG_ODDS = 2  # to attribute the difference of two sensors to one of them
SITING_DAYS, SITING_PRIOR_DAYS = 7, 5
SITING_STD_REDUCTION = 0.2  # the fraction of the standard deviation that a known siting offset removes


@dataclass(frozen=True)
class ReferenceOffset:
    """An outdoor sensor's offset from the other sensors."""

    offsets: FloatArray  # one per hour of the day
    std: float


class SitingOffset(Record):
    """A healthy sensor's usual offset from its reference, due to its location and calibration.

    It is estimated from the first days only, so that a drift is never learnt, and shrunk towards zero,
    since it changes with the season.
    """

    offset: float = 0.0
    day_count: int = 0

    def update_estimate(self, reference: ReferenceOffset) -> SitingOffset:
        residual = float(np.nanmedian(reference.offsets))
        if self.day_count == SITING_DAYS or abs(residual) >= OFFSET_THRESHOLD_K:
            return self
        offset = self.offset + residual / (self.day_count + 1 + SITING_PRIOR_DAYS)
        return SitingOffset(offset=round(offset, 3), day_count=self.day_count + 1)


def group_by_shared_sensor(evidence: Mapping[str, Evidence]) -> list[list[str]]:
    """Group the names of the equipment that reports outdoor temperature by the sensor that it reads."""
    groups: list[list[str]] = []
    group_means: list[FloatArray] = []
    for name, day in evidence.items():
        means = np.array(day.hourly_outdoor_temp)
        if not np.isfinite(means).any():
            continue
        differences = abs(np.reshape(group_means, (-1, len(means))) - means)
        equal_counts = (differences < SHARED_SENSOR_TOLERANCE_K).sum(axis=1)
        matches = np.flatnonzero(2 * equal_counts > np.isfinite(differences).sum(axis=1))
        if len(matches):
            groups[matches[0]].append(name)
        else:
            groups.append([name])
            group_means.append(means)
    return groups


def compute_reference_offsets(
    evidence: Mapping[str, Evidence], groups: list[list[str]], siting: Mapping[str, SitingOffset]
) -> dict[str, ReferenceOffset]:
    """Return each equipment's outdoor offset from the median of three or more sources, or from the weather.

    Two sensors without a weather feed give only their difference; see `_attribute_pair_difference`.
    """
    groups = [group for group in groups if not _has_failed_screening(evidence[group[0]])]
    if not groups:
        return {}
    means = np.array(
        [np.subtract(evidence[name].hourly_outdoor_temp, siting[name].offset) for name, *_ in groups]
    )
    weather_feeds = (np.array(day.hourly_weather_temp) for day in evidence.values())
    weather = next((feed for feed in weather_feeds if np.isfinite(feed).any()), None)
    offsets: FloatArray
    if len(groups) == 1:
        if weather is None:
            return {}
        offsets, std = means - weather, WEATHER_STD_K
    elif len(groups) == 2 and weather is None:
        equations = [evidence[group[0]].normal_equations for group in groups]
        offsets, std = _attribute_pair_difference(means, equations), PEER_STD_K
    else:
        sources = np.ma.masked_invalid(means if weather is None else np.vstack([means, weather]))
        median = np.where(sources.count(axis=0) >= 3, np.ma.median(sources, axis=0).filled(np.nan), np.nan)
        offsets, std = means - median, PEER_STD_K
    return {
        name: ReferenceOffset(row, std * (1 - SITING_STD_REDUCTION * siting[name].day_count / SITING_DAYS))
        for group, row in zip(groups, offsets, strict=True)
        if np.isfinite(row).sum() >= MIN_COMPARED_HOURS
        for name in group
    }


def _has_failed_screening(evidence: Evidence) -> bool:
    return any(
        f.component in (OUTDOOR_AIR_TEMP, "telemetry") and f.confidence > 0.5 for f in evidence.screened
    )


def _attribute_pair_difference(means: FloatArray, equations: list[NormalEquations]) -> FloatArray:
    """Attribute the difference of two sensors to the one whose own relations support it; otherwise NaN."""
    differences = means - means[::-1]
    if not np.isfinite(differences).any():
        return differences
    sizes, log_likelihoods = np.nanmedian(differences, axis=1), np.zeros(2)
    if abs(sizes[0]) < OFFSET_THRESHOLD_K:
        return differences / 2
    for i, (size, one) in enumerate(zip(sizes, equations, strict=True)):
        if (index := _find_outdoor_index(one)) is not None:
            log_likelihoods[i] = size * one.score[index] - size**2 * one.information[index][index] / 2
    if np.ptp(log_likelihoods) <= MIN_ATTRIBUTION_LOG_ODDS:
        return differences * np.nan
    return differences * (log_likelihoods == log_likelihoods.max())[:, None]


def add_reference_measurement(
    equations: NormalEquations, reference: ReferenceOffset | None, day_start: int
) -> NormalEquations:
    """Add `reference` to `equations` as a measurement of the outdoor offset. `day_start` is a Unix time."""
    if reference is None:
        return equations
    if not equations.hypotheses:
        hypothesis = FaultHypothesis(name=OUTDOOR_AIR_TEMP, point=OUTDOOR_AIR_TEMP, prior_log_odds=0.0)
        equations = NormalEquations(hypotheses=(hypothesis,), score=[0.0], information=[[0.0]])
    if (index := _find_outdoor_index(equations)) is None:
        return equations
    score, information = np.array(equations.score), np.array(equations.information)
    hour_midpoints = day_start + 1800 + 3600 * np.arange(len(reference.offsets))
    regressors = np.zeros((len(hour_midpoints), len(score)))
    regressors[:, index] = 1
    checks = list(equations.checks)
    for effect, change in enumerate(equations.change_points, len(equations.hypotheses)):
        if change.hypothesis_index == index:
            regressors[:, effect] = hour_midpoints >= (change.onset + change.ramp_end) / 2
    for regressor in np.unique(regressors, axis=0):
        mask = (regressors == regressor).all(axis=1) & np.isfinite(reference.offsets)
        if mask.sum() >= MIN_COMPARED_HOURS / 2:
            offset = float(np.median(reference.offsets[mask]))  # the sun warms each sensor at different hours
            time = int(hour_midpoints[mask].mean())
            checks.append(
                BalanceCheck(
                    point=OUTDOOR_AIR_TEMP,
                    balance="outdoor_reference",
                    time=time,
                    offset=round(offset, 2),
                    std=round(reference.std, 2),
                )
            )
            score += regressor * offset / reference.std**2
            information += np.outer(regressor, regressor) / reference.std**2
    hypotheses = list(equations.hypotheses)
    thresholds = {"lower_threshold": -OFFSET_THRESHOLD_K, "upper_threshold": OFFSET_THRESHOLD_K}
    hypotheses[index] = hypotheses[index].model_copy(update={"prior_log_odds": 0.0} | thresholds)
    return equations.replace(
        hypotheses=tuple(hypotheses),
        score=score.tolist(),
        information=information.tolist(),
        checks=tuple(checks),
    )


def _find_outdoor_index(equations: NormalEquations) -> int | None:
    return next((i for i, one in enumerate(equations.hypotheses) if one.name == OUTDOOR_AIR_TEMP), None)
