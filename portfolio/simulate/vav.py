"""Pressure-independent VAV boxes with hot water reheat, in closed loop.

The coupling is one-way: a box receives its air handler's supply air and pressure, and does not affect them.
"""

from typing import NamedTuple

import numpy as np

from portfolio.core import points as p
from portfolio.core.timeseries import FloatArray
from portfolio.equipment.vav import points as box
from portfolio.simulate.ahu.physics import AIR_HEAT_CAPACITY, ROOM_TEMP
from portfolio.simulate.design import Design
from portfolio.simulate.equipment import VAV_SENSORS
from portfolio.simulate.fault_injection import FaultArrays
from portfolio.simulate.signals import Columns, Signals, clip_fraction, compute_lag_gain, split_columns
from portfolio.simulate.weather import HOUR, Weather, compute_disturbance
from portfolio.simulate.zone import compute_zone_gains, compute_zone_load

ZONE_DEAD_BAND_K = 2
UNOCCUPIED_SETPOINTS = np.array([[16], [28]], np.float32)  # °C, for heating and for cooling
LOOP_DIRECTIONS = np.array([[1], [-1]], np.float32)  # each loop's error is positive when it should act
OCCUPANCY_VARIATION = 0.25
PROPORTIONAL_BAND_K, INTEGRAL_TIME_SECONDS = 2.5, 2400
MAX_HEATING_FLOW = 0.5  # the upper half of the heating demand raises the flow to this
FLOW_LOOP_TIME_CONSTANT, ZONE_FILTER_TIME_CONSTANT = 200, 400  # s
DAMPER_CURVE = 1.3
MAX_REHEAT_K, MIN_COIL_FLOW = 35, 0.01
DUCT_HEAT_FRACTION = 0.05  # by which the air approaches room temperature on its way to the box
# The distant boxes lose their pressure first: none is left at this fraction of the duct pressure set point.
STARVED_PRESSURE_FRACTION = 0.55
FLOW_NOISE_PER_K = 0.05  # converts `design.noise` to a fraction of design flow
RUNNING_TIME_CONSTANT, STOPPED_TIME_CONSTANT = 90, 2500  # s, of the air at a duct sensor
_SETPOINTS = (box.ZONE_TEMP_HEATING_SETPOINT, box.ZONE_TEMP_COOLING_SETPOINT)
_COMMANDS = (box.AIR_FLOW_SETPOINT, box.DAMPER_COMMAND, box.REHEAT_COMMAND)


class AirSupply(NamedTuple):
    """The true state of the air handler of each box, with shape (time, box)."""

    temp: FloatArray
    pressure_fraction: FloatArray  # duct pressure over its set point; 0 while the fan is off
    occupied: FloatArray


def extract_air_supply(logged: Columns, true: Columns, column: int) -> AirSupply:
    """Return what the air handler at index `column` supplies, with shape (time,)."""
    pressure, setpoint = true[p.DUCT_STATIC_PRESSURE], logged[p.DUCT_STATIC_PRESSURE_SETPOINT]
    return AirSupply(
        temp=true[p.SUPPLY_AIR_TEMP][:, column].copy(),
        pressure_fraction=pressure[:, column] / setpoint[:, column],
        occupied=logged[p.OCCUPIED][:, column].copy(),
    )


class _Controller:
    """Dual-maximum control: PI loops on the zone set the flow set point and reheat; the damper holds flow."""

    def __init__(self, design: Design, faults: FaultArrays, supply: AirSupply, step: int):
        self.design, self.step, self.is_running = design, step, supply.pressure_fraction > 0
        cooling_setpoint = np.round(2 * design.zone_setpoint) / 2
        occupied_setpoints = np.stack([cooling_setpoint - ZONE_DEAD_BAND_K, cooling_setpoint])
        # Shape (time, loop, box), with the heating loop first.
        self.setpoints = np.where(supply.occupied[:, None] > 0, occupied_setpoints, UNOCCUPIED_SETPOINTS)
        high_minimum = faults.get_magnitude(box.AIR_FLOW_SETPOINT, "high_minimum", 0)
        self.min_flow = np.maximum(design.box_min_flow, high_minimum)
        self.damper_gain = compute_lag_gain(step, FLOW_LOOP_TIME_CONSTANT) / design.box_capacity
        self.filter_gain = compute_lag_gain(step, ZONE_FILTER_TIME_CONSTANT)
        self.filtered_temp = occupied_setpoints.mean(axis=0)
        self.integral, self.damper = np.zeros_like(occupied_setpoints), np.zeros_like(cooling_setpoint)

    def compute_commands(self, index: int, readings: FloatArray) -> tuple[FloatArray, ...]:
        """Return _COMMANDS from the previous step's VAV_SENSORS. Local flows are relative to design."""
        zone_temp, _, _, air_flow = readings
        is_running, min_flow = self.is_running[index], self.min_flow[index]
        self.filtered_temp = self.filtered_temp + self.filter_gain * (zone_temp - self.filtered_temp)
        error = LOOP_DIRECTIONS * (self.setpoints[index] - self.filtered_temp) / PROPORTIONAL_BAND_K
        is_saturated = (self.integral + error > 1) & (error > 0)
        increment = ~is_saturated * error * self.step / INTEGRAL_TIME_SECONDS
        self.integral = is_running * clip_fraction(self.integral + increment)
        heating, cooling = is_running * clip_fraction(self.integral + error)
        heating = heating * (cooling == 0)
        heating_flow = np.maximum(MAX_HEATING_FLOW - min_flow, 0) * clip_fraction(2 * heating - 1)
        flow_setpoint = is_running * (min_flow + (1 - min_flow) * cooling + heating_flow)
        flow_error = flow_setpoint - air_flow / self.design.box_air_flow
        self.damper = is_running * clip_fraction(self.damper + self.damper_gain * flow_error)
        return flow_setpoint * self.design.box_air_flow, self.damper, heating


