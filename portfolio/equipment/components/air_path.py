"""Measured conditions of the air through a unit's coils. They need no model and no baseline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from portfolio.analysis.air_side import (
    CLOSED_THRESHOLD,
    FAN_HEAT_K,
    FULLY_OPEN_THRESHOLD,
    compute_setpoint_error,
    estimate_coil_inlet_temp,
    get_valve_command,
)
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.rules.setpoint import select_sustained
from portfolio.analysis.running import compute_uptime
from portfolio.core import points
from portfolio.core.equipment import Coil
from portfolio.core.timeseries import BoolArray, FloatArray, Trend, find_true_runs

DIRECTION_BY_COIL: dict[Coil, int] = {"heating": 1, "cooling": -1}
OPPOSITE_COIL: dict[Coil, Coil] = {"heating": "cooling", "cooling": "heating"}

AVERAGING_SECONDS = 900  # faster logs are averaged to this step, so that a result does not depend on the step
MIN_RUN_SECONDS = 3600  # a shorter run of a condition is a transient
MIN_CONDITION_SECONDS = 2 * 3600  # in total, for a condition to count on a day
COIL_LAG_SECONDS = 1800  # a coil keeps exchanging heat for this long after its valve closes
NIGHT_HOURS = (21, 6)  # local

SENSOR_TOLERANCE_K = 1.5  # for the difference of two healthy air temperature sensors
STRATIFICATION_RATIO = 0.05  # a mixed air sensor's further error, per K between outdoor and return air
SETPOINT_TOLERANCE_K = 1.0
MIN_WORKING_DELTA_T_K = 2.5
# A change across the coils that no error of fan heat or of sensor siting explains.
LARGE_DELTA_T_K = 4.0
COMMAND_RESOLUTION = 0.005
MIN_SETPOINT, MAX_SETPOINT = 4.0, 60.0  # °C; some controllers log 0 while a loop is disabled
ROOM_TEMP_RANGE = (18.0, 27.0)  # °C, for return air that is not trended
# Without a set point, supply air is taken to fall short of the demand only beyond these, in °C.
UNMET_SUPPLY_TEMP: dict[Coil, float] = {"cooling": 15.0, "heating": 30.0}
FREEZE_PROTECTION_TEMP = 5.0  # °C outdoors


def average_trend(trend: Trend) -> Trend:
    """Replace each sample by the mean of its interval of AVERAGING_SECONDS. Missing samples stay missing."""
    if trend.step >= AVERAGING_SECONDS:
        return trend
    _, starts, indexes = np.unique(trend.times // AVERAGING_SECONDS, return_index=True, return_inverse=True)
    is_valid = np.isfinite(trend.values)
    sums = np.add.reduceat(np.where(is_valid, trend.values, 0), starts)
    means = sums / np.maximum(np.add.reduceat(is_valid, starts, dtype=np.float32), 1)
    return Trend(trend.start, trend.step, trend.points, np.where(is_valid, means[indexes], np.nan))


@dataclass(frozen=True)
class AirPath:
    """One equipment-day's averaged temperatures. Arrays have one element a sample, lookback included."""

    context: RuleContext

    @cached_property
    def trend(self) -> Trend:
        return average_trend(self.context.day.trend)

    @cached_property
    def is_stopped(self) -> BoolArray:
        """Off, or at zero speed: some status points stay on while the drive is only enabled."""
        speed = self.trend[points.SUPPLY_FAN_SPEED]
        return self.context.off | ((speed == 0) & (speed > 0).any())

    @cached_property
    def is_steady(self) -> BoolArray:
        return self.context.steady_state & ~self.is_stopped

    @cached_property
    def supply_temp(self) -> FloatArray:
        return self.trend[points.SUPPLY_AIR_TEMP]

    @cached_property
    def outdoor_temp(self) -> FloatArray:
        measured = self.trend[points.OUTDOOR_AIR_TEMP]
        return np.where(np.isnan(measured), self.trend[points.WEATHER_TEMP], measured)

    @cached_property
    def setpoint_error(self) -> FloatArray:
        """Supply air minus its nearer set point, K. NaN where the set point is not a real target."""
        error = compute_setpoint_error(self.trend, self.supply_temp)
        setpoint = self.supply_temp - error
        return np.where((setpoint < MIN_SETPOINT) | (setpoint > MAX_SETPOINT), np.nan, error)

    @cached_property
    def inlet_temp(self) -> FloatArray:
        """The best estimate of the air that enters the coils, °C."""
        return estimate_coil_inlet_temp(self.context.machine, self.trend)

    @cached_property
    def inlet_temp_range(self) -> tuple[FloatArray, FloatArray]:
        """The lowest and the highest possible inlet temperature, wherever the damper really is, °C."""
        mixed, returned = self.trend[points.MIXED_AIR_TEMP], self.trend[points.RETURN_AIR_TEMP]
        low, high = (np.where(np.isnan(returned), limit, returned) for limit in ROOM_TEMP_RANGE)
        error = STRATIFICATION_RATIO * np.nan_to_num(np.abs(self.outdoor_temp - (low + high) / 2))
        return (
            np.where(np.isnan(mixed), np.minimum(self.outdoor_temp, low), mixed - error),
            np.where(np.isnan(mixed), np.maximum(self.outdoor_temp, high), mixed + error),
        )

    @cached_property
    def hour_of_day(self) -> FloatArray:
        """Hours since the start of the local day; negative in the lookback."""
        return (self.trend.times - self.context.day.start) / 3600

    @cached_property
    def is_night(self) -> BoolArray:
        hour = self.hour_of_day % 24
        return (hour >= NIGHT_HOURS[0]) | (hour < NIGHT_HOURS[1])

    def get_command(self, coil: Coil) -> FloatArray:
        return get_valve_command(self.context.machine, self.trend, coil)

    def compute_min_delta_t(self, coil: Coil) -> FloatArray:
        """Return the least that the coils can have changed the air in the direction of `coil`, K."""
        inlet = self.inlet_temp_range[coil == "heating"]
        return DIRECTION_BY_COIL[coil] * (self.supply_temp - FAN_HEAT_K - inlet)

    def select_lasting(self, mask: BoolArray, min_seconds: float = MIN_CONDITION_SECONDS) -> BoolArray:
        """Return the sustained runs of `mask` that reach into the day, if they total `min_seconds`."""
        lasting = select_sustained(mask, self.trend.step, MIN_RUN_SECONDS)
        for first, last in find_true_runs(lasting):
            lasting[first:last] = self.context.today[last - 1]
        return lasting & (lasting.sum() * self.trend.step * self.context.machine.sensitivity >= min_seconds)

    def get_interval(self, mask: BoolArray) -> tuple[int, int]:
        """Return the first and the last instant of the day's samples in `mask`, which must have some."""
        indexes = np.flatnonzero(mask & self.context.today)
        return self.trend.get_time(indexes[0]), min(
            self.trend.get_time(indexes[-1] + 1), self.context.day.end
        )


