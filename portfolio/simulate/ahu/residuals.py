"""Compares simulated air handlers with fault-free physics under the same commands.

This gives the size of each fault's effect, and residuals like those of soft sensors without training any.
"""

import numpy as np

from portfolio.core import points as p
from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.equipment.ahu.classifier_features import COMMANDS, TEMPERATURES
from portfolio.simulate.ahu import physics
from portfolio.simulate.ahu.process import compute_travel_limits
from portfolio.simulate.runner import Batch
from portfolio.simulate.signals import Columns
from portfolio.simulate.weather import HOUR, Timestamps, compute_disturbance

MIN_RELATIVE_FLOW = 0.2  # keeps the coil equations finite while the fan is off
MEAN_RUNNING_SUN = 0.4  # relative irradiance, averaged over running hours


def compute_actuator_effects(batch: Batch) -> FloatArray:
    """Return the K by which each actuator's fault shifts the air leaving it: (actuator, time, unit)."""
    design, true, flow = batch.design, batch.true, _compute_relative_flow(batch)
    commands = np.array([batch.logged[name] for name in COMMANDS])
    lower, upper = compute_travel_limits(design, batch.faults)
    positions = np.clip(commands, lower.swapaxes(0, 1), upper.swapaxes(0, 1))

    def compute_outputs(damper: FloatArray, cooling: FloatArray, heating: FloatArray) -> FloatArray:
        fraction = physics.compute_outdoor_fraction(design, damper)
        outdoor_temp, return_temp = true[p.OUTDOOR_AIR_TEMP], true[p.RETURN_AIR_TEMP]
        return np.array(
            [
                physics.compute_mixed_air_temp(design, outdoor_temp, return_temp, fraction),
                physics.compute_cooling_drop(design, true[p.MIXED_AIR_TEMP], cooling, flow),
                physics.compute_heating_rise(design, true[p.MIXED_AIR_TEMP], heating, flow),
            ]
        )

    return np.abs(compute_outputs(*positions) - compute_outputs(*commands))


