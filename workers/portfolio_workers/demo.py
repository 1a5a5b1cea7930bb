"""The demo: simulates exports, analyses them, and checks that the injected faults are found."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd
import tomlkit

from portfolio.core import points as p
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.findings import Finding
from portfolio.core.schedule import MINUTES_PER_DAY
from portfolio.simulate import Fault, Run, Unit, simulate
from portfolio.storage.database.column_types import to_utc_datetime
from portfolio.storage.results import catalog
from portfolio_workers.api import Portfolio

FIRST_DAY, DAY_COUNT, BASELINE_DAY_COUNT = date(2026, 3, 30), 47, 28
CONFIG_HEADER = "# A simulated portfolio, made by `portfolio demo`.\n\n"
TARIFFS = {"electricity": 0.14, "heating": 0.05, "cooling": 0.04}
_NEW_DIRECTORY_HINT = "name a new directory, as in `portfolio demo DIR`"


class ComparisonRow(NamedTuple):
    equipment: str
    injected: str
    reported: str
    result: Literal["found", "right part", "missed", "not planted", "clean"]


@dataclass(frozen=True)
class DemoResult:
    rows: list[ComparisonRow]
    summary: str
    failures: dict[str, str]
    report: Path


def _get_day(index: int) -> date:
    return FIRST_DAY + timedelta(index)


def build_units() -> list[Unit]:
    def inject(component: str, fault: str, first_day: int, **options: Any) -> tuple[Fault]:
        return (Fault(component, fault, _get_day(first_day), **options),)

    library = partial(Unit, pressure_reset=True)
    clinic = partial(library, timezone="America/New_York", climate=13.0)
    school = partial(library, climate=10.0)
    box = partial(Unit, kind="vav", fed_by="ahu3")
    return [
        library("library/ahu1", faults=inject(p.RETURN_AIR_TEMP, "bias", 35, magnitude=2.5)),
        library("library/ahu2", faults=inject("heating_valve", "stuck", 37, magnitude=0.6)),
        library("library/ahu3"),
        box("library/vav101"),
        box("library/vav102", faults=inject("damper", "stuck", 36)),
        box("library/vav103", faults=inject("reheat_valve", "leaking", 37)),
        box("library/vav104"),
        library("library/reading-room", "single_zone", inject("schedule", "late_setback", 42)),
        clinic("clinic/ahu1", faults=inject("cooling_valve", "stuck", 30, end=_get_day(38), magnitude=0.6)),
        clinic("clinic/ahu2", faults=inject(p.OUTDOOR_AIR_TEMP, "bias", 36, magnitude=-3.0)),
        clinic("clinic/wards", hours=(0, 24), weekends=True),
        clinic("clinic/rtu1", "rtu", inject("supply_fan", "short_cycling", 43)),
        clinic("clinic/pharmacy-case", "refrigeration", inject("coil_outlet_temp", "bias", 40)),
        clinic("clinic/kitchen-case", "refrigeration"),
        school("school/ahu1", faults=inject("outdoor_damper", "stuck", 35, magnitude=0.9)),
        school("school/ahu2", faults=inject(p.MIXED_AIR_TEMP, "stuck", DAY_COUNT - 1)),
        school("school/ahu3", faults=inject("economizer", "not_economizing", 35)),
        school("school/gym", "rtu"),
        school("school/hall", faults=inject(p.DUCT_STATIC_PRESSURE_SETPOINT, "no_reset", 0), weekends=True),
    ]


def run_demo(directory: Path, print_progress: Callable[[str], None]) -> DemoResult:
    units, report_path = build_units(), directory / "report.html"
    with Portfolio(directory, progress=True) as portfolio:
        _check_workspace_is_unused(portfolio, units)
        print_progress(
            f"Simulating {len(units)} machines for {DAY_COUNT} days, with a {BASELINE_DAY_COUNT}-day baseline"
        )
        runs = simulate(units, FIRST_DAY, DAY_COUNT)
        config = build_configuration(runs, FIRST_DAY, _get_day(BASELINE_DAY_COUNT - 1))
        _write_configuration(portfolio.directory / "portfolio.toml", CONFIG_HEADER + config)
        export_directory = portfolio.directory / "exports"
        export_directory.mkdir(exist_ok=True)
        print_progress(f"Ingesting the exports in {export_directory}")
        portfolio.ingest([write_export(run, export_directory) for run in runs])
        failures = portfolio.train().failures | portfolio.backfill().failures
        portfolio.report(report_path)
        rows = list(compare_faults(runs, portfolio.faults()))
    counts = Counter(row.result for row in rows)
    summary = (
        f"Planted faults: {sum(len(run.faults) for run in runs)}. Found: {counts['found']}. "
        f"Right part, other fault: {counts['right part']}. Missed: {counts['missed']}. "
        f"Reported but not planted: {counts['not planted']}."
    )
    return DemoResult(rows, summary, failures, report_path)


def _check_workspace_is_unused(portfolio: Portfolio, units: Sequence[Unit]) -> None:
    """The directory and the database must be empty, or hold an earlier run of the demo."""
    directory, config_path = portfolio.directory, portfolio.directory / "portfolio.toml"
    is_demo = config_path.is_file() and config_path.read_bytes().startswith(CONFIG_HEADER.encode())
    if not is_demo and directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise InputError(f"{directory} is not empty; {_NEW_DIRECTORY_HINT}")
    if portfolio.settings.database_url:
        with portfolio.database.read() as connection:
            other_ids = catalog.get_equipment_ids(connection) - {unit.id for unit in units}
        if other_ids:
            raise InputError(f"{portfolio.database} holds another portfolio; unset PORTFOLIO_DATABASE_URL")


def _write_configuration(path: Path, text: str) -> None:
    if path.exists() and path.read_bytes() != text.encode():
        raise InputError(f"{path} differs from the demo's; {_NEW_DIRECTORY_HINT}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def build_configuration(runs: Sequence[Run], *baseline: date) -> str:
    """Return a portfolio.toml for `runs`. `baseline` is empty, or the baseline's first and last day."""
    buildings: dict[str, Any] = {}
    for machine in (run.machine for run in runs):
        building = {"timezone": machine.timezone, "tariffs": _build_inline_table(**TARIFFS), "equipment": {}}
        equipment = buildings.setdefault(machine.building, building)["equipment"]
        equipment[machine.name] = _build_equipment_table(machine, baseline)
    return tomlkit.dumps({"buildings": buildings})


