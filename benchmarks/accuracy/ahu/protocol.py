"""The mechanical benchmarks' data and folds, and how they are run through the pipeline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy.sensors.protocol import get_data_directory, load_days
from benchmarks.support.workspace import create_workspace, raise_on_failure
from portfolio.config.loader import load_config
from portfolio.core import points as p
from portfolio.core.equipment import Equipment
from portfolio.core.findings import Finding
from portfolio.core.labels import NO_FAULT, Label
from portfolio.core.timeseries import DayWindow, Trend
from portfolio.ingest.labels import read_labels

CONFIG = Path(__file__).parents[2] / "support" / "datasets" / "mechanical.toml"
FOLD_COUNT, MIN_RUNNING_HOURS = 3, 4
LBNL_2020 = {"ers/mzvav-2-1": "MZVAV-2-1", "ers-sim/mzvav-2-2": "MZVAV-2-2", "flexlab/szcav": "SZCAV"}
SDAHU_MECHANICAL = {
    "cooling-valve-stuck-10": "cooling_valve",
    "cooling-valve-stuck-50": "cooling_valve",
    "damper-stuck-25": "outdoor_damper",
    "damper-stuck-75": "outdoor_damper",
}
SDAHU_BIASED = {"supply-sensor-plus-2": 2.0, "supply-sensor-minus-4": -4.0}


@dataclass(frozen=True)
class Case:
    """One machine's history, alone in a building so that no other machine is evidence."""

    machine: Equipment
    days: Sequence[DayWindow]
    labels: Sequence[Label] = ()  # the days to score
    baseline: Sequence[DayWindow] | None = ()  # None leaves the choice to the product


@dataclass(frozen=True)
class Result:
    findings: dict[date, list[Finding]]  # of each day that was assessed
    running_hours: float  # of the scored days
    assessed_hours: float


@cache
def load_lbnl_2020(name: str) -> Case:
    directory = get_data_directory() / "lbnl-2020"
    machine, days = load_days(directory / "portfolio.toml", name, f"lbnl-2020/{LBNL_2020[name]}.csv")
    days, labels = _select_long_days(days), read_labels(directory / "labels.csv", load_config(directory))
    dates = {day.date for day in days}
    return Case(machine, days, [label for label in labels if label.equipment == name and label.day in dates])


@cache
def load_sdahu(file: str) -> Case:
    machine, days = load_days(CONFIG, "lbnl/sdahu", f"lbnl-2022-sdahu/{file}.csv")
    days, truth = (
        _select_long_days(days),
        (p.SUPPLY_AIR_TEMP, "bias") if file in SDAHU_BIASED else (None, NO_FAULT),
    )
    truth = (SDAHU_MECHANICAL[file], "stuck") if file in SDAHU_MECHANICAL else truth
    return Case(machine, days, [Label(file, day.date, *truth) for day in days])


def _select_long_days(days: Iterable[DayWindow]) -> list[DayWindow]:
    return [
        day
        for day in days
        if np.isfinite(day.without_lookback[p.SUPPLY_AIR_TEMP]).sum() * day.trend.step
        >= MIN_RUNNING_HOURS * 3600
    ]


def split_folds(days: Sequence[DayWindow]) -> list[set[date]]:
    """Assign days to folds in turn. A faulty day and a healthy day with the same weather share a fold."""
    weather = [
        np.nanmedian(d.trend.between(d.start + 6 * 3600, d.start + 18 * 3600)[p.OUTDOOR_AIR_TEMP])
        for d in days
    ]
    fold = pd.factorize(np.round(weather, 2))[0] % FOLD_COUNT
    return [
        {day.date for day, n in zip(days, fold, strict=True) if n == number} for number in range(FOLD_COUNT)
    ]


def build_cross_validation_cases(case: Case) -> list[Case]:
    """Each fold is scored with a baseline of the other folds' healthy days. With too few, it has none."""
    healthy = {label.day for label in case.labels if label.kind is None}
    if len(healthy) < FOLD_COUNT:
        return [case]
    return [
        replace(
            case,
            labels=[label for label in case.labels if label.day in fold],
            baseline=[day for day in case.days if day.date in healthy - fold],
        )
        for fold in split_folds(case.days)
    ]


def select_even_months(case: Case) -> Case:
    """Score the even months, with the odd months of the healthy file, a year earlier, as baseline."""
    shift = timedelta(weeks=52)
    seconds = int(shift.total_seconds())
    baseline = [
        DayWindow(
            d.date - shift,
            d.start - seconds,
            d.end - seconds,
            replace(d.trend, start=d.trend.start - seconds),
        )
        for d in load_sdahu("healthy").days
        if d.date.month % 2
    ]
    days = [day for day in case.days if day.date.month % 2 == 0]
    return Case(case.machine, days, [label for label in case.labels if label.day.month % 2 == 0], baseline)


def drop_fan_speed(case: Case) -> Case:
    """Where speed was the only sign of running, a status takes its place."""
    points = {name: point for name, point in case.machine.points.items() if name != p.SUPPLY_FAN_SPEED}
    points.setdefault(p.SUPPLY_FAN_STATUS, replace(case.machine.points[p.OCCUPIED]))

    def remove_speed(day: DayWindow) -> DayWindow:
        trend = day.trend
        status = (
            trend[p.SUPPLY_FAN_STATUS]
            if p.SUPPLY_FAN_STATUS in trend.points
            else np.sign(trend[p.SUPPLY_FAN_SPEED])
        )
        values = np.column_stack([status if name == p.SUPPLY_FAN_STATUS else trend[name] for name in points])
        return replace(day, trend=Trend(trend.start, trend.step, tuple(points), values))

    days, baseline = ([remove_speed(day) for day in part or ()] for part in (case.days, case.baseline))
    return Case(replace(case.machine, points=points), days, case.labels, baseline)


def analyse_cases(groups: Mapping[str, Sequence[Case]]) -> dict[str, list[Result]]:
    """Store, train and backfill all cases as one portfolio, with default settings."""
    cases = {f"case{n}": case for n, case in enumerate(case for group in groups.values() for case in group)}
    entries = {}
    for name, case in cases.items():
        days = {day.date: day.without_lookback for day in (*case.days, *(case.baseline or ()))}
        entries[f"{name}/ahu"] = case.machine, days.values(), case.baseline
    with create_workspace(entries) as portfolio:
        raise_on_failure(portfolio.train())
        raise_on_failure(portfolio.backfill())
        faults, coverage = portfolio.faults(), portfolio.coverage()
    results = iter(
        _build_result(case, faults[faults.building == name], coverage[coverage.building == name])
        for name, case in cases.items()
    )
    return {title: [next(results) for _ in group] for title, group in groups.items()}


def _build_result(case: Case, faults: pd.DataFrame, coverage: pd.DataFrame) -> Result:
    rows = faults.astype(object).where(faults.notna(), None).to_dict("records")
    intervals = [
        Finding.model_validate(
            {name: row[name] for name in row.keys() & Finding.model_fields.keys()}
            | {name: int(row[name].timestamp()) for name in ("start", "end")}
        )
        for row in rows
    ]
    assessed = set(coverage.day[coverage.status.isin(["healthy", "faulty"])])
    findings = {
        day.date: [
            finding.replace(start=max(finding.start, day.start), end=min(finding.end, day.end))
            for finding in intervals
            if finding.start < day.end and day.start < finding.end
        ]
        for day in case.days
        if day.date in assessed
    }
    scored = coverage[coverage.day.isin([label.day for label in case.labels] or findings)]
    return Result(findings, scored.running_hours.sum(), scored.assessed_hours.sum())
