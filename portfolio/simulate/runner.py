"""Simulates any mix of equipment over any dates, and returns each unit's telemetry and ground truth."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import batched

import numpy as np

from portfolio.core import points as p
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.findings import Finding
from portfolio.core.timeseries import DayWindow, FloatArray, Trend, get_day_bounds
from portfolio.equipment.vav import points as box
from portfolio.simulate.ahu.control_loop import simulate_air_handlers
from portfolio.simulate.design import Design, create_generator, draw_design
from portfolio.simulate.equipment import build_equipment, get_sensors
from portfolio.simulate.fault_injection import FaultArrays, build_expected_findings, build_fault_arrays
from portfolio.simulate.refrigeration import simulate_circuits
from portfolio.simulate.signals import Columns
from portfolio.simulate.specs import Unit
from portfolio.simulate.vav import AirSupply, extract_air_supply, simulate_boxes
from portfolio.simulate.weather import DAY, HOUR, Timestamps, generate_weather

MAX_STEP_SECONDS = 300  # the control loops are stable up to this step; longer samples are derived from it
WARM_UP_SECONDS = 6 * HOUR
MAX_BATCH_SAMPLES = 2_000_000  # units × steps, which bounds the working memory
RESOLUTION_BY_POINT = {
    p.DUCT_STATIC_PRESSURE: 0.1,
    p.SUPPLY_AIR_FLOW: 0.001,
    box.AIR_FLOW: 0.001,
}  # Pa and m³/s


@dataclass(frozen=True)
class Run:
    """The simulation of one unit."""

    machine: Equipment
    trend: Trend  # the logged points
    truth: Trend  # the sensors without their errors
    power: Trend  # true kW by end use: heating, cooling and fan at the unit, and reheat in its zones
    faults: tuple[Finding, ...]  # one per injected fault, which may span several days

    def day(self, day: date) -> DayWindow:
        return DayWindow.from_trend(self.trend, day, self.machine.timezone)

    def energy(self, use: str, day: date | None = None) -> float:
        """Return the true kWh of the end use `use`, on one local day or over the whole run."""
        power = self.power.between(*get_day_bounds(day, self.machine.timezone)) if day else self.power
        return float(np.nansum(power[use], dtype=float)) * power.step / HOUR


@dataclass(frozen=True)
class Batch:
    """Units simulated together, as arrays of shape (time, unit) at the simulation's own step."""

    design: Design
    faults: FaultArrays
    logged: Columns
    true: Columns
    power: Columns