def simulate_residuals(
    batch: Batch, times: Timestamps, has_mixed_sensor: BoolArray, rng: np.random.Generator
) -> Columns:
    """Return the fields of `Residuals` in K, with shape (time, unit).

    A fitted model absorbs a unit's constant sensor errors, and adds errors of its own.
    """
    design, logged = batch.design, batch.logged
    outdoor_error = design.outdoor_error + MEAN_RUNNING_SUN * design.sun_on_sensor
    constant_errors = design.supply_error, design.mixed_error, design.return_error, outdoor_error
    supply_temp, mixed_temp, return_temp, outdoor_temp = (
        logged[name] - error for name, error in zip(TEMPERATURES, constant_errors, strict=True)
    )
    damper, cooling, heating = (logged[name] for name in COMMANDS)
    fraction, flow = physics.compute_outdoor_fraction(design, damper), _compute_relative_flow(batch)
    temp_difference = np.abs(outdoor_temp - return_temp)

    entering_temp = physics.compute_mixed_air_temp(design, outdoor_temp, return_temp, fraction)
    rise = physics.compute_heating_rise(design, entering_temp, heating, flow)
    sensor_fraction = physics.skew_fraction(fraction, design.stratification)
    mixing_residual = mixed_temp - (
        physics.compute_mixed_air_temp(design, outdoor_temp, return_temp, sensor_fraction)
        + design.coil_on_sensor * rise * ~design.dehumidification
    )
    heated_temp = entering_temp + has_mixed_sensor * mixing_residual + rise
    drop = physics.compute_cooling_drop(design, heated_temp - design.dehumidification * rise, cooling, flow)
    speed = logged[p.SUPPLY_FAN_SPEED]
    coil_residual = supply_temp - physics.compute_supply_air_temp(design, heated_temp - drop, flow, speed)

    # Each term is a standard deviation, with a scale drawn per unit from the given range: a constant, a
    # part proportional to the modelled effect, and a part for commands outside the training range.
    model = _SoftSensorErrors(len(design.phase), times, rng)
    mixing_error, mixing_variance = model.draw_error(
        model.draw_scale(0.04, 0.5),
        temp_difference * model.draw_scale(0.003, 0.05),
        temp_difference * model.draw_extrapolation(damper) * model.draw_scale(0.1, 0.4),
    )
    extrapolation = 10 * model.draw_extrapolation(cooling) + 20 * model.draw_extrapolation(heating)
    coil_error, coil_variance = model.draw_error(
        model.draw_scale(0.04, 0.5),
        (cooling > 0) * model.draw_scale(0.1, 1.2) + (heating > 0) * model.draw_scale(0.4, 2.5),
        (rise + drop) * model.draw_scale(0.005, 0.08),
        extrapolation * model.draw_scale(0.3, 1.0),
    )
    # The unit's own disturbances are already in its readings; a fitted model learns their variance.
    mixing_variance += (fraction * np.hypot(design.microclimate, 0.3 * design.sun_on_sensor)) ** 2
    mixing_variance += (2 * design.wind * fraction * (1 - fraction) * temp_difference) ** 2
    coil_variance += (cooling > 0) * model.draw_scale(0.1, 0.6) ** 2
    coil_variance += (heating > 0) * model.draw_scale(0.3, 1.2) ** 2
    coil_variance += (design.water_sway * (rise + drop)) ** 2 + ~has_mixed_sensor * mixing_variance
    return {
        "mixing": np.where(has_mixed_sensor, mixing_residual + mixing_error, np.nan),
        "mixing_sd": np.where(has_mixed_sensor, model.draw_reported_std(mixing_variance), np.nan),
        "coil": coil_residual + coil_error + ~has_mixed_sensor * mixing_error,
        "coil_sd": model.draw_reported_std(coil_variance),
    }


def _compute_relative_flow(batch: Batch) -> FloatArray:
    return np.maximum(batch.true[p.SUPPLY_AIR_FLOW] / batch.design.air_flow, MIN_RELATIVE_FLOW)


class _SoftSensorErrors:
    """Draws the errors of one fitted soft sensor per unit."""

    def __init__(self, unit_count: int, times: Timestamps, rng: np.random.Generator):
        self.unit_count, self.times, self.rng = unit_count, times, rng

    def draw_scale(self, minimum: float, maximum: float) -> FloatArray:
        """Draw one log-uniform value per unit."""
        return np.exp(self.rng.uniform(np.log(minimum), np.log(maximum), self.unit_count)).astype(np.float32)

    def draw_extrapolation(self, command: FloatArray) -> FloatArray:
        """Draw a training range, and return a measure of how far `command` lies outside it."""
        low, high = self.rng.uniform([[-1.5], [-0.1]], [[0.3], [2.0]], (2, self.unit_count)).astype(
            np.float32
        )
        distance = np.maximum(command - np.maximum(high, 0), 0) + (command > 0) * np.maximum(low - command, 0)
        return np.sqrt(distance) / 2

    def draw_error(self, *stds: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a sum of heavy-tailed daily offsets and slow disturbances, and its variance."""
        total = np.zeros((len(self.times), self.unit_count), np.float32)
        for std in stds:
            disturbance = compute_disturbance(self.times, self.draw_scale(1, 1000), 9 * HOUR)
            total += std * (0.75 * self.rng.standard_t(5, self.unit_count) + 0.45 * disturbance)
        return total, sum((std**2 for std in stds), np.zeros_like(total))

    def draw_reported_std(self, variance: FloatArray) -> FloatArray:
        """A model fitted on a few days estimates its own error roughly, and tends to overestimate it."""
        return np.sqrt(variance + self.draw_scale(0.08, 0.4) ** 2) * self.draw_scale(0.7, 2.2)
