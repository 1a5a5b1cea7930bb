"""The control sequence of many air handlers, one step at a time. It acts on measured temperatures.

Heating and cooling demand are integrated in K, and divided among the economizer and the coils in
proportion to their capacities. This behaves like a well-tuned loop on any design.
"""

import numpy as np

from portfolio.core import points as p
from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.simulate.ahu import physics
from portfolio.simulate.ahu.process import Commands, Process
from portfolio.simulate.design import Design
from portfolio.simulate.equipment import ACTUATORS
from portfolio.simulate.fault_injection import FaultArrays
from portfolio.simulate.signals import clip_fraction, compute_lag_gain
from portfolio.simulate.weather import Timestamps, Weather

NIGHT_CYCLING_HYSTERESIS_K = 1.5
RESET_OUTDOOR_RANGE_K = 20  # the supply air set point rises as outdoor air falls from 20 °C to 0 °C
# A single zone derives its supply air set points from the zone's error, within these limits in °C.
ZONE_ERROR_GAIN, SETBACK_SHIFT_K, SINGLE_ZONE_DEAD_BAND_K = 7, 20, 10
SINGLE_ZONE_HEATING_LIMITS, SINGLE_ZONE_COOLING_LIMITS = (10, 36), (12, 38)
MIN_PRESSURE_SETPOINT_FRACTION = 0.55
MIN_COIL_CAPACITY_K = 4  # bounds the loop gain when a coil can do almost nothing
MAX_VALVE_GAIN_COMPENSATION = 3
STAGE_HYSTERESIS = 0.7  # a stage changes when demand differs from it by this many stages
MODE_CHANGE_DELAY_SECONDS = 1200  # between staged heating and cooling
PURGE_HOURS, PURGE_MIN_ZONE_TEMP, PURGE_MIN_OUTDOOR_TEMP, PURGE_MIN_DIFFERENCE_K = (2, 6), 20, 10, 3
FREEZE_STOPPED_POSITION, FREEZE_RUNNING_POSITION = 0.3, 0.12  # minimum heating valve commands


class Stages:
    """Quantizes a modulating command into equal stages, with hysteresis and a minimum time per stage."""

    def __init__(self, design: Design, step: int):
        self.design, self.step = design, step
        self.active_count = np.zeros_like(design.stage_count)
        self.seconds_since_change = np.full(len(design.stage_count), np.inf)

    def quantize_command(self, command: FloatArray, is_enabled: BoolArray) -> FloatArray:
        """Return the fraction of the stages that run, or `command` for a unit without stages."""
        stage_count = self.design.stage_count
        error = command * stage_count - self.active_count
        self.seconds_since_change += self.step
        can_change = self.seconds_since_change >= self.design.min_stage_time
        change = can_change * (np.abs(error) > STAGE_HYSTERESIS) * np.sign(error).astype(int)
        active_count = is_enabled * (self.active_count + change)
        self.seconds_since_change[active_count != self.active_count] = 0
        self.active_count = active_count
        return np.where(stage_count, active_count / np.maximum(stage_count, 1), command)

    def has_run_recently(self) -> BoolArray:
        return (self.active_count > 0) | (self.seconds_since_change < MODE_CHANGE_DELAY_SECONDS)


