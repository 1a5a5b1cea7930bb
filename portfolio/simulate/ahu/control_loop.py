"""Runs air handlers in closed loop: the controller receives sensor readings, including their errors."""

import numpy as np

from portfolio.core import points as p
from portfolio.core.timeseries import FloatArray
from portfolio.simulate.ahu import physics
from portfolio.simulate.ahu.controller import Controller, compute_occupied
from portfolio.simulate.ahu.process import END_USES, Process
from portfolio.simulate.design import Design
from portfolio.simulate.equipment import (
    ACTUATORS,
    AHU_SENSORS,
    HUMIDITY_POINTS,
)
from portfolio.simulate.fault_injection import FaultArrays
from portfolio.simulate.signals import Columns, Signals, split_columns
from portfolio.simulate.weather import HOUR, Weather, compute_disturbance

_RETURN_MOISTURE = "return_air_humidity_ratio"
_RECORDED = (
    *AHU_SENSORS,
    *(f"{actuator}_command" for actuator in ACTUATORS),
    p.SUPPLY_FAN_COMMAND,
    p.SUPPLY_AIR_TEMP_HEATING_SETPOINT,
    p.SUPPLY_AIR_TEMP_COOLING_SETPOINT,
    p.DUCT_STATIC_PRESSURE_SETPOINT,
    p.SUPPLY_FAN_STATUS,
    p.SUPPLY_FAN_SPEED,
    _RETURN_MOISTURE,
)
_OUTDOOR_INDEX = AHU_SENSORS.index(p.OUTDOOR_AIR_TEMP)
_PRESSURE_INDEX = AHU_SENSORS.index(p.DUCT_STATIC_PRESSURE)
OCCUPANCY_VARIATION = 0.15


def simulate_air_handlers(
    design: Design, weather: Weather, faults: FaultArrays, noise: FloatArray, step: int
) -> Signals:
    """`noise` is standard normal with shape (time, sensor, unit); `step` is in seconds."""
    is_occupied = compute_occupied(design, weather)
    variation = compute_disturbance(weather.times, design.phase, 9 * HOUR)
    process = Process(design, weather, faults, is_occupied * (1 + OCCUPANCY_VARIATION * variation), step)
    controller = Controller(process, weather, faults)
    sensor_error = _compute_sensor_error(design, weather, faults, noise)

    step_count, unit_count = weather.outdoor_temp.shape
    recorded, true, power = (
        np.empty((step_count, len(names), unit_count), np.float32)
        for names in (_RECORDED, AHU_SENSORS, END_USES)
    )
    zone_temp, zeros = process.zone_temp, process.speed
    readings = np.stack([zone_temp, zone_temp, zone_temp, weather.outdoor_temp[0], zeros, zeros])
    for index in range(step_count):
        commands = controller.compute_commands(index, readings)
        true_values, power[index] = process.advance(index, commands, readings[_PRESSURE_INDEX])
        true[index] = true_values
        readings = np.where(faults.sensor_frozen[index], readings, true_values + sensor_error[index])
        recorded[index] = (
            *readings,
            *commands.actuators,
            commands.fan,
            commands.heating_setpoint,
            commands.cooling_setpoint,
            commands.pressure_setpoint,
            process.is_running,
            process.speed,
            process.return_moisture,
        )

    logged, true_columns = split_columns(_RECORDED, recorded), split_columns(AHU_SENSORS, true)
    logged[p.SUPPLY_AIR_TEMP_SETPOINT] = logged[p.SUPPLY_AIR_TEMP_COOLING_SETPOINT]
    logged[p.DUCT_STATIC_PRESSURE_SETPOINT] = logged[p.DUCT_STATIC_PRESSURE_SETPOINT].round()
    logged[p.OCCUPIED] = (is_occupied | faults.is_active("schedule", "continuous_running")).astype(np.float32)
    for name, temp, moisture in zip(
        HUMIDITY_POINTS,
        (weather.outdoor_temp, true_columns[p.RETURN_AIR_TEMP]),
        (process.outdoor_moisture, logged.pop(_RETURN_MOISTURE)),
        strict=True,
    ):
        logged[name] = true_columns[name] = physics.compute_relative_humidity(temp, moisture).round(3)
    return Signals(logged | _compute_feedback(logged, faults), true_columns, split_columns(END_USES, power))


def _compute_sensor_error(
    design: Design, weather: Weather, faults: FaultArrays, noise: FloatArray
) -> FloatArray:
    """Return measured minus true values, with shape (time, sensor, unit)."""
    ones = np.ones_like(design.air_flow)
    # `design.noise` is in K. Return air is steadier; pressure is in Pa, and flow in m³/s.
    noise_scale = np.stack([ones, ones, 0.6 * ones, ones, 40 * ones, 0.15 * design.air_flow])
    error = faults.sensor_error + noise * design.noise * noise_scale
    offsets = [design.supply_error, design.mixed_error, design.return_error, design.outdoor_error]
    error[:, : len(offsets)] += np.stack(offsets)
    error[:, _OUTDOOR_INDEX] += design.sun_on_sensor * weather.sun
    return error


def _compute_feedback(logged: Columns, faults: FaultArrays) -> Columns:
    """A stuck actuator reports its true position. A leak is at the seat, so feedback does not show it."""
    feedback = {}
    for actuator in ACTUATORS:
        position = logged[f"{actuator}_command"]
        for fault in ("stuck", "command_mismatch"):
            fixed_position = faults.get_magnitude(actuator, fault, 0)
            position = np.where(faults.is_active(actuator, fault), fixed_position, position)
        feedback[f"{actuator}_feedback"] = position
    is_compressor_on = (logged[p.COOLING_VALVE_COMMAND] > 0) & ~faults.is_active(
        "compressor", "command_mismatch"
    )
    return feedback | {p.COMPRESSOR_STATUS: is_compressor_on.astype(np.float32)}
