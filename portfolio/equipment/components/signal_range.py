"""Infers from the air temperatures which raw values of a command mean 0% and 100%.

A wrongly scaled command still moves its actuator, so the effect on the air follows it, and it rests at one
end when nothing is needed. A stuck actuator shows neither. docs/methods/signal-range.md has the tests.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from portfolio.analysis.air_side import FAN_HEAT_K, compute_setpoint_error
from portfolio.core import points
from portfolio.core.timeseries import BoolArray, FloatArray, Trend

COOLING, HEATING = points.COOLING_VALVE_COMMAND, points.HEATING_VALVE_COMMAND
DAMPER, FAN = points.OUTDOOR_DAMPER_COMMAND, points.SUPPLY_FAN_SPEED
COMMANDS = (DAMPER, COOLING, HEATING, FAN)

# Fractions, volts, pneumatic psi and milliamps, narrowest first.
NARROW_RANGES = ((0, 1), (2, 10), (0, 10), (3, 15), (0, 15), (4, 20), (0, 20))
MAX_NARROW_VALUE = 21
TOLERANCE_RATIO = 0.04  # of a range's span

MIN_EVIDENCE_HOURS = 2
MIN_CORRELATION = 0.7
MIN_COIL_EFFECT_K, MIN_DAMPER_EFFECT = 3.0, 0.3
ZERO_BASED_EFFECT_FACTOR = 2  # an oversized coil gives a few kelvin at 10% too
MIN_OPEN_POSITION = 0.1
MAX_UNMET_RATIO = 0.1
MIN_RUNNING_RATIO = 0.1  # a speed that shows less running than this is taken to be a dead signal
MIN_NARROW_HISTORY_SECONDS = 14 * 86400
MAX_IDLE_EFFECT_K = 1.5
MIN_OUTDOOR_DIFFERENCE_K = 5.0  # from the return air, below which the outdoor air fraction is noise
MAX_SATISFIED_ERROR_K, MIN_UNCONTROLLED_ERROR_K = 0.5, 3.0
MAX_PART_LOAD_PERCENT = 70  # a coil below this cannot cancel the other one wide open
IDLE_SPEED_RANGE = (3, 45)  # percent
MAX_STOPPED_PRESSURE_PA, MAX_STOPPED_AIR_FLOW = 12, 0.1  # Pa, m³/s


class SignalRange(NamedTuple):
    closed: float  # the raw value at 0%
    opened: float  # the raw value at 100%

    def contains(self, summary: SignalSummary) -> bool:
        margin = TOLERANCE_RATIO * abs(self.opened - self.closed)
        return min(self) - margin <= summary.minimum and summary.maximum <= max(self) + margin


REVERSED = SignalRange(100, 0)
LIVE_ZERO = SignalRange(20, 100)  # 2 V of 10, or 4 mA of 20


class SignalSummary(NamedTuple):
    """Statistics of one command. x is its raw value and y its effect; sums are weighted by hours."""

    minimum: float
    maximum: float
    off_hours: float = 0.0
    off_sum: float = 0.0  # of x while the machine is off
    idle_hours: float = 0.0  # running with x at an extreme, no effect and no demand
    idle_sum: float = 0.0
    unmet_hours: float = 0.0  # running with x at an extreme, no effect and an unmet demand
    hours: float = 0.0  # with a measured effect
    x: float = 0.0
    y: float = 0.0
    xx: float = 0.0
    xy: float = 0.0
    yy: float = 0.0

    def merge(self, other: SignalSummary) -> SignalSummary:
        sums = (first + second for first, second in zip(self[2:], other[2:], strict=True))
        return SignalSummary(min(self.minimum, other.minimum), max(self.maximum, other.maximum), *sums)

    def predict_effect(self, raw_value: float) -> float:
        """Return y at `raw_value` on the regression line. x must have varied."""
        mean_x, mean_y = self.x / self.hours, self.y / self.hours
        return mean_y + (raw_value - mean_x) * (self.xy - mean_x * self.y) / (self.xx - mean_x * self.x)

    def compute_response(self) -> float:
        """Return the change in y over four standard deviations of x, or 0 if y does not follow x."""
        if self.hours < MIN_EVIDENCE_HOURS:
            return 0.0
        x_variance = self.xx / self.hours - (self.x / self.hours) ** 2
        y_variance = self.yy / self.hours - (self.y / self.hours) ** 2
        covariance = self.xy / self.hours - self.x * self.y / self.hours**2
        if min(x_variance, y_variance) < 1e-4 or covariance**2 < MIN_CORRELATION**2 * x_variance * y_variance:
            return 0.0
        return covariance / x_variance * min(4 * math.sqrt(x_variance), self.maximum - self.minimum)


def infer_signal_ranges(trend: Trend) -> dict[str, SignalRange]:
    """Return the range of each command in `trend` that does not run from 0 (closed) to 100 (open).

    `trend` has the commands as exported, and the other points in stored units. A command that is absent from
    the result is either a percentage or undecided.
    """
    status, speed = trend[points.SUPPLY_FAN_STATUS], trend[FAN]
    lowest_speed = np.fmin.reduce(speed, initial=np.inf)
    running = status if np.isfinite(status).any() else np.where(np.isnan(speed), np.nan, speed > lowest_speed)
    if np.mean(running == 1) < MIN_RUNNING_RATIO and not np.isfinite(status).any():
        running = np.ones(len(trend))
    summaries = summarize_signals(trend, (running == 1) & (np.roll(running, 1) == 1), running == 0)
    found = select_signal_ranges(summaries)
    actuators = {name: s for name, s in summaries.items() if name != FAN and s.maximum > 1}
    is_long = np.isfinite(trend.values).any(axis=1).sum() * trend.step >= MIN_NARROW_HISTORY_SECONDS
    if is_long and actuators and len(summaries.keys() - {FAN}) > 1:
        merged = reduce(SignalSummary.merge, actuators.values())
        if merged.maximum < MAX_NARROW_VALUE:  # over weeks, some percentage would have gone higher
            low, high = _match_narrow_range(merged, is_reversed=False)
            for name, summary in actuators.items():
                is_reversed = name == HEATING and _is_at_top(_get_mean(summary.x, summary.hours), summary)
                found.setdefault(name, SignalRange(high, low) if is_reversed else SignalRange(low, high))
    return found


def summarize_signals(trend: Trend, is_steady: BoolArray, is_off: BoolArray) -> dict[str, SignalSummary]:
    """Summarize the raw commands of `trend`, given where the machine runs steadily and where it is off."""
    effects, summaries, step_hours = _compute_effects(trend), {}, trend.step / 3600
    for name in COMMANDS:
        raw = trend[name].astype(float)
        if not (is_known := np.isfinite(raw)).any():
            continue
        low, high = np.percentile(raw[is_known], [1, 99], method="nearest")
        if name == FAN:
            is_idle, is_unmet = _find_stopped_at_floor(trend, low), np.zeros(len(raw), bool)
        else:
            is_idle, is_unmet = (mask & is_steady & is_known for mask in _find_rest(trend, name, is_off))
        is_measured = is_steady & np.isfinite(raw + effects[name])
        x, y, off = raw[is_measured], effects[name][is_measured].astype(float), raw[is_off & is_known]
        sums = (len(off), off.sum(), is_idle.sum(), raw[is_idle].sum(), is_unmet.sum())
        moments = (len(x), x.sum(), y.sum(), x @ x, x @ y, y @ y)
        summaries[name] = SignalSummary(low, high, *(float(total) * step_hours for total in sums + moments))
    return summaries


def select_signal_ranges(summaries: Mapping[str, SignalSummary]) -> dict[str, SignalRange]:
    """Return the range of each command whose summary contradicts 0 to 100."""
    actuators = {name: summary for name, summary in summaries.items() if name != FAN}
    are_all_narrow = len(actuators) > 1 and all(s.maximum < MAX_NARROW_VALUE for s in actuators.values())
    found = {
        name: result
        for name, summary in actuators.items()
        if (
            result := _select_narrow_range(name, summary, are_all_narrow) or _select_wide_range(name, summary)
        )
    }
    # One controller tends to drive all its actuators alike, including those that have not yet moved.
    for peer in list(found.values()):
        for name, summary in actuators.items():
            if name not in found and (result := _match_peer_range(name, summary, peer)):
                found[name] = result
    if (fan := summaries.get(FAN)) and fan.idle_hours >= 2 * MIN_EVIDENCE_HOURS:
        is_floor = IDLE_SPEED_RANGE[0] <= fan.minimum <= IDLE_SPEED_RANGE[1]
        found |= {FAN: SignalRange(round(fan.minimum, 1), 100)} if is_floor else {}
    return found


def is_percentage(name: str, summary: SignalSummary) -> bool:
    """Return whether `summary` shows that the command runs from 0 (closed) to 100 (open)."""
    if name == FAN:
        return summary.minimum < IDLE_SPEED_RANGE[0]
    is_wide = summary.maximum > MAX_NARROW_VALUE and (
        name == DAMPER or summary.minimum < LIVE_ZERO.closed / 2
    )
    return is_wide and summary.compute_response() >= _get_min_effect(name)


def _select_wide_range(name: str, summary: SignalSummary) -> SignalRange | None:
    """Test whether a percentage is reversed, or has a live zero."""
    response, idle_value = summary.compute_response(), _get_idle_value(summary)
    off_value = _get_mean(summary.off_sum, summary.off_hours)
    may_rest_at_top = math.isnan(off_value) or _is_near(off_value, 100)
    # A normally open heating valve may be left open while the machine is off.
    if response <= -_get_min_effect(name) and (may_rest_at_top or name == HEATING):
        is_in_control = summary.unmet_hours <= MAX_UNMET_RATIO * summary.hours
        closes_at_top = summary.predict_effect(100) < _get_min_effect(name)
        return REVERSED if is_in_control and closes_at_top and summary.maximum > MAX_NARROW_VALUE else None
    if name == DAMPER:
        position, outdoor_air = _get_mean(summary.x, summary.hours) / 100, _get_mean(summary.y, summary.hours)
        fits_reversed = abs(1 - position - outdoor_air) + MIN_DAMPER_EFFECT < abs(position - outdoor_air)
        return REVERSED if fits_reversed and _is_near(off_value, 100) else None
    if _is_near(idle_value, 100) and may_rest_at_top and response <= 0:
        return REVERSED
    # A heating valve may be held part open against frost, so for it the off value alone proves nothing.
    closed_value = off_value if name == COOLING and math.isnan(idle_value) else idle_value
    values = (summary.minimum, closed_value, closed_value if math.isnan(off_value) else off_value)
    return LIVE_ZERO if all(_is_near(value, LIVE_ZERO.closed, LIVE_ZERO.closed) for value in values) else None


def _select_narrow_range(name: str, summary: SignalSummary, are_all_narrow: bool) -> SignalRange | None:
    """Test for volts, milliamps, psi or a fraction: an effect that so few percent cannot have."""
    if summary.maximum >= MAX_NARROW_VALUE:
        return None
    response, off_value = summary.compute_response(), _get_mean(summary.off_sum, summary.off_hours)
    result = _match_narrow_range(summary, response < 0 or (not response and _is_at_top(off_value, summary)))
    span, min_effect = abs(result.opened - result.closed), _get_min_effect(name)
    if result.closed == 0 and span > 1:  # it may be a percentage at low load
        if span > 10 and not are_all_narrow:
            return None
        min_effect *= ZERO_BASED_EFFECT_FACTOR
    if abs(response) >= min_effect and (response > 0 or not summary.unmet_hours):
        return result
    if name == HEATING:  # its value while the machine is off may be either end
        return None
    # A command that hardly modulates is told by resting at a live zero, and by its effect away from there.
    position = (_get_mean(summary.x, summary.hours) - result.closed) / (result.opened - result.closed)
    effect = _get_mean(summary.y, summary.hours)
    has_effect = position > MIN_OPEN_POSITION and effect >= (
        MIN_OPEN_POSITION if name == DAMPER else min_effect
    )
    return result if result.closed and has_effect and _is_near(off_value, result.closed, span / 2) else None


def _match_peer_range(name: str, summary: SignalSummary, peer: SignalRange) -> SignalRange | None:
    """Return the range of `peer`, in either direction, if the command rests at a nonzero end of it."""
    low, high = sorted(peer)
    rest_value = _get_mean(summary.off_sum, summary.off_hours)
    rest_value = _get_idle_value(summary) if math.isnan(rest_value) else rest_value
    if not peer.contains(summary):
        return None
    if low and _is_near(rest_value, low, high - low):
        return SignalRange(low, high)
    is_reversed = high < MAX_NARROW_VALUE and name != DAMPER and _is_at_top(_get_idle_value(summary), summary)
    return SignalRange(high, low) if is_reversed else None


def _match_narrow_range(summary: SignalSummary, is_reversed: bool) -> SignalRange:
    """Return the standard range that holds the values, and whose closed end is nearest to theirs."""
    fitting = [limits for limits in NARROW_RANGES if SignalRange(*limits).contains(summary)] or [
        NARROW_RANGES[-1]
    ]
    if is_reversed:
        low, high = min(fitting, key=lambda limits: abs(limits[1] - summary.maximum))
        return SignalRange(high, low)
    return SignalRange(*min(fitting, key=lambda limits: abs(limits[0] - summary.minimum)))


def _compute_coil_rise(trend: Trend) -> FloatArray:
    """Return the temperature rise across the coils, in K. Without mixed air, return its lower bound."""
    leaving = trend[points.SUPPLY_AIR_TEMP] - FAN_HEAT_K / 2  # the fan adds between none and all of it
    sources = trend[points.OUTDOOR_AIR_TEMP], trend[points.RETURN_AIR_TEMP]
    inlet = np.clip(leaving, np.minimum(*sources), np.maximum(*sources))
    mixed = trend[points.MIXED_AIR_TEMP]
    return leaving - (mixed if np.isfinite(mixed).any() else inlet)


def _compute_effects(trend: Trend) -> dict[str, FloatArray]:
    """Return each command's effect: kelvin of cooling or of heating, or the outdoor air fraction."""
    rise, return_air = _compute_coil_rise(trend), trend[points.RETURN_AIR_TEMP]
    difference = trend[points.OUTDOOR_AIR_TEMP] - return_air
    difference = np.where(np.abs(difference) >= MIN_OUTDOOR_DIFFERENCE_K, difference, np.nan)
    outdoor_air = np.clip((trend[points.MIXED_AIR_TEMP] - return_air) / difference, 0, 1)
    return {COOLING: (-rise).clip(0), HEATING: rise.clip(0), DAMPER: outdoor_air, FAN: rise * np.nan}