class Controller:
    def __init__(self, process: Process, weather: Weather, faults: FaultArrays):
        design, step, times = process.design, process.step, weather.times
        self.design, self.process, self.weather = design, process, weather
        self.is_scheduled, self.is_starting = _compute_run_schedule(design, weather, faults)
        self.is_purge_time = design.night_purge & (weather.is_workday | design.weekends) & ~self.is_scheduled
        self.is_purge_time &= (weather.hour >= PURGE_HOURS[0]) & (weather.hour < PURGE_HOURS[1])
        self.min_damper = clip_fraction(
            design.min_damper + design.ventilation_swing * (process.occupancy - 0.8) * 3
        )

        wave = np.sin(2 * np.pi * times[:, None] / design.hunting_period).astype(np.float32)
        self.hunting = np.stack([wave * faults.get_magnitude(name, "hunting", 0) for name in ACTUATORS], 1)
        self.min_heating = faults.get_magnitude("heating_valve", "simultaneous_heating_cooling", 0)
        self.min_staged_heating = faults.get_magnitude("compressor", "simultaneous_heating_cooling", 0)
        self.is_economizer_disabled = ~design.economizer | faults.is_active("economizer", "not_economizing")
        self.ignores_high_limit = faults.is_active("economizer", "economizing_when_unfavorable")
        self.min_economizer_damper = faults.get_magnitude("economizer", "heating_while_economizing", 0)
        self.resets_temp = design.setpoint_reset & ~faults.is_active(p.SUPPLY_AIR_TEMP_SETPOINT, "no_reset")
        self.resets_pressure = design.pressure_reset & ~faults.is_active(
            p.DUCT_STATIC_PRESSURE_SETPOINT, "no_reset"
        )
        self.is_fan_tripped = _compute_off_periods(times, faults, "supply_fan")
        self.is_compressor_cycling = faults.is_active("compressor", "short_cycling")
        self.is_compressor_tripped = _compute_off_periods(times, faults, "compressor")

        self.has_stages, self.has_purge = bool(design.stage_count.any()), bool(design.night_purge.any())
        self.cooling_stages, self.heating_stages = Stages(design, step), Stages(design, step)
        self.loop_gain = compute_lag_gain(step, design.loop_time)
        # An oversized valve has its full effect in part of its stroke, and its loop is detuned to match.
        self.heating_valve_gain, self.cooling_valve_gain = (
            np.minimum(stroke**-curve, MAX_VALVE_GAIN_COMPENSATION)
            for stroke, curve in (
                (design.heating_stroke, design.heating_curve),
                (design.cooling_stroke, design.cooling_curve),
            )
        )
        zeros = np.zeros_like(design.zone_setpoint)
        self.heating_demand = self.cooling_demand = self.economizer_demand = zeros  # K
        self.is_night_cycling = self.is_economizing = self.is_purging = self.is_dehumidifying = zeros > 0

    def compute_commands(self, index: int, readings: FloatArray) -> Commands:
        """`readings` holds the measured AHU_SENSORS of the previous step, with shape (sensor, unit)."""
        design, process = self.design, self.process
        _, _, return_temp, outdoor_temp = readings[:4]
        is_conditioning = self._update_modes(index, return_temp, outdoor_temp)
        heating_setpoint, cooling_setpoint = self._compute_setpoints(index, outdoor_temp)
        actuators = self._run_loops(index, readings, is_conditioning, heating_setpoint, cooling_setpoint)
        if self.has_stages:
            self._apply_stages(index, actuators, is_conditioning)
        actuators = is_conditioning * clip_fraction(actuators + self.hunting[index])
        self._apply_overrides(index, actuators, is_conditioning, outdoor_temp)
        setpoint_reduction = (1 - MIN_PRESSURE_SETPOINT_FRACTION) * (1 - process.compute_zone_demand())
        return Commands(
            actuators=actuators,
            fan=(is_conditioning | self.is_purging) & ~self.is_fan_tripped[index],
            heating_setpoint=heating_setpoint,
            cooling_setpoint=cooling_setpoint,
            pressure_setpoint=design.duct_pressure * (1 - self.resets_pressure[index] * setpoint_reduction),
            is_purging=self.is_purging,
            is_dehumidifying=self.is_dehumidifying,
        )

    def _update_modes(self, index: int, return_temp: FloatArray, outdoor_temp: FloatArray) -> BoolArray:
        """Update the operating modes, each with hysteresis. Return where the temperature loops run."""
        design, process = self.design, self.process
        night_limit = design.night_limit + NIGHT_CYCLING_HYSTERESIS_K * self.is_night_cycling
        self.is_night_cycling = design.night_cycling & (process.zone_temp < night_limit)
        is_conditioning = self.is_scheduled[index] | self.is_starting[index] | self.is_night_cycling
        if self.has_purge:
            self.is_purging = (
                self.is_purge_time[index]
                & ~is_conditioning
                & (process.zone_temp > PURGE_MIN_ZONE_TEMP - 2 * self.is_purging)
                & (outdoor_temp > PURGE_MIN_OUTDOOR_TEMP - self.is_purging)
                & (outdoor_temp < process.zone_temp - PURGE_MIN_DIFFERENCE_K + 2 * self.is_purging)
            )
        high_limit = np.minimum(design.high_limit, return_temp - 1) + self.is_economizing
        is_favorable = (outdoor_temp < high_limit) & (outdoor_temp > design.low_limit)
        if process.has_moisture:
            self.is_dehumidifying = (
                (design.dehumidification | design.hot_gas_reheat)
                & (self.weather.dew_point[index] > design.dehumidification_dew_point)
                & is_conditioning
                & process.is_cooling_enabled[index]
            )
            outdoor_enthalpy = physics.compute_enthalpy(outdoor_temp, process.outdoor_moisture[index])
            return_enthalpy = physics.compute_enthalpy(return_temp, process.return_moisture)
            is_too_humid = design.humidity & (
                outdoor_enthalpy > return_enthalpy + 2 * self.is_economizing - 1
            )
            is_favorable &= ~is_too_humid & ~self.is_dehumidifying
        self.is_economizing = ~self.is_economizer_disabled[index] & (
            is_favorable | self.ignores_high_limit[index]
        )
        return is_conditioning

    def _compute_setpoints(self, index: int, outdoor_temp: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the supply air set points for heating and for cooling."""
        design = self.design
        reset_fraction = clip_fraction((RESET_OUTDOOR_RANGE_K - outdoor_temp) / RESET_OUTDOOR_RANGE_K)
        setpoint = design.setpoint + self.resets_temp[index] * design.reset * reset_fraction
        zone_request = design.zone_setpoint + ZONE_ERROR_GAIN * (
            design.zone_setpoint - self.process.zone_temp
        )
        setback = SETBACK_SHIFT_K * ~(self.is_scheduled[index] | self.is_starting[index])
        zone_heating = (zone_request - SINGLE_ZONE_DEAD_BAND_K - setback).clip(*SINGLE_ZONE_HEATING_LIMITS)
        zone_cooling = (zone_request + setback).clip(*SINGLE_ZONE_COOLING_LIMITS)
        heating = np.where(design.is_single_zone, zone_heating, setpoint - design.dead_band)
        cooling = np.where(design.is_single_zone, zone_cooling, setpoint)
        if self.process.has_reheat:
            reheat = np.where(design.is_single_zone, cooling, np.maximum(cooling, design.reheat_setpoint))
            heating, cooling = (
                np.where(self.is_dehumidifying, reheat, value) for value in (heating, cooling)
            )
        return heating, cooling

    def _run_loops(
        self,
        index: int,
        readings: FloatArray,
        is_conditioning: BoolArray,
        heating_setpoint: FloatArray,
        cooling_setpoint: FloatArray,
    ) -> FloatArray:
        """Return modulating commands with shape (actuator, unit)."""
        design, process = self.design, self.process
        supply_temp, mixed_temp, return_temp, outdoor_temp = readings[:4]
        min_damper = self.min_damper[index] * self.is_scheduled[index]
        economizer_capacity = (self.is_economizing & ~design.outdoor_air_only) * np.maximum(
            (return_temp - outdoor_temp) * (1 - min_damper), 1
        )
        has_mixed_air_loop = design.mixed_air_setpoint > 0
        coil_threshold = economizer_capacity * ~has_mixed_air_loop  # the demand at which the coil starts
        entering_temp = process.compute_cooling_entering_temp()
        max_rise = physics.compute_heating_rise(design, process.mixed_temp, 1, process.flow)
        max_drop = physics.compute_cooling_drop(design, entering_temp, 1, process.flow)
        heating_capacity = np.maximum(max_rise, MIN_COIL_CAPACITY_K) * self.heating_valve_gain
        cooling_capacity = np.maximum(max_drop, MIN_COIL_CAPACITY_K) * self.cooling_valve_gain

        can_heat, can_cool, has_heating, has_cooling = self._compute_interlocks(index)
        heating_error = (heating_setpoint - supply_temp) * can_heat
        self.heating_demand = (is_conditioning & has_heating) * np.minimum(
            np.maximum(self.heating_demand + self.loop_gain * heating_error, 0), heating_capacity
        )
        cooling_error = (supply_temp - cooling_setpoint) * (can_cool & (self.heating_demand == 0))
        if process.has_reheat:
            coil_error = entering_temp - process.cooling_drop - design.dehumidification_coil_temp
            cooling_error = np.where(self.is_dehumidifying, coil_error, cooling_error)
            # When dehumidification ends, reheat ends with it.
            self.heating_demand = self.heating_demand * (self.is_dehumidifying | (self.cooling_demand == 0))
        self.cooling_demand = is_conditioning * np.minimum(
            np.maximum(self.cooling_demand + self.loop_gain * cooling_error, 0),
            coil_threshold + has_cooling * cooling_capacity,
        )
        mixed_air_demand = self.economizer_demand + self.loop_gain * (mixed_temp - design.mixed_air_setpoint)
        self.economizer_demand = np.minimum(
            np.where(has_mixed_air_loop, np.maximum(mixed_air_demand, 0), self.cooling_demand),
            economizer_capacity,
        )

        economizer = self.economizer_demand / np.maximum(economizer_capacity, 1)
        damper = min_damper + (1 - min_damper) * economizer ** np.minimum(1 / design.damper_curve, 1)
        cooling = clip_fraction((self.cooling_demand - coil_threshold) / cooling_capacity)
        heating = self.heating_demand / heating_capacity
        return np.array(
            [
                np.maximum(damper, self.is_economizing * self.min_economizer_damper[index]),
                cooling ** (1 / design.cooling_curve),
                np.maximum(heating ** (1 / design.heating_curve), self.min_heating[index]),
            ]
        )

    def _compute_interlocks(self, index: int) -> tuple[BoolArray, BoolArray, BoolArray, BoolArray]:
        """Return where heating and cooling demand may change, and where each coil may be commanded."""
        design, process = self.design, self.process
        can_heat = self.cooling_demand == 0
        can_cool = np.ones_like(can_heat)
        has_heating, has_cooling = design.has_heating, design.has_cooling
        if self.has_stages:
            can_heat &= ~self.cooling_stages.has_run_recently()
            can_cool = ~self.heating_stages.has_run_recently()
        if process.has_reheat:
            can_heat |= self.is_dehumidifying
            has_heating = has_heating & ~(self.is_dehumidifying & design.hot_gas_reheat)
        if process.has_changeover:
            is_hot = process.is_changeover_heating[index]
            has_heating, has_cooling = has_heating & (is_hot | ~design.changeover_coil), has_cooling & ~is_hot
        return can_heat, np.asarray(can_cool), has_heating, has_cooling

    def _apply_stages(self, index: int, actuators: FloatArray, is_conditioning: BoolArray) -> None:
        """Quantize the coil commands in place. Unlike a valve, a stage is not commanded in a lockout."""
        process = self.process
        damper, cooling, heating = actuators
        is_cooling_enabled = is_conditioning & process.is_cooling_enabled[index]
        is_cycling = self.is_compressor_cycling[index] & is_cooling_enabled & (cooling > 0)
        cooling[:] = self.cooling_stages.quantize_command(cooling, is_cooling_enabled)
        cooling[is_cycling] = np.maximum(cooling, 1 / np.maximum(self.design.stage_count, 1))[is_cycling]
        cooling[self.is_compressor_tripped[index]] = 0
        is_heating_enabled = is_conditioning & process.is_heating_enabled[index]
        heating[:] = self.heating_stages.quantize_command(heating, is_heating_enabled)
        heating[:] = np.maximum(heating, self.min_staged_heating[index])
        damper[self.is_economizing & (self.cooling_stages.active_count > 0)] = 1

    def _apply_overrides(
        self, index: int, actuators: FloatArray, is_conditioning: BoolArray, outdoor_temp: FloatArray
    ) -> None:
        """Apply night purge, freeze protection and changeover to the commands, in place."""
        design, process = self.design, self.process
        damper, cooling, heating = actuators
        damper[self.is_purging] = 1
        if process.has_freeze_protection:
            is_freezing = design.freeze_protection & design.has_heating & (outdoor_temp < design.freeze_limit)
            position = np.where(is_conditioning, FREEZE_RUNNING_POSITION, FREEZE_STOPPED_POSITION)
            heating[:] = np.maximum(heating, (is_freezing & (design.stage_count == 0)) * position)
        if process.has_changeover:
            is_hot = process.is_changeover_heating[index]
            cooling[is_hot] = heating[is_hot]
            heating[design.changeover_coil] = 0


def compute_occupied(design: Design, weather: Weather) -> BoolArray:
    """Return when the building is occupied, with shape (time, unit)."""
    is_open_day = weather.is_workday | design.weekends
    return is_open_day & (weather.hour >= design.opening_hour) & (weather.hour < design.closing_hour)


def _compute_run_schedule(
    design: Design, weather: Weather, faults: FaultArrays
) -> tuple[BoolArray, BoolArray]:
    """Return when the controller is in occupied mode, and when it runs for optimal start."""
    late_hours, early_hours, early_start_hours = (
        faults.get_magnitude("schedule", fault, 0)
        for fault in ("late_setback", "early_setback", "early_start")
    )
    hour, is_open_day = weather.hour, weather.is_workday | design.weekends
    has_started = is_open_day & (hour >= design.opening_hour - early_start_hours)
    is_scheduled = has_started & (hour < design.closing_hour + late_hours - early_hours)
    for fault in ("unoccupied_running", "continuous_running"):
        is_scheduled |= faults.is_active("schedule", fault)
    # An hour for each 10 K between outdoor air and 15 °C, from 15 minutes to 2 hours.
    lead_hours = design.optimal_start * np.clip(np.abs(weather.outdoor_temp - 15) / 10, 0.25, 2)
    return is_scheduled, is_open_day & ~has_started & (hour >= design.opening_hour - lead_hours)


def _compute_off_periods(times: Timestamps, faults: FaultArrays, component: str) -> BoolArray:
    """Return the second half of each cycle of a short-cycling component, with shape (time, unit)."""
    period_seconds = 60 * faults.get_magnitude(component, "short_cycling", np.inf).astype(float)
    return times[:, None] % period_seconds >= period_seconds / 2
