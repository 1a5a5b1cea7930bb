"""Labelled days for pre-training the classifier, each with its own air handler, climate and logger."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from random import Random

import numpy as np

from portfolio.core import points as p
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import FloatArray, Trend
from portfolio.equipment.ahu.classification import CLASSES
from portfolio.equipment.ahu.classifier_features import COMMANDS, TEMPERATURES, Observation, Residuals
from portfolio.simulate.ahu.random_units import draw_faults, draw_unit
from portfolio.simulate.ahu.residuals import compute_actuator_effects, simulate_residuals
from portfolio.simulate.equipment import (
    ACTUATORS,
    AHU_SENSORS,
    SUPPLY_SETPOINTS,
    build_equipment,
    get_logged_points,
)
from portfolio.simulate.runner import MAX_STEP_SECONDS, WARM_UP_SECONDS, Batch, simulate_batch
from portfolio.simulate.signals import Columns
from portfolio.simulate.specs import Fault, Unit
from portfolio.simulate.weather import DAY, HOUR

BASELINE_PROBABILITY = 0.5
LOGGER_BIAS_PROBABILITY = 0.4  # such a bias is in the log only, so the controller does not react to it
STEP_MULTIPLES = (1, 1, 1, 1, 2, 3, 3, 3, 6, 12, 12)  # of MAX_STEP_SECONDS; a shorter step averages to it

_MIDNIGHT = datetime(2026, 4, 21, tzinfo=UTC)  # on this date the seasonal term of the weather is zero
_START = int(_MIDNIGHT.timestamp())
_TIMES = np.arange(_START - WARM_UP_SECONDS, _START + DAY, MAX_STEP_SECONDS)
_DAY_ROWS = slice(WARM_UP_SECONDS // MAX_STEP_SECONDS, None)
_NO_FAULT = Fault(*CLASSES[0])
_LOGGED_POINTS = (*TEMPERATURES, *COMMANDS, *SUPPLY_SETPOINTS)
_MIXING_COLUMNS, _COIL_COLUMNS, _ALL_COLUMNS = slice(0, 2), slice(2, 4), slice(0, 4)  # of the residuals


@dataclass(frozen=True)
class Scenario:
    machine: Equipment
    observation: Observation
    class_index: int  # the injected fault, as an index into CLASSES
    magnitude: float
    effect: FloatArray  # K per sample by which the fault shifts the air or the reading


def generate_scenarios(count: int, seed: int) -> list[Scenario]:
    """Simulate `count` random days. Those with a baseline have soft sensor residuals."""
    random = Random(seed)
    has_baseline = [random.random() < BASELINE_PROBABILITY for _ in range(count)]
    units = [draw_unit(f"{index}/ahu", has_baseline[index], random) for index in range(count)]
    injected = [draw_faults(unit, _MIDNIGHT, random) for unit in units]
    logger_biases = [
        [fault for fault in faults if fault.fault == "bias" and random.random() < LOGGER_BIAS_PROBABILITY]
        for faults in injected
    ]
    faulty_units = [
        replace(unit, faults=(*unit.faults, *(fault for fault in faults if fault not in biases)))
        for unit, faults, biases in zip(units, injected, logger_biases, strict=True)
    ]
    batch = simulate_batch(faulty_units, _TIMES, seed)
    effects = _compute_effects(batch)
    _add_logger_biases(batch, effects, logger_biases, random)
    has_mixed_sensor = np.array([p.MIXED_AIR_TEMP in get_logged_points(unit) for unit in units])
    residuals = simulate_residuals(batch, _TIMES, has_mixed_sensor, np.random.default_rng(seed))
    columns = [*(batch.logged[name] for name in _LOGGED_POINTS), *residuals.values()]
    table = np.array([c[_DAY_ROWS].T for c in (*columns, batch.logged[p.SUPPLY_FAN_STATUS])], np.float32)

    scenarios = []
    for index, (unit, faults) in enumerate(zip(units, injected, strict=True)):
        effect_by_fault = {
            fault: effects[fault.component][_DAY_ROWS, index] for fault in faults or [_NO_FAULT]
        }
        # Of two simultaneous faults, the one with the larger effect is the label.
        fault = max(effect_by_fault, key=lambda fault: effect_by_fault[fault].sum())
        rows, step = _resample_randomly(np.vstack([table[:, index], effect_by_fault[fault]]).T, random)
        machine = _build_configured_equipment(unit, step, random)
        observation = _build_observation(unit, machine, rows[:, :-1], step, random)
        if not has_baseline[index]:
            observation = replace(observation, residuals=None)
        class_index = CLASSES.index((fault.component, fault.fault))
        scenarios.append(Scenario(machine, observation, class_index, fault.magnitude or 0.0, rows[:, -1]))
    return scenarios


def _compute_effects(batch: Batch) -> Columns:
    """Return the effect of each component's fault in K."""
    actuator_effects = compute_actuator_effects(batch) * batch.logged[p.SUPPLY_FAN_STATUS]
    effects = dict(zip(ACTUATORS, actuator_effects, strict=True))
    effects |= {name: np.abs(batch.faults.sensor_error[:, AHU_SENSORS.index(name)]) for name in TEMPERATURES}
    return effects | {_NO_FAULT.component: np.zeros_like(actuator_effects[0])}