def _find_rest(trend: Trend, name: str, is_off: BoolArray) -> tuple[BoolArray, BoolArray]:
    """Find where a valve's command is at an extreme without effect: without a demand, and with one."""
    if name == DAMPER:
        return np.zeros(len(trend), bool), np.zeros(len(trend), bool)
    sign, other = (1, COOLING) if name == HEATING else (-1, HEATING)
    effect = sign * _compute_coil_rise(trend)
    demand = -sign * compute_setpoint_error(trend, trend[points.SUPPLY_AIR_TEMP])
    is_other_idle = _is_at_extreme(trend[other]) | np.isnan(trend[other])
    # The other coil prevails at part load, which it could not if this one were wide open.
    is_outweighed = (effect < -MAX_IDLE_EFFECT_K) & ~is_other_idle & (trend[other] < MAX_PART_LOAD_PERCENT)
    is_satisfied = np.where(np.isnan(demand), is_outweighed, demand < MAX_SATISFIED_ERROR_K)
    has_no_effect = (np.abs(effect) < MAX_IDLE_EFFECT_K) & is_other_idle
    has_no_effect |= is_outweighed & (trend[name] > 100 * (1 - TOLERANCE_RATIO))
    at_rest = has_no_effect & _is_at_extreme(trend[name])
    is_above_minimum = trend[name] > np.fmin.reduce(trend[name]) if is_off.any() else trend[name] > 0
    return at_rest & is_satisfied, at_rest & is_above_minimum & (demand > 2 * MAX_SATISFIED_ERROR_K)