@dataclass(frozen=True)
class CoilResponse:
    """How the air responds to the command of one coil. The masks are not yet filtered by duration."""

    air: AirPath
    coil: Coil

    @cached_property
    def command(self) -> FloatArray:
        return self.air.get_command(self.coil)

    @cached_property
    def opposing_command(self) -> FloatArray:
        return self.air.get_command(OPPOSITE_COIL[self.coil])

    @cached_property
    def delta_t(self) -> FloatArray:
        """The estimated change across the coils, K, positive in this coil's direction."""
        return DIRECTION_BY_COIL[self.coil] * (self.air.supply_temp - FAN_HEAT_K - self.air.inlet_temp)

    @cached_property
    def shortfall(self) -> FloatArray:
        """The set point error, K, positive where more is needed from this coil."""
        return -DIRECTION_BY_COIL[self.coil] * self.air.setpoint_error

    @cached_property
    def is_closed(self) -> BoolArray:
        """Commanded to its lowest position, for longer than the coil's lag.

        An oversized coil gives several K at a few percent, so a command near zero is not enough.
        """
        lowest = np.fmin.reduce(self.command, initial=CLOSED_THRESHOLD)
        is_lowest = self.command <= min(lowest + COMMAND_RESOLUTION, CLOSED_THRESHOLD)
        return is_lowest & (compute_uptime(is_lowest.astype(float), self.air.trend.step) >= COIL_LAG_SECONDS)

    @cached_property
    def is_demand_unmet(self) -> BoolArray:
        beyond_limit = (
            DIRECTION_BY_COIL[self.coil] * (UNMET_SUPPLY_TEMP[self.coil] - self.air.supply_temp) > 0
        )
        is_unmet = np.where(np.isnan(self.shortfall), beyond_limit, self.shortfall > SETPOINT_TOLERANCE_K)
        return is_unmet & self.air.is_steady

    @cached_property
    def is_saturated(self) -> BoolArray:
        """Commanded fully open, with the demand still unmet."""
        return self.is_demand_unmet & (self.command >= FULLY_OPEN_THRESHOLD)

    @cached_property
    def has_no_effect(self) -> BoolArray:
        """The air passes unchanged. A large change in the opposite direction is the other coil's fault."""
        is_opposed = self.air.compute_min_delta_t(OPPOSITE_COIL[self.coil]) >= LARGE_DELTA_T_K
        return (
            (self.delta_t <= SENSOR_TOLERANCE_K) & ~is_opposed & ~(self.opposing_command > CLOSED_THRESHOLD)
        )

    @cached_property
    def is_working(self) -> BoolArray:
        """Commanded open, and measurably changing the air."""
        has_effect = self.air.compute_min_delta_t(self.coil) >= MIN_WORKING_DELTA_T_K
        return self.air.is_steady & (self.command > CLOSED_THRESHOLD) & has_effect

    @cached_property
    def is_controlling(self) -> BoolArray:
        """At part load, with the set point held."""
        is_part_load = (self.command > CLOSED_THRESHOLD) & (self.command < FULLY_OPEN_THRESHOLD)
        is_off_setpoint = np.abs(self.shortfall) > SETPOINT_TOLERANCE_K
        return self.air.is_steady & is_part_load & ~is_off_setpoint

    @cached_property
    def is_passing(self) -> BoolArray:
        """Commanded closed, and changing the air all the same."""
        # With the other valve fully open, a small change may be sensor error on top of that coil's outage.
        is_other_saturated = self.opposing_command >= FULLY_OPEN_THRESHOLD
        threshold = np.where(is_other_saturated, LARGE_DELTA_T_K, SENSOR_TOLERANCE_K)
        has_effect = self.air.compute_min_delta_t(self.coil) >= threshold
        return self.air.is_steady & self.is_closed & has_effect & ~self.has_untrended_heat

    @cached_property
    def is_resisted(self) -> BoolArray:
        """The loop wants less from this coil. An untrended coil that helps the loop is not resisted."""
        return (self.opposing_command > CLOSED_THRESHOLD) | (self.shortfall < -SETPOINT_TOLERANCE_K)

    @cached_property
    def has_untrended_heat(self) -> BoolArray:
        """Where a declared design feature heats the air without the heating command."""
        features = self.air.context.machine.features if self.coil == "heating" else ()
        is_reheating = ("hot_gas_reheat" in features) & (self.opposing_command > CLOSED_THRESHOLD)
        is_protecting = ("freeze_protection" in features) & (self.air.outdoor_temp < FREEZE_PROTECTION_TEMP)
        return is_reheating | is_protecting