def simulate(units: Sequence[Unit], first: date, days: int, step: int = 300, seed: int = 0) -> list[Run]:
    """Simulate `days` whole local days from `first`, with a sample every `step` seconds.

    The same unit without its faults has the same design, weather and noise, so it is a reference for them.
    """
    if days < 1 or step < 1:
        raise InputError(f"`days` and `step` must be at least 1, not {days} and {step}")
    last = first + timedelta(days - 1)
    loop_step = max(divisor for divisor in range(1, MAX_STEP_SECONDS + 1) if step % divisor == 0)
    units = [_inherit_from_air_handler(unit, units) for unit in units]
    upstream_ids = {unit.upstream_id for unit in units}
    supplies: dict[str | None, AirSupply] = {}
    runs: dict[int, Run] = {}
    for indexes in _group_units(units, max(MAX_BATCH_SAMPLES * loop_step // (days * DAY), 1)):
        members = [units[index] for index in indexes]
        timezone = members[0].timezone
        bounds = get_day_bounds(first, timezone)[0], get_day_bounds(last, timezone)[1]
        start, end = (-(-bound // step) * step for bound in bounds)
        times = np.arange(start - WARM_UP_SECONDS // loop_step * loop_step, end, loop_step)
        batch = simulate_batch(members, times, seed, [supplies[u.upstream_id] for u in members if u.fed_by])
        for column, (index, unit) in enumerate(zip(indexes, members, strict=True)):
            findings = build_expected_findings(unit, first, last)
            runs[index] = _extract_run(unit, batch, column, range(start, end, step), loop_step, findings)
            if unit.id in upstream_ids:
                supplies[unit.id] = extract_air_supply(batch.logged, batch.true, column)
    return [runs[index] for index in range(len(units))]


def simulate_batch(
    units: Sequence[Unit], times: Timestamps, seed: int, supplies: Sequence[AirSupply] = ()
) -> Batch:
    """Simulate units of one model at evenly spaced `times`, at most `MAX_STEP_SECONDS` apart.

    VAV boxes need one element of `supplies` each.
    """
    sensors = get_sensors(units[0])
    generators = [create_generator(seed, unit.id) for unit in units]
    design = draw_design(units, generators, seed)
    noise = np.stack([rng.standard_normal((len(times), len(sensors)), np.float32) for rng in generators], -1)
    faults = build_fault_arrays(units, sensors, times, generators)
    inputs = design, generate_weather(units, times, seed), faults, noise, int(times[1] - times[0])
    match units[0].kind:
        case "refrigeration":
            logged, true, power = simulate_circuits(*inputs)
        case "vav":
            logged, true, power = simulate_boxes(*inputs, AirSupply(*np.stack(supplies, axis=-1)))
        case _:
            logged, true, power = simulate_air_handlers(*inputs)
    for name, is_missing in zip(sensors, faults.sensor_missing.swapaxes(0, 1), strict=True):
        resolution = RESOLUTION_BY_POINT.get(name, design.resolution)
        logged[name] = np.where(is_missing, np.nan, np.round(logged[name] / resolution) * resolution)
    return Batch(design, faults, logged, true, power)


def _inherit_from_air_handler(unit: Unit, units: Sequence[Unit]) -> Unit:
    """Give a VAV box the time zone and climate of its air handler."""
    if unit.fed_by is None:
        return unit
    match [other for other in units if other.id == unit.upstream_id]:
        case [Unit(kind="multi_zone") as upstream]:
            return replace(unit, timezone=upstream.timezone, climate=upstream.climate)
    raise InputError(f"{unit.id}: `fed_by` needs exactly one multi_zone unit with the id {unit.upstream_id}")


def _group_units(units: Sequence[Unit], max_size: int) -> Iterator[tuple[int, ...]]:
    """Yield the indexes of units that have the same model and time zone. VAV boxes come last."""
    groups = defaultdict(list)
    for index, unit in sorted(enumerate(units), key=lambda item: item[1].kind == "vav"):
        groups[get_sensors(unit), unit.timezone].append(index)
    for indexes in groups.values():
        yield from batched(indexes, max_size, strict=False)


def _extract_run(
    unit: Unit, batch: Batch, column: int, sample_times: range, loop_step: int, findings: tuple[Finding, ...]
) -> Run:
    def build_trend(columns: Columns, names: tuple[str, ...], is_averaged: bool) -> Trend:
        steps = np.column_stack([columns[name][WARM_UP_SECONDS // loop_step :, column] for name in names])
        steps = steps.reshape(len(sample_times), -1, len(names))
        values: FloatArray = steps.mean(axis=1) if is_averaged else steps[:, 0].copy()
        return Trend(sample_times.start, sample_times.step, names, values)

    air_flow = batch.design.box_air_flow if unit.kind == "vav" else batch.design.air_flow
    min_damper = batch.design.min_damper
    machine = build_equipment(unit, sample_times.step, float(air_flow[column]), float(min_damper[column]))
    return Run(
        machine=machine,
        trend=build_trend(batch.logged, tuple(machine.points), unit.averaged),
        truth=build_trend(batch.true, machine.sensors, unit.averaged),
        power=build_trend(batch.power, tuple(batch.power), is_averaged=True),
        faults=findings,
    )
