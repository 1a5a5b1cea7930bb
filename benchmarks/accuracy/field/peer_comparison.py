"""The product, CAMBER and open-fdd on the field fleet's air handlers: faults found and alarms to read.

The peers run with their defaults. They are scored generously: an expected fault counts as found if any
related rule fires on that equipment within its dates, and a rule's detections are merged into one alarm
unless they are 30 days apart.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from benchmarks.accuracy.field.fleet import count_matching_faults, open_building
from benchmarks.accuracy.sensors.protocol import get_data_directory
from benchmarks.support.peers.runner import PEER_COLUMNS, Peer, run_peer
from benchmarks.support.workspace import raise_on_failure
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import Trend, get_day_bounds
from portfolio_workers import Portfolio

PEERS: dict[str, Peer] = {"CAMBER": "camber-rules", "open-fdd": "open-fdd"}
MAX_ALARM_GAP = pd.Timedelta(days=30)
SUPPLY_AIR_RULES = ("supply_air_control", "g36_afdd", "AHU-SATDEV", "FC7", "FC12", "FC13")
VALVE_RULES = ("leaking_valve", "actuator_stuck", "g36_afdd", "VLV-1", "FC5", "FC8", "FC12", "FC14", "FC15")
SENSOR_RULES = ("SV-RANGE", "SV-FLATLINE", "SV-SPIKE", "SV-STALE", "SV-RATE", "FC2", "FC3", "OAT-METEO")
# The peers' rules that relate to each kind, component or fault of an expectation.
RELATED_RULES = {
    "sensor": (*SENSOR_RULES, "g36_afdd"),
    "supply_air_temp": SUPPLY_AIR_RULES,
    "chilled_water": (*SUPPLY_AIR_RULES, "FCU-CLG-COIL"),
    "cooling_valve": (*VALVE_RULES, "FCU-VALVE-PASS-CLG"),
    "heating_valve": (*VALVE_RULES, "FCU-VALVE-PASS-HTG"),
    "outdoor_damper": (
        "outdoor_air_fraction",
        "actuator_stuck",
        "g36_afdd",
        "FC6",
        "FC10",
        "FC11",
        "ECON-4",
        "OA-1",
        "DMP-1",
    ),
    "not_economizing": ("free_cooling_missed", "ECON-1", "ECON-3", "ECON-7", "MECH-OAT-1"),
    "continuous_running": ("night_weekend_setback", "SCHED-247"),
    "late_setback": ("night_weekend_setback", "SCHED-1"),
    "hunting": ("control_hunting", "PID-HUNT-1", "FC4", "FCU-MODE-CYCLE"),
    "short_cycling": ("compressor_short_cycle", "control_hunting", "PID-HUNT-1"),
}


def list_related_rules(expectation: pd.Series) -> set[str]:
    columns = ("kind",) if expectation.kind.startswith("sensor") else ("fault", "component")
    for column in columns:
        if rules := {rule for name in expectation[column].split("|") for rule in RELATED_RULES.get(name, ())}:
            return rules
    raise ValueError(f"no peer rule is listed for the expectation {expectation.to_dict()}")


def read_local_trend(portfolio: Portfolio, machine: Equipment) -> Trend:
    """Read the points that the peers know, shifted to local time because their schedule rules expect it."""
    days = portfolio.cubes.list_days(machine)
    start, end = get_day_bounds(days[0], machine.timezone)[0], get_day_bounds(days[-1], machine.timezone)[1]
    trend = portfolio.cubes.read(machine, start, end)
    names = tuple(name for name in trend.points if name in PEER_COLUMNS)
    offset = datetime.fromtimestamp(end, ZoneInfo(machine.timezone)).utcoffset()
    values = np.column_stack([trend[name] for name in names])
    return replace(trend, start=trend.start + int(offset.total_seconds()), points=names, values=values)


def iter_peer_detections(peer: Peer, trends: dict[str, Trend]) -> Iterator[tuple[str, str, pd.DatetimeIndex]]:
    """Yield an equipment id, a rule, and the days on which that rule fired."""
    for (machine_id, trend), masks in zip(
        trends.items(), run_peer(peer, list(trends.values())).masks, strict=True
    ):
        for rule, mask in masks.items():
            if mask.any():
                yield machine_id, rule, pd.to_datetime(trend.times[mask], unit="s").normalize().unique()


def score_peer(peer: Peer, trends: dict[str, Trend], expectations: pd.DataFrame) -> tuple[int, int, int]:
    """Return the expected faults found, the alarms, and the days of all alarms."""
    detections = list(iter_peer_detections(peer, trends))
    found_count = sum(
        any(
            machine_id == row.equipment
            and rule in list_related_rules(row)
            and ((days >= row.first_day) & (days <= row.last_day)).any()
            for machine_id, rule, days in detections
        )
        for _, row in expectations.iterrows()
    )
    alarm_count = sum(1 + int((days.diff() > MAX_ALARM_GAP).sum()) for _, _, days in detections)
    return found_count, alarm_count, sum(len(days) for _, _, days in detections)


def score_product(intervals: pd.DataFrame, expectations: pd.DataFrame) -> tuple[int, int, int]:
    """Count every fault id as an alarm, including data faults and opportunities."""
    found_count = int((expectations.apply(count_matching_faults, axis=1, intervals=intervals) > 0).sum())
    alarm_days = {
        (fault_id, day)
        for fault_id, start, end in zip(intervals.fault_id, intervals.start, intervals.end, strict=True)
        for day in pd.date_range(start.normalize(), end - pd.Timedelta(seconds=1))
    }
    return found_count, intervals.fault_id.nunique(), len(alarm_days)


def main() -> None:
    expectations = pd.read_csv(get_data_directory() / "fleet" / "expectations.csv", keep_default_na=False)
    trends, intervals = {}, []
    for building in expectations.equipment.str.partition("/")[0].unique():
        with open_building(building) as portfolio:
            raise_on_failure(portfolio.train())
            raise_on_failure(portfolio.backfill())
            machines = [machine for machine in portfolio.config.machines if machine.kind != "generic"]
            trends |= {machine.id: read_local_trend(portfolio, machine) for machine in machines}
            faults = portfolio.faults()
            for column in ("start", "end"):
                faults[column] = pd.to_datetime([instant.replace(tzinfo=None) for instant in faults[column]])
            intervals.append(faults[faults.equipment.isin([machine.name for machine in machines])])
    expectations = expectations[
        (expectations.expected != "absent") & expectations.equipment.isin(list(trends))
    ]
    all_intervals = pd.concat(intervals)
    scores = {"Portfolio FDD": score_product(all_intervals, expectations)}
    scores |= {name: score_peer(peer, trends, expectations) for name, peer in PEERS.items()}
    print(f"{'':<16}{f'Found, of {len(expectations)}':>14}{'Alarms':>10}{'Alarm-days':>12}")
    for name, (found_count, alarm_count, day_count) in scores.items():
        print(f"{name:<16}{found_count:>14}{alarm_count:>10}{day_count:>12}")
    print("The product's alarms by kind:", all_intervals.groupby("kind").fault_id.nunique().to_dict())


if __name__ == "__main__":
    main()