class _Process:
    """The true state of the boxes and their zones."""

    def __init__(self, design: Design, weather: Weather, faults: FaultArrays, supply: AirSupply, step: int):
        self.design, self.step, self.is_running = design, step, supply.pressure_fraction > 0
        variation = OCCUPANCY_VARIATION * compute_disturbance(weather.times, design.phase, 5 * HOUR)
        self.gains = compute_zone_gains(design, weather, design.box_gains, supply.occupied * (1 + variation))
        self.gains += supply.occupied * faults.get_magnitude(box.ZONE_TEMP, "setpoint_not_met", 0)
        pressure = (supply.pressure_fraction - STARVED_PRESSURE_FRACTION) / (1 - STARVED_PRESSURE_FRACTION)
        restriction = faults.get_magnitude(box.AIR_FLOW, "setpoint_not_met", 1)
        self.max_flow = design.box_capacity * pressure.clip(0) * restriction
        self.supply_temp = supply.temp + DUCT_HEAT_FRACTION * (ROOM_TEMP - supply.temp)
        self.stuck_damper = faults.get_magnitude("damper", "stuck", np.nan)
        self.stuck_valve = faults.get_magnitude("reheat_valve", "stuck", np.nan)
        self.valve_leak = faults.get_magnitude("reheat_valve", "leaking", 0)
        time_constant = np.where(self.is_running, RUNNING_TIME_CONSTANT, STOPPED_TIME_CONSTANT)
        self.air_gain = compute_lag_gain(step, np.asarray(time_constant, float))
        self.zone_temp = design.zone_setpoint - ZONE_DEAD_BAND_K / 2
        self.duct_temps = np.stack([self.zone_temp, self.zone_temp])  # inlet and discharge

    def advance(self, index: int, damper: FloatArray, reheat: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Advance by one step. Return the true values of VAV_SENSORS, and the reheat in kW."""
        design = self.design
        flow = self.max_flow[index] * _apply_stuck_position(damper, self.stuck_damper[index]) ** DAMPER_CURVE
        valve = _apply_stuck_position(np.maximum(reheat, self.valve_leak[index]), self.stuck_valve[index])
        rise = design.box_reheat * valve * np.sqrt(MAX_HEATING_FLOW / flow.clip(MIN_COIL_FLOW))
        rise = design.has_heating * np.minimum(rise, MAX_REHEAT_K)
        running_temps = [self.supply_temp[index], self.supply_temp[index] + rise]
        target_temps = np.where(self.is_running[index], running_temps, self.zone_temp)
        self.duct_temps = self.duct_temps + self.air_gain[index] * (target_temps - self.duct_temps)
        supply_heat = flow * (self.duct_temps[1] - self.zone_temp)
        load = compute_zone_load(design, self.gains[index], self.zone_temp)
        self.zone_temp = self.zone_temp + self.step / design.zone_time * (load + supply_heat)
        air_flow = flow * design.box_air_flow
        return np.array([self.zone_temp, *self.duct_temps, air_flow]), AIR_HEAT_CAPACITY * air_flow * rise


def simulate_boxes(
    design: Design, weather: Weather, faults: FaultArrays, noise: FloatArray, step: int, supply: AirSupply
) -> Signals:
    """`noise` is standard normal with shape (time, sensor, box); `step` is in seconds."""
    controller = _Controller(design, faults, supply, step)
    process = _Process(design, weather, faults, supply, step)
    ones, zeros = np.ones_like(design.noise), np.zeros_like(design.noise)
    noise_std = design.noise * np.stack([ones, ones, ones, FLOW_NOISE_PER_K * design.box_air_flow])
    offsets = np.stack([design.return_error, design.mixed_error, design.supply_error, zeros])
    sensor_error = faults.sensor_error + noise * noise_std + offsets
    has_flow_signal = ~faults.is_active(box.AIR_FLOW, "no_signal")

    true, measured = np.empty_like(sensor_error), np.empty_like(sensor_error)
    commands = np.empty((len(true), len(_COMMANDS), len(ones)), np.float32)
    reheat_power = np.empty_like(process.gains)
    readings = np.array([process.zone_temp, *process.duct_temps, zeros])
    for index in range(len(true)):
        commands[index] = _, damper, reheat = controller.compute_commands(index, readings)
        true[index], reheat_power[index] = process.advance(index, damper, reheat)
        readings = np.where(faults.sensor_frozen[index], readings, true[index] + sensor_error[index])
        readings[-1] = readings[-1].clip(0) * has_flow_signal[index]
        measured[index] = readings

    logged = split_columns(VAV_SENSORS, measured) | split_columns(_COMMANDS, commands)
    logged |= split_columns(_SETPOINTS, controller.setpoints) | {p.OCCUPIED: supply.occupied}
    return Signals(logged, split_columns(VAV_SENSORS, true), {"heating": reheat_power})


def _apply_stuck_position(command: FloatArray, stuck_position: FloatArray) -> FloatArray:
    return np.where(np.isnan(stuck_position), command, stuck_position)
