"""VAV boxes: the faults reported on 24 real boxes, detection in simulation, and the cost of a box."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import tomlkit

from benchmarks.accuracy.sensors.protocol import get_data_directory
from benchmarks.support.workspace import raise_on_failure
from portfolio.analysis.tracking.building_update import BuildingState, update_building_faults
from portfolio.core.equipment import Building
from portfolio.core.findings import DailyResult
from portfolio.simulate import Fault, Run, Unit, simulate
from portfolio_models.sensors.training import EquipmentModel, assess_with_model
from portfolio_workers import Portfolio

# The inlet temperature is logged for a few hours only, so it is not mapped.
FIELD_POINTS = {
    "zone_temp": ("RmTemp", "degF"),
    "zone_temp_setpoint": ("EffSp", "degF"),
    "air_flow": ("AirFlow", "cfm"),
    "air_flow_setpoint": ("EffAirflowSp", "cfm"),
    "damper_command": ("DmprPos", "percent"),
    "reheat_command": ("HtgPct", "percent"),
    "discharge_air_temp": ("DschAirTemp", "degF"),
}
INJECTED_FAULTS = (
    Fault("zone_temp", "setpoint_not_met"),
    Fault("zone_temp", "stuck"),
    Fault("air_flow", "setpoint_not_met"),
    Fault("air_flow", "no_signal"),
    Fault("air_flow", "stuck"),
    Fault("damper", "stuck"),
    Fault("reheat_valve", "stuck"),
    Fault("reheat_valve", "leaking"),
    Fault("air_flow_setpoint", "high_minimum"),
)
FIRST_DAYS = (date(2026, 1, 12), date(2026, 4, 13), date(2026, 7, 13), date(2026, 10, 12))
CLIMATES = (6.0, 13.0, 20.0)  # annual mean temperatures, °C
DAY_COUNT, HEALTHY_BOX_COUNT = 14, 5


@contextmanager
def open_field_workspace(export_directory: Path, **settings: object) -> Iterator[Portfolio]:
    """Ingest and backfill the boxes in `export_directory`, as one building with no `fed_by`."""
    points = {name: {"column": column, "units": units} for name, (column, units) in FIELD_POINTS.items()}
    equipment = {
        path.name.partition(".")[0]: {"kind": "vav", "files": path.name, "points": points}
        for path in sorted(export_directory.glob("VAV_*"))
    }
    config = {"buildings": {"offices": {"timezone": "Etc/GMT+6", "equipment": equipment}}}
    with TemporaryDirectory() as directory:
        Path(directory, "portfolio.toml").write_text(tomlkit.dumps(config), encoding="utf-8")
        with Portfolio(directory, **settings) as portfolio:
            portfolio.ingest(export_directory)
            raise_on_failure(portfolio.backfill())
            yield portfolio


def summarize_faults(intervals: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each fault id."""
    return intervals.groupby("fault_id").agg(
        boxes=("equipment", lambda names: " ".join(sorted(set(names)))),
        component=("component", "last"),
        fault=("fault", "last"),
        start=("start", "min"),
        end=("end", "max"),
    )


def analyse_building(
    runs: Sequence[Run], days: Sequence[date], model: EquipmentModel | None = None
) -> dict[str, list[DailyResult]]:
    """Run both stages in memory. Return each machine's results in day order."""
    building = Building(
        runs[0].machine.building, runs[0].machine.timezone, tuple(run.machine for run in runs)
    )
    assessments = {
        run.machine.name: assess_with_model(run.machine, list(map(run.day, days)), model) for run in runs
    }
    results, state = defaultdict(list), BuildingState()
    for index, day in enumerate(days):
        evidence = {name: items[index].evidence for name, items in assessments.items()}
        daily_results, state = update_building_faults(building, day, evidence, state)
        for name, result in daily_results.items():
            results[name].append(result)
    return results


def simulate_building(first_day: date, climate: float) -> list[Run]:
    """Simulate an air handler with a box for each injected fault, and some healthy boxes."""
    building = f"b{climate:.0f}-{first_day.month}"
    onset = datetime(first_day.year, first_day.month, first_day.day, 12)
    faults = [(replace(fault, start=onset),) for fault in INJECTED_FAULTS] + [()] * HEALTHY_BOX_COUNT
    boxes = [
        Unit(f"{building}/box{index}", "vav", item, climate=climate, fed_by="ahu")
        for index, item in enumerate(faults)
    ]
    return simulate([Unit(f"{building}/ahu", climate=climate), *boxes], first_day, DAY_COUNT, step=900)


def print_simulated_detection() -> None:
    named, flagged, healthy_days = Counter(), Counter(), Counter()
    for first_day in FIRST_DAYS:
        for climate in CLIMATES:
            runs = simulate_building(first_day, climate)
            results = analyse_building(runs, [first_day + timedelta(index) for index in range(DAY_COUNT)])
            for index, run in enumerate(runs[1:]):
                daily_results = results[run.machine.name]
                if index >= len(INJECTED_FAULTS):
                    healthy_days.update(result.coverage.status for result in daily_results)
                    continue
                refs = {tuple(span.finding.ref) for result in daily_results for span in result.spans}
                fault = INJECTED_FAULTS[index]
                named[fault] += (fault.component, fault.fault) in refs
                flagged[fault] += bool(refs)
    print(f"Of {len(FIRST_DAYS) * len(CLIMATES)} simulated fortnights: any fault reported; this fault named")
    for fault in INJECTED_FAULTS:
        print(f"  {fault.component} {fault.fault}: {flagged[fault]}; {named[fault]}")
    print(f"Healthy box-days: {dict(healthy_days)}")


def print_cost_of_a_box() -> None:
    runs = simulate_building(FIRST_DAYS[0], CLIMATES[0])
    days = [FIRST_DAYS[0] + timedelta(index) for index in range(DAY_COUNT)]
    for label, selected in (("air handler, without a model", runs[:1]), ("box", runs[-HEALTHY_BOX_COUNT:])):
        analyse_building(selected, days)  # loads the modules and the classifier
        start = time.process_time()
        analyse_building(selected, days)
        milliseconds = (time.process_time() - start) * 1000 / len(selected) / DAY_COUNT
        print(f"CPU time for a day of one {label}: {milliseconds:.2f} ms")


def main() -> None:
    with open_field_workspace(get_data_directory() / "vav") as portfolio:
        print(summarize_faults(portfolio.faults()).sort_values(["boxes", "start"]).to_string(index=False))
    print_simulated_detection()
    print_cost_of_a_box()


if __name__ == "__main__":
    main()
