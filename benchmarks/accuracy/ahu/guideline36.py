"""Guideline 36's fault conditions compared with CAMBER's on the same rows: agreement and speed."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import date

import numpy as np

from benchmarks.accuracy.sensors.protocol import FIELD_CONFIG, get_data_directory, load_days
from benchmarks.support.peers import runner
from portfolio.analysis.air_side import (
    CLOSED_THRESHOLD,
    ECONOMIZING_THRESHOLD,
    compute_outdoor_air_fraction,
    get_supply_air_setpoints,
    get_valve_command,
)
from portfolio.analysis.guideline36 import (
    CONDITIONS,
    compute_min_outdoor_fraction,
    estimate_minimum_damper_position,
    fault_conditions,
)
from portfolio.analysis.running import running_state
from portfolio.core import points as p
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import Trend
from portfolio.simulate import Fault, Unit, simulate

# The public files never meet conditions 1, 3 and 6; these faults do, in a fan without spare capacity.
INJECTED_FAULTS = (
    Fault(p.DUCT_STATIC_PRESSURE, "bias", magnitude=-500),
    Fault(p.MIXED_AIR_TEMP, "bias", magnitude=12),
    Fault("outdoor_damper", "stuck", magnitude=1),
    Fault("cooling_valve", "hunting"),
)
UNDERSIZED_FAN = {"top_speed": 1, "idle_speed": 0.7, "duct_pressure": 350}
START_DATE = date(2026, 3, 2)
SAMPLES_PER_DAY = 1440


def iter_trends() -> Iterator[tuple[Equipment, Trend]]:
    lbnl_config = get_data_directory() / "lbnl-2020" / "portfolio.toml"
    for source in (
        (lbnl_config, "ers/mzvav-2-1", "lbnl-2020/MZVAV-2-1.csv"),
        (lbnl_config, "ers-sim/mzvav-2-2", "lbnl-2020/MZVAV-2-2.csv"),
        (lbnl_config, "flexlab/szcav", "lbnl-2020/SZCAV.csv"),
        (FIELD_CONFIG, "pnnl/ahu", "field/pnnl-ahu.csv"),
        (FIELD_CONFIG, "office/ahu7", "field/ahu7.csv"),
    ):
        machine, days = load_days(*source)
        yield from ((machine, day.without_lookback) for day in days)
    units = [Unit("b/a", faults=(fault,), design=UNDERSIZED_FAN) for fault in INJECTED_FAULTS]
    yield from ((run.machine, run.trend) for run in simulate(units, START_DATE, 2, step=60))


def add_derived_columns(machine: Equipment, trend: Trend) -> Trend:
    """Add the values that the product derives, as CAMBER's optional columns."""
    supply, mixed = (
        runner.to_peer_units(name, trend[name]) for name in (p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP)
    )
    running = running_state(machine, trend)
    is_heating, is_cooling = (
        get_valve_command(machine, trend, coil) > CLOSED_THRESHOLD for coil in ("heating", "cooling")
    )
    # CAMBER takes one minimum position for all calls, so each day's damper is shifted to a minimum of 0.
    damper = trend[p.OUTDOOR_DAMPER_COMMAND]
    min_position = estimate_minimum_damper_position(
        machine, damper, (is_heating != is_cooling) & (running == 1)
    )
    temperatures = (trend[name] for name in (p.MIXED_AIR_TEMP, p.OUTDOOR_AIR_TEMP, p.RETURN_AIR_TEMP))
    columns = {name: trend[name] for name in trend.points} | {
        p.SUPPLY_FAN_STATUS: running,
        p.SUPPLY_AIR_TEMP_SETPOINT: np.where(is_heating, *get_supply_air_setpoints(trend)),
        p.OUTDOOR_DAMPER_COMMAND: np.where(damper >= ECONOMIZING_THRESHOLD, damper, damper - min_position),
        "pct_oa": 100 * compute_outdoor_air_fraction(*temperatures),
        "pct_oa_min": 100 * compute_min_outdoor_fraction(machine, trend),
        **dict.fromkeys(("CCET", "HCET"), mixed),
        **dict.fromkeys(("CCLT", "HCLT"), supply),
    }
    return replace(trend, points=tuple(columns), values=np.column_stack(list(columns.values())))


def print_agreement() -> None:
    cases = list(iter_trends())
    trends = [trend for _, trend in cases]
    results = [fault_conditions(machine, trend, running_state(machine, trend)) for machine, trend in cases]
    default = runner.run_peer("camber", trends, keep_masks=True)
    derived_trends = [add_derived_columns(*case) for case in cases]
    same_inputs = runner.run_peer("camber", derived_trends, keep_masks=True, oa_damper_min=0)
    print(f"Samples flagged, of {sum(map(len, trends)):,}")
    print("condition  product   CAMBER  differing    CAMBER, same inputs  differing")
    for number in CONDITIONS:
        mask = np.concatenate([masks[number] for masks in results])
        row = f"{number:>9}{mask.sum():>9}"
        for peer_result, width in ((default, 9), (same_inputs, 23)):
            pairs = zip(peer_result.masks, trends, strict=True)
            peer_mask = np.concatenate(
                [masks.get(f"FC{number}", np.zeros(len(trend), bool)) for masks, trend in pairs]
            )
            row += f"{peer_mask.sum():>{width}}{(mask != peer_mask).sum():>11}"
        print(row)


def print_speed() -> None:
    (run,) = simulate([Unit("b/a", faults=INJECTED_FAULTS[2:3])], START_DATE, 14, step=60)
    print("\nMillion rows per CPU second, run state included (target: at least twice CAMBER's)")
    for day_count, call_count in ((1, 200), (14, 20), (364, 3)):
        shape = (day_count * SAMPLES_PER_DAY, len(run.trend.points))
        trend = replace(run.trend, values=np.resize(run.trend.values, shape))
        start_time = time.process_time()
        for _ in range(call_count):
            fault_conditions(run.machine, trend, running_state(run.machine, trend))
        seconds = time.process_time() - start_time
        peer_seconds = runner.measure_cpu_seconds("camber", [trend] * call_count)
        million_rows = len(trend) * call_count / 1e6
        print(
            f"{day_count:>4}-day frames: product {million_rows / seconds:.1f}, "
            f"CAMBER {million_rows / peer_seconds:.1f}, ratio {peer_seconds / seconds:.1f}"
        )


def main() -> None:
    print_agreement()
    print_speed()


if __name__ == "__main__":
    main()
