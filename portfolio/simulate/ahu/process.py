"""The controlled process: the fan, mixing box, coils and zone of many air handlers, one step at a time."""

from typing import NamedTuple

import numpy as np

from portfolio.core import points as p
from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.simulate.ahu import physics
from portfolio.simulate.ahu.physics import AIR_HEAT_CAPACITY, ROOM_TEMP
from portfolio.simulate.design import Design
from portfolio.simulate.equipment import ACTUATORS
from portfolio.simulate.fault_injection import FaultArrays
from portfolio.simulate.signals import clip_fraction, compute_lag_gain
from portfolio.simulate.weather import HOUR, Weather, compute_disturbance
from portfolio.simulate.zone import compute_zone_gains, compute_zone_load

END_USES = ("heating", "cooling", "fan", "reheat")

RUNNING_TIME_CONSTANT, STOPPED_TIME_CONSTANT = 60, 5000  # s, of the air at a sensor
MOISTURE_TIME_CONSTANT = 3600  # s, of the zone
MAX_ZONE_REHEAT_K, ZONE_REHEAT_BAND_K = 16, 2
ZONE_HEATING_OFFSET_K, ZONE_SETBACK_TEMP = 1.5, 15  # reheat starts this far below the zone set point
ZONE_FLOW_BAND_K = 2.5  # the zones go from minimum to design flow over this range
MIN_PRESSURE_RATIO, MAX_PRESSURE_RATIO = 0.1, 2.0
PURGE_FLOW = 0.7
OCCUPANT_MOISTURE = 0.001  # humidity ratio that the occupants add
COIL_LEAVING_SATURATION = 0.95
HOT_GAS_RECOVERY = 0.9  # the maximum hot gas reheat, as a fraction of the cooling coil's drop
STILL_AIR_HEATING_K = 40  # rise of the still air beside a fully open heating coil


class Commands(NamedTuple):
    """The controller's outputs for one step, with one element per unit."""

    actuators: FloatArray  # shape (actuator, unit), in the order of ACTUATORS
    fan: BoolArray
    heating_setpoint: FloatArray
    cooling_setpoint: FloatArray
    pressure_setpoint: FloatArray  # Pa
    is_purging: BoolArray
    is_dehumidifying: BoolArray


def compute_travel_limits(design: Design, faults: FaultArrays) -> tuple[FloatArray, FloatArray]:
    """Return the lowest and highest position of each actuator, with shape (time, actuator, unit)."""
    lower, upper = [], []
    dead_travel = design.damper_dead, design.cooling_dead, design.heating_dead
    for actuator, dead in zip(ACTUATORS, dead_travel, strict=True):
        # A leak passes air or water however long the dead travel is.
        leak = np.nan_to_num(dead + faults.get_magnitude(actuator, "leaking", np.nan) * (1 - dead))
        stuck = faults.get_magnitude(actuator, "stuck", np.nan)
        lower.append(np.where(np.isnan(stuck), leak, stuck))
        upper.append(np.where(np.isnan(stuck), 1, stuck))
    return np.stack(lower, axis=1), np.stack(upper, axis=1)