def _add_logger_biases(
    batch: Batch, effects: Columns, biases_by_unit: Sequence[Sequence[Fault]], random: Random
) -> None:
    """Add each bias to `batch.logged` and `effects` in place, as a step or as a ramp of up to 4 hours."""
    for index, faults in enumerate(biases_by_unit):
        for fault in faults:
            start, end = fault.get_interval("UTC", 0, _START + DAY)
            ramp_seconds = random.choice([1, random.uniform(1, 4 * HOUR)])
            bias = (
                np.clip((_TIMES - start + 1) / ramp_seconds, 0, 1) * (end > _TIMES) * (fault.magnitude or 0)
            )
            batch.logged[fault.component][:, index] += bias
            effects[fault.component][:, index] = np.abs(bias)


def _resample_randomly(rows: FloatArray, random: Random) -> tuple[FloatArray, int]:
    """Return snapshots or means at a random step, and that step in seconds."""
    multiple = random.choice(STEP_MULTIPLES)
    groups = rows.reshape(-1, multiple, rows.shape[1])
    return groups.mean(axis=1) if random.random() < 0.5 else groups[:, 0], multiple * MAX_STEP_SECONDS


def _build_configured_equipment(unit: Unit, step: int, random: Random) -> Equipment:
    """No site declares its stages or features, and half omit untrended coils and the minimum outdoor air."""
    machine = build_equipment(unit, step, design_air_flow=1, min_outdoor_air=0.2)
    machine = replace(machine, kind="ahu", features=())
    if random.random() < 0.5:
        coils = tuple(coil for coil in machine.coils if f"{coil}_valve_command" in machine.points)
        return replace(machine, coils=coils, min_outdoor_air=None)
    return machine


def _build_observation(
    unit: Unit, machine: Equipment, rows: FloatArray, step: int, random: Random
) -> Observation:
    """Add the gaps of real logs. The columns of `rows` are _LOGGED_POINTS, the residuals and fan status."""
    values, residuals = np.hsplit(rows[:, :-1], [len(_LOGGED_POINTS)])
    is_running = rows[:, -1] > 0
    gap = slice(*sorted(random.randrange(len(rows)) for _ in range(2)))
    match random.choices(["run state", "sensor", "residuals", None], [12, 6, 10, 72])[0]:
        case "run state":
            is_running[gap] = False
        case "sensor":
            values[gap, random.randrange(len(TEMPERATURES))] = residuals[gap] = np.nan
        case "residuals":  # conditions outside the baseline's range
            residuals[gap, random.choice([_MIXING_COLUMNS, _COIL_COLUMNS, _ALL_COLUMNS])] = np.nan
    if random.random() < 0.04:  # a status that stays on while the fan is off
        is_running[:] = True
    if {p.OUTDOOR_AIR_TEMP, p.OUTDOOR_DAMPER_COMMAND} & set(unit.without):
        residuals[:, _MIXING_COLUMNS if p.MIXED_AIR_TEMP in machine.points else _ALL_COLUMNS] = np.nan
    if {p.SUPPLY_AIR_TEMP, p.COOLING_VALVE_COMMAND, p.HEATING_VALVE_COMMAND} & set(unit.without):
        residuals[:, _COIL_COLUMNS] = np.nan
    names = tuple(name for name in _LOGGED_POINTS if name in machine.points)
    trend = Trend(_START, step, names, values[:, [_LOGGED_POINTS.index(name) for name in names]])
    return Observation(trend, is_running, Residuals(*residuals.T))
