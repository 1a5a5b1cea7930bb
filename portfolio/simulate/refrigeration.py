"""A display case in closed loop: the compressor controls case air, and the expansion valve superheat."""

import numpy as np

from portfolio.core.timeseries import FloatArray
from portfolio.simulate.design import Design
from portfolio.simulate.equipment import CIRCUIT_SENSORS, COMPRESSOR_SPEED, DEFROST
from portfolio.simulate.fault_injection import FaultArrays
from portfolio.simulate.signals import Signals, clip_fraction, compute_lag_gain, split_columns
from portfolio.simulate.weather import HOUR, Weather, compute_disturbance

# Both are in the order of CIRCUIT_SENSORS.
SENSOR_TIME_CONSTANTS = np.array([[1], [500], [200], [90], [150], [400], [300]], np.float32)  # s
DEFROST_OFFSETS_K = np.array([[0], [-14], [0], [-14], [-13], [5], [-3]], np.float32)  # from ambient
DEFROST_INTERVAL_HOURS, DEFROST_DURATION_HOURS = 6, 0.4
LOOP_TIME_CONSTANT = 900  # s
MIN_SPEED = 0.2
SPEED_GAIN_K = 25  # the error in case air that corresponds to the compressor's full speed
MAX_SUPERHEAT_K = 20
COOLING_CAPACITY_KW = 3


def simulate_circuits(
    design: Design, weather: Weather, faults: FaultArrays, noise: FloatArray, step: int
) -> Signals:
    """`noise` is standard normal with shape (time, sensor, unit); `step` is in seconds."""
    times = weather.times
    is_open = (weather.hour >= design.opening_hour) & (weather.hour < design.closing_hour)
    # The shop is conditioned, so its temperature follows the weather only weakly.
    ambient_temp = 21 + 0.15 * (weather.outdoor_temp - 12) + weather.sun
    ambient_temp += 0.4 * compute_disturbance(times, design.phase, 7 * HOUR)
    load = 0.8 + is_open * (0.15 + 0.06 * compute_disturbance(times, design.phase, 2 * HOUR))
    is_defrosting = (weather.hour - design.defrost_hour) % DEFROST_INTERVAL_HOURS < DEFROST_DURATION_HOURS
    sensor_error = faults.sensor_error + noise * design.noise
    sensor_gain = compute_lag_gain(step, SENSOR_TIME_CONSTANTS)
    loop_gain = compute_lag_gain(step, LOOP_TIME_CONSTANT)

    true, measured = np.empty_like(sensor_error), np.empty_like(sensor_error)
    speeds = np.empty_like(ambient_temp)
    speed, superheat = np.full_like(design.superheat, 0.6), design.superheat
    temps = readings = _compute_steady_state(design, ambient_temp[0], load[0], speed, superheat)
    for index in range(len(times)):
        is_running = ~is_defrosting[index]
        _, case_temp, _, inlet_temp, outlet_temp, _, _ = readings
        speed = speed + is_running * loop_gain * (case_temp - design.case_setpoint) / SPEED_GAIN_K
        speed = np.maximum(clip_fraction(speed), MIN_SPEED)
        superheat_error = outlet_temp - inlet_temp - design.superheat
        superheat = (superheat - is_running * loop_gain * superheat_error).clip(0, MAX_SUPERHEAT_K)
        running_temps = _compute_steady_state(design, ambient_temp[index], load[index], speed, superheat)
        target_temps = np.where(is_running, running_temps, ambient_temp[index] + DEFROST_OFFSETS_K)
        true[index] = temps = temps + sensor_gain * (target_temps - temps)
        readings = np.where(faults.sensor_frozen[index], readings, temps + sensor_error[index])
        measured[index], speeds[index] = readings, is_running * speed
    commands = {COMPRESSOR_SPEED: speeds, DEFROST: is_defrosting.astype(np.float32)}
    return Signals(
        logged=split_columns(CIRCUIT_SENSORS, measured) | commands,
        true=split_columns(CIRCUIT_SENSORS, true),
        power={"cooling": COOLING_CAPACITY_KW * speeds},
    )


def _compute_steady_state(
    design: Design, ambient_temp: FloatArray, load: FloatArray, speed: FloatArray, superheat: FloatArray
) -> FloatArray:
    """Return CIRCUIT_SENSORS in °C while the compressor runs. The coefficients are empirical."""
    evaporating = design.case_setpoint + 5 - 20 * speed + 0.25 * (ambient_temp - 21)
    condensing = ambient_temp + design.condenser_rise * (0.4 + speed)
    case_air = evaporating + load * (0.27 + 0.006 * superheat) * (ambient_temp - evaporating)
    liquid = condensing - 4 - 2 * speed
    outlet = evaporating + superheat
    suction = outlet + (0.5 - 0.25 * speed) * (ambient_temp - outlet)
    discharge = condensing + 0.45 * (condensing - evaporating) + 0.6 * (suction - evaporating)
    return np.array([ambient_temp, case_air, liquid, evaporating, outlet, discharge, suction])
