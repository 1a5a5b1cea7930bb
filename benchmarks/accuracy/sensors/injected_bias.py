"""Offsets injected into single days of real air handlers and a refrigeration rig."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.sensors.in_memory import train_model
from benchmarks.accuracy.sensors.protocol import (
    SHAPES,
    TEMPERATURES,
    DetectionCounts,
    Split,
    build_rig_split,
    compute_scored_mask,
    generate_ahu_splits,
    generate_cases,
)
from portfolio.analysis.assessment import BaselineModel, assess_days
from portfolio.analysis.classifier import Classifier
from portfolio.analysis.evaluation.fault_injection import compute_fault_mask, diagnose_single_day
from portfolio.analysis.sensors.accommodation import reconstruct_series
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray
from portfolio_models.classifier.network import load_classifier

AHU_OFFSET_K, RIG_OFFSETS_K = 2.0, (1.0, 0.7, 0.5, 0.3)
INDOOR_TEMPERATURES = TEMPERATURES[:3]
TARGETS = {"step": "≥ 90%", "ramp": "≥ 70%", "standing": "≥ 70%"}
FALSE_ALARMS, ASSESSED = "false alarms", "assessed"

# By FALSE_ALARMS, ASSESSED, or (shape, size, point).
type Counts = defaultdict[str | tuple[str, float, str], DetectionCounts]


class SensorOutcome(NamedTuple):
    """One sensor's day, per sample."""

    is_flagged: BoolArray
    is_assessed: BoolArray
    corrected: FloatArray


def analyse_day(
    machine: Equipment, day: DayWindow, model: BaselineModel, classifier: Classifier | None
) -> dict[str, SensorOutcome]:
    """Analyse `day` without the state of any other day."""
    [assessment] = assess_days(machine, [day], model, classifier)
    findings, outcomes = diagnose_single_day(machine, day, assessment.evidence), {}
    for series in assessment.series:
        correction = reconstruct_series(series, assessment.evidence, findings)
        outcomes[series.point] = SensorOutcome(
            compute_fault_mask(day, findings, series.point),
            np.isfinite(series.expected),
            correction.corrected if correction else series.measured,
        )
    return outcomes


def count_detections(
    counts: Counts,
    split: Split,
    model: BaselineModel,
    classifier: Classifier | None,
    points: Sequence[str],
    faults: Sequence[tuple[str, float]],
) -> None:
    """Add to `counts` each test day of `split`: unchanged, and with each (shape, size) of `faults`."""
    for day in split.test:
        for shape, size in faults:
            for case in generate_cases(replace(split, test=[day]), points, shape, size):
                outcome = analyse_day(split.machine, case.day, model, classifier)[case.point]
                counts[shape, size, case.point].add(
                    case.scored, outcome.is_flagged, outcome.corrected - case.truth
                )
        is_flagged, is_assessed, _ = zip(
            *analyse_day(split.machine, day, model, classifier).values(), strict=True
        )
        counts[FALSE_ALARMS].add(compute_scored_mask(split.machine, day), np.any(is_flagged, axis=0))
        counts[ASSESSED].add(compute_scored_mask(split.machine, day), np.any(is_assessed, axis=0))


def pool_counts(counts: Counts, shape: str, size: float, points: Sequence[str]) -> DetectionCounts:
    parts = [counts[shape, size, point] for point in points]
    errors = [error for part in parts for error in part.errors]
    return DetectionCounts(sum(part.samples for part in parts), sum(part.hits for part in parts), errors)


def train_split_model(split: Split) -> BaselineModel:
    return train_model(split.machine, split.train, is_baseline=True).model


def score_air_handlers() -> None:
    rates = defaultdict(list)
    for name, splits in groupby(generate_ahu_splits(), lambda split: split.name):
        counts: Counts = defaultdict(DetectionCounts)
        for split in splits:
            faults = list(product(SHAPES, [AHU_OFFSET_K]))
            count_detections(counts, split, train_split_model(split), load_classifier(), TEMPERATURES, faults)
        print(f"{name}: FAR {counts[FALSE_ALARMS].rate:.2%}, with {counts[ASSESSED].rate:.1%} assessed")
        print(
            f"  {'FDR, recovery in K':<20}"
            + "".join(f"{p.split('_')[0]:>14}" for p in (*TEMPERATURES, "indoor"))
        )
        for shape in SHAPES:
            indoor = pool_counts(counts, shape, AHU_OFFSET_K, INDOOR_TEMPERATURES)
            row = [*(counts[shape, AHU_OFFSET_K, point] for point in TEMPERATURES), indoor]
            print(f"  {shape:<20}" + "".join(f"{c.rate:>8.1%} {c.recovery:>5.2f}" for c in row), flush=True)
            rates[shape].append(indoor.rate)
    for shape, target in TARGETS.items():
        print(f"Indoor FDR, mean of the files, {shape}: {np.mean(rates[shape]):.1%} (target {target})")


def score_rig() -> None:
    split, counts = build_rig_split(), defaultdict(DetectionCounts)
    points = split.machine.sensors
    count_detections(
        counts, split, train_split_model(split), None, points, list(product(["step"], RIG_OFFSETS_K))
    )
    print(f"Rig: FAR {counts[FALSE_ALARMS].rate:.2%}, with {counts[ASSESSED].rate:.1%} assessed")
    for size in RIG_OFFSETS_K:
        pooled = pool_counts(counts, "step", size, points)
        print(f"  ±{size} K: FDR {pooled.rate:.1%}, recovery {pooled.recovery:.2f} K")


if __name__ == "__main__":
    score_air_handlers()
    score_rig()