def _build_equipment_table(machine: Equipment, baseline: Sequence[date]) -> dict[str, Any]:
    # Other schedules are given by the `occupied` point.
    is_always_occupied = set(machine.schedule or ()) == {((0, MINUTES_PER_DAY),)}
    return _drop_none(
        kind=machine.kind,
        fed_by=machine.fed_by,
        features=list(machine.features) or None,
        files=_get_export_name(machine),
        baseline=[list(map(str, baseline))] if baseline else [],
        design_air_flow=machine.design_air_flow and f"{machine.design_air_flow} m3/s",
        min_outdoor_air=machine.min_outdoor_air,
        schedule="daily 00:00-24:00" if is_always_occupied else None,
        points={
            name: _build_inline_table(
                column=name, units=point.units, role=None if name in machine.type.points else point.role
            )
            for name, point in machine.points.items()
        },
    )


def _drop_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _build_inline_table(**values: Any) -> Any:
    table = tomlkit.inline_table()
    table.update(_drop_none(**values))
    return table


def _get_export_name(machine: Equipment) -> str:
    return f"{machine.building}-{machine.name}.csv"


def write_export(run: Run, directory: Path) -> Path:
    """Write the run's trend as a CSV file with local timestamps, and return its path."""
    path = directory / _get_export_name(run.machine)
    times = pd.to_datetime(run.trend.times, unit="s", utc=True).tz_convert(run.machine.timezone)
    frame = pd.DataFrame(run.trend.values, times.tz_localize(None), list(run.trend.points))
    frame.to_csv(path, index_label="time", float_format="%.5g")
    return path


def compare_faults(runs: Sequence[Run], intervals: pd.DataFrame) -> Iterator[ComparisonRow]:
    """Match each injected fault to a reported one of the same kind and component that overlaps it in time.

    `intervals` is the result of `Portfolio.faults`.
    """
    for run in runs:
        equipment_id = run.machine.id
        own_intervals = intervals[intervals.building + "/" + intervals.equipment == equipment_id]
        unmatched = [rows for _, rows in own_intervals.groupby("fault_id", sort=False)]
        for injected in run.faults:
            match = next((rows for rows in unmatched if _is_match(injected, rows)), None)
            unmatched = [rows for rows in unmatched if rows is not match]
            start = pd.Timestamp(to_utc_datetime(injected.start)).tz_convert(run.machine.timezone)
            row = partial(ComparisonRow, equipment_id, _format_fault(injected, start))
            if match is None:
                yield row("", "missed")
            else:
                yield row(
                    _format_reported(match),
                    "found" if match.fault.iloc[-1] == injected.fault else "right part",
                )
        for rows in unmatched:
            yield ComparisonRow(equipment_id, "", _format_reported(rows), "not planted")
        if not run.faults and own_intervals.empty:
            yield ComparisonRow(equipment_id, "", "", "clean")


def _is_match(injected: Finding, rows: pd.DataFrame) -> bool:
    is_same = (rows.kind == injected.kind) & (rows.component == injected.component)
    overlaps = (rows.start < to_utc_datetime(injected.end)) & (rows.end > to_utc_datetime(injected.start))
    return bool((is_same & overlaps).any())


def _format_reported(rows: pd.DataFrame) -> str:
    return _format_fault(rows.iloc[-1], rows.start.iloc[0])


def _format_fault(fault: Any, start: pd.Timestamp) -> str:
    """`fault` is a `Finding`, or a row of `Portfolio.faults`."""
    magnitude = "" if pd.isna(fault.magnitude) else f" {fault.magnitude:.1f}"
    return f"{fault.component} {fault.fault}{magnitude} from {start:%m-%d}"