def _find_stopped_at_floor(trend: Trend, floor: float) -> BoolArray:
    """Find where the fan's speed is at `floor` while the other points show that the machine has stopped."""
    at_floor = np.abs(trend[FAN] - floor) < 0.5
    if np.isfinite(trend[points.SUPPLY_FAN_STATUS]).any():  # the status decides the run state
        return at_floor & False
    if np.isfinite(pressure := trend[points.DUCT_STATIC_PRESSURE]).any():
        return at_floor & (pressure < MAX_STOPPED_PRESSURE_PA)
    if np.isfinite(flow := trend[points.SUPPLY_AIR_FLOW]).any():
        return at_floor & (flow < MAX_STOPPED_AIR_FLOW)
    is_closed = np.fmax(trend[DAMPER], trend[COOLING]) <= 100 * TOLERANCE_RATIO
    error = np.abs(compute_setpoint_error(trend, trend[points.SUPPLY_AIR_TEMP]))
    is_controlled = (error < MIN_UNCONTROLLED_ERROR_K) & (trend[HEATING] > 100 * TOLERANCE_RATIO)
    return at_floor & is_closed & ~is_controlled


def _is_at_extreme(values: FloatArray) -> BoolArray:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return np.minimum(values - low, high - values) <= 0.01 * max(high, 1e-6)


def _get_idle_value(summary: SignalSummary) -> float:
    """Return the raw value at which the valve is shown to be closed, or NaN."""
    is_shown = summary.unmet_hours <= MAX_UNMET_RATIO * summary.idle_hours
    return _get_mean(summary.idle_sum, summary.idle_hours) if is_shown else math.nan


def _get_mean(total: float, hours: float) -> float:
    return total / hours if hours >= MIN_EVIDENCE_HOURS else math.nan


def _get_min_effect(name: str) -> float:
    return MIN_DAMPER_EFFECT if name == DAMPER else MIN_COIL_EFFECT_K


def _is_near(value: float, target: float, span: float = 100) -> bool:
    return abs(value - target) <= TOLERANCE_RATIO * span


def _is_at_top(value: float, summary: SignalSummary) -> bool:
    """Return whether `value` is near the top of a narrow signal, and too high for a live zero."""
    return value > max(0.8 * summary.maximum, max(low for low, _ in NARROW_RANGES) + 1)
