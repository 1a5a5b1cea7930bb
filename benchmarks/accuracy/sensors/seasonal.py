"""Sensor faults over months: seasons, a frozen sensor, drift, and the comparison of outdoor sensors."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd

from benchmarks.accuracy.sensors.protocol import FIELD_CONFIG, TEMPERATURES, load_days
from benchmarks.support.workspace import create_workspace, raise_on_failure
from portfolio.core.points import OUTDOOR_AIR_TEMP
from portfolio.simulate import Fault, Unit, simulate
from portfolio_workers import Portfolio

START_DATES = (date(2026, 1, 5), date(2026, 4, 6), date(2026, 7, 6), date(2026, 10, 5))
BASELINE_DAYS, DRIFT_DAYS, DRIFT_K_PER_DAY = 28, 30, 0.1
FROZEN_INTERVAL = pd.Timestamp("2025-01-09 07:45-06:00"), pd.Timestamp("2025-02-28 08:15-06:00")


def run_nightly_jobs(portfolio: Portfolio, first: date, last: date) -> None:
    """Run the service's nightly jobs with retraining, a week at a time, which gives the same results."""
    for day in [*pd.date_range(first, last, freq="7D").date, last + timedelta(1)]:
        raise_on_failure(portfolio.catch_up(datetime(day.year, day.month, day.day, 12, tzinfo=UTC)))


def list_sensor_faults(portfolio: Portfolio) -> pd.DataFrame:
    """Return one row per sensor fault."""
    faults = (
        portfolio.faults()
        .query("kind == 'sensor'")
        .groupby(["fault_id", "building", "equipment", "component"])
    )
    return (
        faults.agg(fault=("fault", "last"), start=("start", "min"), end=("end", "max"))
        .reset_index()
        .sort_values("start")
    )


def score_seasons() -> None:
    machine, days = load_days(FIELD_CONFIG, "ottawa/ahu", "field/ottawa-ahu.csv")
    with create_workspace(
        {"ottawa/ahu": (machine, [day.without_lookback for day in days], days[:56])}
    ) as portfolio:
        run_nightly_jobs(portfolio, days[56].date, days[-1].date)
        faults = portfolio.faults(days[56].date).query("kind == 'sensor'")
        coverage, sensor_faults = (
            portfolio.coverage(days[56].date).query("running_hours > 0"),
            list_sensor_faults(portfolio),
        )
    starts, ends = (np.array([time.timestamp() for time in faults[end]]) for end in ("start", "end"))
    flagged = np.mean([((starts < day.end) & (ends > day.start)).any() for day in days[56:]])
    assessed = ((coverage.sensors_assessed > 0) & (coverage.status != "not_assessed")).mean()
    print(
        f"Seasons: sensor faults on {flagged:.1%} of days (target ≤ 5%), "
        f"{assessed:.1%} of running days assessed (≥ 80%)"
    )
    print(sensor_faults.iloc[:, 3:].to_string(index=False))


def score_frozen_sensor() -> None:
    machine, days = load_days(FIELD_CONFIG, "office/ahu7", "field/ahu7.csv")
    with create_workspace(
        {"office/ahu7": (machine, [day.without_lookback for day in days], None)}
    ) as portfolio:
        raise_on_failure(portfolio.train())
        raise_on_failure(portfolio.backfill())
        sensor_faults = list_sensor_faults(portfolio)
    overlapping = sensor_faults[
        (sensor_faults.start < FROZEN_INTERVAL[1]) & (sensor_faults.end > FROZEN_INTERVAL[0])
    ]
    print(
        f"ahu7, outdoor sensor frozen from {FROZEN_INTERVAL[0]} to {FROZEN_INTERVAL[1]}: "
        f"{len(overlapping)} sensor faults then (target 1)"
    )
    print(sensor_faults.iloc[:, 3:].to_string(index=False))


def score_outdoor_peers() -> None:
    hits = samples = false_fault_count = 0
    for seed, first in enumerate(START_DATES):
        onset = first + timedelta(BASELINE_DAYS)
        units = [
            Unit(
                f"b{size + 2}/ahu{n}",
                faults=(Fault(OUTDOOR_AIR_TEMP, "bias", onset, magnitude=size),) * (n == 0),
                spread=0.5,
            )
            for size in (2, -2)
            for n in range(3)
        ]
        runs = simulate(units, first, BASELINE_DAYS + 14, seed=seed)
        with create_workspace(_build_entries(runs, first)) as portfolio:
            raise_on_failure(portfolio.train())
            raise_on_failure(portfolio.backfill())
            series = pd.concat(portfolio.series(run.machine.id, onset) for run in runs if run.faults)
            false_fault_count += len(
                list_sensor_faults(portfolio).query("equipment != 'ahu0' or component != @OUTDOOR_AIR_TEMP")
            )
        outdoor_series = series[series.point == OUTDOOR_AIR_TEMP]
        hits, samples = (
            hits + (outdoor_series.corrected != outdoor_series.measured).sum(),
            samples + len(outdoor_series),
        )
    print(
        f"Outdoor air, ±2 K on one of three AHUs: FDR {hits / samples:.1%} (target ≥ 96.51%); "
        f"{false_fault_count} other sensors blamed"
    )


def score_drift() -> None:
    print(
        f"Drift of {DRIFT_K_PER_DAY} K a day, with retraining: its size when first named (target under 1.5 K)"
    )
    for seed, first in enumerate(START_DATES):
        onset, days = first + timedelta(BASELINE_DAYS + 7), BASELINE_DAYS + 7 + DRIFT_DAYS
        size = (-1) ** seed * DRIFT_K_PER_DAY * DRIFT_DAYS
        faults = [Fault(point, "drift", onset, first + timedelta(days), size) for point in TEMPERATURES]
        units = [Unit(f"b{n}/ahu", faults=(fault,)) for n, fault in enumerate(faults)]
        runs = simulate([*units, Unit("b3/second"), Unit("b3/third")], first, days, step=900, seed=seed)
        with create_workspace(_build_entries(runs, first)) as portfolio:
            run_nightly_jobs(portfolio, first + timedelta(BASELINE_DAYS), first + timedelta(days - 1))
            sensor_faults = list_sensor_faults(portfolio).query("equipment == 'ahu'")
        sizes = []
        for n, point in enumerate(TEMPERATURES):
            starts = sensor_faults[
                (sensor_faults.building == f"b{n}") & (sensor_faults.component == point)
            ].start
            named = (
                f"{((starts.min().date() - onset).days + 1) * DRIFT_K_PER_DAY:.1f} K"
                if len(starts)
                else "missed"
            )
            sizes.append(f"{point.split('_')[0]} {named}")
        print(f"  from {onset}: {', '.join(sizes)}", flush=True)


def _build_entries(runs, first: date) -> dict:
    dates = [first + timedelta(n) for n in range(BASELINE_DAYS)]
    return {run.machine.id: (run.machine, [run.trend], [run.day(day) for day in dates]) for run in runs}


def main() -> None:
    for benchmark in (score_seasons, score_frozen_sensor, score_outdoor_peers, score_drift):
        benchmark()


if __name__ == "__main__":
    main()
