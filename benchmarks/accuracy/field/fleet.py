"""The field fleet through the product's pipeline with default settings: expectations and the fault rate."""

import argparse
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import pandas as pd
import tomlkit

from benchmarks.accuracy.field.fault_plots import write_fault_plots
from benchmarks.accuracy.sensors.protocol import get_data_directory
from benchmarks.support.workspace import raise_on_failure
from portfolio_workers import Portfolio

MODES = ("backfill", "nightly")
UNCOUNTED_KINDS = ("data", "opportunity")
MAX_FAULTS_PER_YEAR = 10


@contextmanager
def open_building(building: str) -> Iterator[Portfolio]:
    """Yield a temporary workspace with one building of the fleet, ingested.

    The buildings were logged in different years, so each needs a clock of its own.
    """
    source = get_data_directory() / "fleet"
    document = tomlkit.parse((source / "portfolio.toml").read_text(encoding="utf-8")).unwrap()
    table = document["buildings"][building]
    names = {
        name
        for machine in table["equipment"].values()
        for name in (machine.get("files"), *(point.get("file") for point in machine["points"].values()))
    }
    with TemporaryDirectory() as directory:
        config = tomlkit.dumps({"buildings": {building: table}})
        Path(directory, "portfolio.toml").write_text(config, encoding="utf-8")
        files = [
            shutil.copy(path, directory) for path in (source / "exports").rglob("*") if path.name in names
        ]
        with Portfolio(directory, database_url=None, store_url=None) as portfolio:
            portfolio.ingest(files)
            yield portfolio


def run_nights(portfolio: Portfolio, interval_days: int) -> None:
    """Run the service's scheduled work, retraining included, every `interval_days` through the record."""
    machines = portfolio.config.machines
    dates = [day for machine in machines for day in portfolio.cubes.list_days(machine)]
    first, last = min(dates), max(dates)
    for offset in [*range(1, (last - first).days + 1, interval_days), (last - first).days + 1]:
        noon = datetime.combine(first + timedelta(offset), time(12), ZoneInfo(machines[0].timezone))
        raise_on_failure(portfolio.catch_up(noon))


def count_matching_faults(expectation: pd.Series, intervals: pd.DataFrame) -> int:
    """Return the number of fault ids that one row of expectations.csv selects."""
    selected = intervals[
        (intervals.building + "/" + intervals.equipment == expectation.equipment)
        & (intervals.fault != "unexplained_change")
        & (intervals.start < pd.Timestamp(expectation.last_day) + pd.Timedelta(days=1))
        & (intervals.end > pd.Timestamp(expectation.first_day))
    ]
    for column in ("kind", "component", "fault"):
        if expectation[column]:
            selected = selected[selected[column].isin(expectation[column].split("|"))]
    return selected.fault_id.nunique()


def print_scores(expectations: pd.DataFrame, intervals: pd.DataFrame, running_day_count: int) -> None:
    counts = expectations.apply(count_matching_faults, axis=1, intervals=intervals)
    is_absent = expectations.expected == "absent"
    passed = ((counts > 0) != is_absent) & ((counts == 1) | (expectations.expected != "single"))
    for index, row in expectations[~passed].iterrows():
        print(f"  failed with {counts[index]} faults:", *row.drop("evidence"))
    print(f"  false alarms avoided: {passed[is_absent].sum()} of {is_absent.sum()}")
    print(f"  real faults found: {passed[~is_absent].sum()} of {(~is_absent).sum()}")
    fault_count = intervals[~intervals.kind.isin(UNCOUNTED_KINDS)].fault_id.nunique()
    print(
        f"  {fault_count} faults in {running_day_count} running days: "
        f"{365 * fault_count / running_day_count:.1f} per 365 (target ≤ {MAX_FAULTS_PER_YEAR})"
    )


def run_fleet(
    buildings: Sequence[str], mode: str, options: argparse.Namespace
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the fault intervals, in naive local time, and the daily coverage of `buildings`."""
    intervals, coverage = [], []
    for building in buildings:
        with open_building(building) as portfolio:
            if mode == "nightly":
                run_nights(portfolio, options.interval)
            else:
                raise_on_failure(portfolio.train())
                raise_on_failure(portfolio.backfill())
            faults = portfolio.faults()
            if options.output_directory:
                options.output_directory.mkdir(parents=True, exist_ok=True)
                path = options.output_directory / f"{mode}-{building}"
                faults.to_csv(path.with_suffix(".csv"), index=False)
                write_fault_plots(portfolio, faults, path.with_suffix(".html"))
            for column in ("start", "end"):
                faults[column] = pd.to_datetime([moment.replace(tzinfo=None) for moment in faults[column]])
            intervals.append(faults)
            coverage.append(portfolio.coverage())
    return pd.concat(intervals), pd.concat(coverage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, help="default: both")
    parser.add_argument("--building", action="append", help="default: all")
    parser.add_argument("--interval", type=int, default=1, help="days between scheduled runs")
    parser.add_argument("--output-directory", type=Path, help="for each fault's plot, to grade it")
    options = parser.parse_args()
    expectations = pd.read_csv(get_data_directory() / "fleet" / "expectations.csv", keep_default_na=False)
    row_buildings = expectations.equipment.str.partition("/")[0]
    buildings = options.building or list(row_buildings.unique())
    for mode in [options.mode] if options.mode else MODES:
        intervals, coverage = run_fleet(buildings, mode, options)
        assessed_ratio = coverage.assessed_hours.sum() / coverage.running_hours.sum()
        print(f"{mode}: {assessed_ratio:.0%} of running time assessed")
        print_scores(
            expectations[row_buildings.isin(buildings)], intervals, (coverage.running_hours > 0).sum()
        )


if __name__ == "__main__":
    main()