class Process:
    """The true state of the air handlers. `occupancy` is the relative occupant load, shape (time, unit)."""

    def __init__(
        self, design: Design, weather: Weather, faults: FaultArrays, occupancy: FloatArray, step: int
    ):
        self.design, self.step, self.occupancy = design, step, occupancy

        def compute_variation(period_hours: float) -> FloatArray:
            return compute_disturbance(weather.times, design.phase, period_hours * HOUR)

        self.outdoor_temp = weather.outdoor_temp
        self.outdoor_moisture = physics.compute_humidity_ratio(weather.dew_point)
        self.intake_temp = weather.outdoor_temp + design.microclimate * compute_variation(31)
        self.wind_skew = 2 * design.wind * compute_variation(13)
        self.zone_gains = compute_zone_gains(design, weather, design.gains, occupancy)

        is_cooling_season = weather.is_in_season(design.cooling_months)
        self.is_changeover_heating = design.changeover_coil & ~is_cooling_season
        self.is_cooling_enabled = is_cooling_season & ~(weather.outdoor_temp < design.cooling_lockout)
        self.is_heating_enabled = weather.is_in_season(design.heating_months)
        self.cooling_capacity, self.heating_capacity = (
            (is_enabled & ~faults.is_active(plant, "unavailable"))
            * faults.get_magnitude(p.SUPPLY_AIR_TEMP, "setpoint_not_met", 1)
            * np.clip(1 + design.water_sway * compute_variation(period_hours), 0.5, 1.2)
            for plant, is_enabled, period_hours in (
                ("chilled_water", self.is_cooling_enabled, 29),
                ("hot_water", self.is_heating_enabled, 37),
            )
        )
        for fault in ("command_mismatch", "no_cooling"):
            self.cooling_capacity *= ~faults.is_active("compressor", fault)
        self.heating_capacity *= ~faults.is_active("heater", "no_heating")
        self.lower_limit, self.upper_limit = compute_travel_limits(design, faults)
        self.min_fraction = faults.get_magnitude("outdoor_damper", "excess_outdoor_air", -np.inf)
        self.max_fraction = faults.get_magnitude("outdoor_damper", "insufficient_outdoor_air", np.inf)
        self.pressure_fraction = faults.get_magnitude(p.DUCT_STATIC_PRESSURE, "setpoint_not_met", 1)
        self.is_fan_overridden = faults.is_active("supply_fan", "command_mismatch")
        self.fan_override = faults.get_magnitude("supply_fan", "command_mismatch", 0) > 0

        # The optional parts are skipped in a batch that has none, because they cost time at every step.
        self.has_reheat = bool((design.dehumidification | design.hot_gas_reheat).any())
        self.has_moisture = self.has_reheat or bool(design.humidity.any())
        self.has_changeover = bool(design.changeover_coil.any())
        self.has_freeze_protection = bool(design.freeze_protection.any())

        self.coil_gain = compute_lag_gain(step, design.coil_lag)
        self.running_gain = compute_lag_gain(step, RUNNING_TIME_CONSTANT)
        self.stopped_gain = compute_lag_gain(step, STOPPED_TIME_CONSTANT)
        self.moisture_gain = compute_lag_gain(step, MOISTURE_TIME_CONSTANT)

        zeros = np.zeros_like(design.zone_setpoint)
        self.zone_temp = design.zone_setpoint - 1
        self.supply_temp = self.mixed_temp = self.mixed_sensor_temp = self.return_temp = self.zone_temp
        self.heating_rise = self.cooling_drop = self.speed = zeros
        self.flow = self.pressure_ratio = zeros + 1  # relative to design
        self.is_running = zeros > 0
        self.return_moisture = np.minimum(self.outdoor_moisture[0], 0.01)

    def advance(
        self, index: int, commands: Commands, measured_pressure: FloatArray
    ) -> tuple[FloatArray, tuple[FloatArray, ...]]:
        """Advance by one step. Return the true values of AHU_SENSORS, and the kW of each of END_USES."""
        design = self.design
        pressure = self._update_fan(index, commands, measured_pressure)
        positions = np.maximum(commands.actuators, self.lower_limit[index])
        positions = np.minimum(positions, self.upper_limit[index])
        damper, cooling, heating = positions
        if self.has_changeover:
            heating = np.where(self.is_changeover_heating[index], cooling, heating)
        fraction = physics.skew_fraction(
            physics.compute_outdoor_fraction(design, damper), self.wind_skew[index]
        )
        fraction = np.maximum(fraction, self.min_fraction[index])
        fraction = np.minimum(fraction, self.max_fraction[index])
        self._update_air_temps(index, commands, fraction, cooling, heating)
        zone_reheat = self._update_zone(index, commands)

        volume_flow = self.is_running * self.flow * design.air_flow
        cooling_power = AIR_HEAT_CAPACITY * volume_flow * self.cooling_drop
        if self.has_moisture:
            condensate = self._update_moisture(index, fraction)
            cooling_power = cooling_power + design.humidity * physics.LATENT_HEAT * volume_flow * condensate
        temps = self.supply_temp, self.mixed_sensor_temp, self.return_temp, self.outdoor_temp[index]
        return np.array([*temps, pressure, volume_flow]), (
            AIR_HEAT_CAPACITY * volume_flow * self.heating_rise,
            cooling_power,
            design.fan_power * design.air_flow * (self.speed / design.top_speed) ** 3,
            AIR_HEAT_CAPACITY * design.air_flow * zone_reheat,
        )

    def compute_zone_demand(self) -> FloatArray:
        """Return the zones' demand for air, from 0 at minimum flow to 1 at design flow."""
        return clip_fraction((self.zone_temp - self.design.zone_setpoint + 1) / ZONE_FLOW_BAND_K)

    def _update_fan(self, index: int, commands: Commands, measured_pressure: FloatArray) -> FloatArray:
        """Set the flow and the fan speed. Return the true duct pressure in Pa."""
        design = self.design
        self.is_running = np.where(self.is_fan_overridden[index], self.fan_override[index], commands.fan)
        flow = design.least_flow + (1 - design.least_flow) * self.compute_zone_demand()
        error = (commands.pressure_setpoint - measured_pressure) / design.duct_pressure * (self.speed > 0)
        ratio = np.minimum(
            np.maximum(self.pressure_ratio + 0.5 * error, MIN_PRESSURE_RATIO), MAX_PRESSURE_RATIO
        )
        # A fan that cannot reach its set point runs at full speed.
        is_saturated = self.pressure_fraction[index] < 1
        max_ratio = self.pressure_fraction[index] * commands.pressure_setpoint / design.duct_pressure
        self.pressure_ratio = np.where(design.is_single_zone, 1, np.where(is_saturated, max_ratio, ratio))
        flow = np.where(commands.is_purging, PURGE_FLOW, flow) * np.sqrt(self.pressure_fraction[index])
        self.flow = np.where(design.is_single_zone, 1, flow)
        static_fraction = design.idle_speed**2
        speed = np.sqrt(static_fraction * self.pressure_ratio + (1 - static_fraction) * self.flow**2)
        self.speed = self.is_running * clip_fraction(design.top_speed * speed + is_saturated)
        return self.is_running * self.pressure_ratio * design.duct_pressure

    def _update_air_temps(
        self, index: int, commands: Commands, fraction: FloatArray, cooling: FloatArray, heating: FloatArray
    ) -> None:
        """`fraction` is the outdoor air fraction; `cooling` and `heating` are valve positions."""
        design, is_running = self.design, self.is_running
        gain = np.where(is_running, self.running_gain, self.stopped_gain)
        casing_temp = ROOM_TEMP + design.outdoor_coupling * (self.outdoor_temp[index] - ROOM_TEMP)
        if self.has_freeze_protection:
            still_air_rise = STILL_AIR_HEATING_K * heating * self.heating_capacity[index]
            casing_temp = casing_temp + design.freeze_protection * still_air_rise

        def apply_lag(temp: FloatArray, running_temp: FloatArray, stopped_offset: FloatArray) -> FloatArray:
            return temp + gain * (np.where(is_running, running_temp, casing_temp + stopped_offset) - temp)

        self.return_temp = self.return_temp + gain * (
            self.zone_temp + is_running * design.return_gain - self.return_temp
        )
        mixed_temp, sensor_temp = (
            physics.compute_mixed_air_temp(design, self.intake_temp[index], self.return_temp, value)
            for value in (fraction, physics.skew_fraction(fraction, design.stratification))
        )
        sensor_temp = sensor_temp + design.coil_on_sensor * self.heating_rise * ~design.dehumidification
        self.mixed_sensor_temp = apply_lag(self.mixed_sensor_temp, sensor_temp, design.mixed_at_rest)
        self.mixed_temp = apply_lag(self.mixed_temp, mixed_temp, design.mixed_at_rest)

        # The heating coil is upstream of the cooling coil, except in a unit that reheats with it.
        entering_temp = self.mixed_temp - design.dehumidification * self.cooling_drop
        rise = physics.compute_heating_rise(design, entering_temp, heating, self.flow)
        rise = is_running * self.heating_capacity[index] * rise
        self.heating_rise = self.heating_rise + self.coil_gain * (rise - self.heating_rise)
        drop = physics.compute_cooling_drop(design, self.compute_cooling_entering_temp(), cooling, self.flow)
        drop = is_running * self.cooling_capacity[index] * drop
        self.cooling_drop = self.cooling_drop + self.coil_gain * (drop - self.cooling_drop)

        leaving_temp = self.mixed_temp + self.heating_rise - self.cooling_drop
        supply_temp = physics.compute_supply_air_temp(design, leaving_temp, self.flow, self.speed)
        if self.has_reheat:
            rise = np.clip(commands.cooling_setpoint - supply_temp, 0, HOT_GAS_RECOVERY * self.cooling_drop)
            supply_temp = supply_temp + (design.hot_gas_reheat & commands.is_dehumidifying) * rise
        self.supply_temp = apply_lag(self.supply_temp, supply_temp, design.supply_at_rest)

    def compute_cooling_entering_temp(self) -> FloatArray:
        return self.mixed_temp + self.heating_rise * ~self.design.dehumidification

    def _update_zone(self, index: int, commands: Commands) -> FloatArray:
        """Return the heat that the zones' own reheat coils and radiators add, in K at design flow."""
        design = self.design
        uses_reheat = self.is_running & ~design.is_single_zone & ~commands.is_purging
        setpoint = np.where(uses_reheat, design.zone_setpoint - ZONE_HEATING_OFFSET_K, ZONE_SETBACK_TEMP)
        reheat = MAX_ZONE_REHEAT_K * clip_fraction((setpoint - self.zone_temp) / ZONE_REHEAT_BAND_K)
        load = compute_zone_load(design, self.zone_gains[index], self.zone_temp)
        supply_heat = self.is_running * self.flow * (self.supply_temp - self.zone_temp)
        self.zone_temp = self.zone_temp + self.step / design.zone_time * (load + reheat + supply_heat)
        return reheat

    def _update_moisture(self, index: int, fraction: FloatArray) -> FloatArray:
        """Update the return air's humidity ratio. Return the part that the cooling coil condenses."""
        mixed = self.return_moisture + fraction * (self.outdoor_moisture[index] - self.return_moisture)
        saturated = physics.compute_humidity_ratio(self.compute_cooling_entering_temp() - self.cooling_drop)
        is_cooling = self.cooling_drop > 1  # K; a coil that does less stays dry
        condensate = is_cooling * np.maximum(mixed - COIL_LEAVING_SATURATION * saturated, 0)
        target = mixed - condensate + OCCUPANT_MOISTURE * self.occupancy[index]
        gain = self.is_running * self.moisture_gain
        self.return_moisture = self.return_moisture + gain * (target - self.return_moisture)
        return condensate
