"""The energy that an air handler's fault wastes: coil and fan work beyond what a healthy unit needs.

Waste is estimated in K on the supply air; `costing.compute_impact` converts it to kWh and cost. In each
function, `mask` selects the samples of `trend` to total, and has the shape `(len(trend),)`.
"""

import numpy as np

from portfolio.analysis.air_side import (
    CLOSED_THRESHOLD,
    compute_setpoint_error,
    estimate_coil_delta_t,
    get_fan_speed,
    get_valve_command,
)
from portfolio.analysis.costing import AIR_HEAT_CAPACITY_KJ_PER_M3_K, Waste, compute_impact
from portfolio.analysis.psychrometrics import (
    DRY_AIR_SPECIFIC_HEAT_KJ_PER_KG_K,
    LATENT_HEAT_KJ_PER_KG,
    compute_humidity_ratio,
)
from portfolio.core import points
from portfolio.core.equipment import Coil, Equipment
from portfolio.core.findings import Finding, Impact
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import BoolArray, FloatArray, Trend
from portfolio.equipment.components.mixing_box import (
    estimate_fan_heat,
    estimate_mixed_temp,
    get_commanded_fraction,
    get_min_outdoor_air,
    mix_temperatures,
)

FAN_EFFICIENCY = 0.62
FULL_SPEED_FAN_PRESSURE_PA = 1000.0
WET_COIL_RELATIVE_HUMIDITY = 0.95  # of the air that leaves a condensing coil
DEFAULT_LEAK_POSITION = 0.1
MIN_FLOW_QUANTILE = 0.05  # the day's airflow at this quantile is taken as the zones' minimum
MIN_FLOW_TOLERANCE = 1.05


def estimate_mechanical_impact(machine: Equipment, trend: Trend, mask: BoolArray, finding: Finding) -> Impact:
    """Estimate the impact of `finding`, a fault of a valve, a damper or a plant."""
    position = finding.magnitude
    if finding.component == "outdoor_damper":
        command = trend[points.OUTDOOR_DAMPER_COMMAND]
        actual_fraction = np.full(len(trend), np.nan if position is None else position)
        if finding.fault == "leaking":
            actual_fraction = np.maximum(actual_fraction, command)
        return estimate_outdoor_air_impact(machine, trend, mask, actual_fraction, command)
    is_stuck_closed = finding.fault == "stuck" and position is not None and position <= CLOSED_THRESHOLD
    if is_stuck_closed or finding.component not in ("heating_valve", "cooling_valve"):
        # A coil without water flow uses no energy.
        return _compute_supply_impact(machine, trend, mask, 0.0, 0.0)
    if finding.component == "heating_valve":
        heating, cooling = _estimate_valve_waste(machine, trend, mask, "heating", position)
    else:
        cooling, heating = _estimate_valve_waste(machine, trend, mask, "cooling", position)
    return _compute_supply_impact(machine, trend, mask, heating, cooling)


def estimate_outdoor_air_impact(
    machine: Equipment,
    trend: Trend,
    mask: BoolArray,
    actual_fraction: FloatArray | float,
    correct_fraction: FloatArray | float,
) -> Impact:
    """Estimate the coil work caused by taking `actual_fraction` of outdoor air, not `correct_fraction`.

    Both fractions are from 0 to 1. Free cooling beyond `correct_fraction` counts as available.
    """
    supply_temp = trend[points.SUPPLY_AIR_TEMP]
    outlet_temp = supply_temp - estimate_fan_heat(trend)
    target_temp = outlet_temp - np.nan_to_num(compute_setpoint_error(trend, supply_temp))
    inlet_temp = estimate_mixed_temp(trend, actual_fraction)
    ideal_temp = _compute_ideal_mixed_temp(
        machine, trend, target_temp, mix_temperatures(trend, correct_fraction)
    )
    heating, cooling = _split_coil_delta_t(machine, trend, outlet_temp - inlet_temp)
    cooling = _add_latent_heat(trend, inlet_temp, cooling, actual_fraction)
    required_heating = np.maximum(target_temp - ideal_temp, 0)
    required_cooling = _add_latent_heat(
        trend, ideal_temp, np.maximum(ideal_temp - target_temp, 0), correct_fraction
    )
    return _compute_supply_impact(
        machine,
        trend,
        mask,
        np.maximum(heating - required_heating, 0),
        np.maximum(cooling - required_cooling, 0),
    )


def estimate_supply_bias_impact(machine: Equipment, trend: Trend, mask: BoolArray, offset: float) -> Impact:
    """Estimate the impact of a controlled supply air sensor that reads `offset` K too high."""
    flow_ratio = _estimate_unbiased_flow_ratio(trend, mask, offset)
    actual, required = _estimate_coil_work(machine, trend, -offset), _estimate_coil_work(machine, trend)
    heating, cooling = (np.maximum(a - flow_ratio * r, 0) for a, r in zip(actual, required, strict=True))
    fan = np.maximum(1 - flow_ratio**3, 0) * _estimate_fan_work(trend)
    error = compute_setpoint_error(trend, trend[points.SUPPLY_AIR_TEMP] - offset)
    return _compute_impact(machine, trend, mask, Waste(heating, cooling, fan, error))


def estimate_running_impact(machine: Equipment, trend: Trend, mask: BoolArray) -> Impact:
    """Estimate all the energy used by the coils and the fan, for a unit that should have been off."""
    heating, cooling = _estimate_coil_work(machine, trend)
    return _compute_impact(machine, trend, mask, Waste(heating, cooling, _estimate_fan_work(trend), 0.0))


def estimate_early_stop_impact(seconds: float) -> Impact:
    """Return the impact of being stopped for `seconds` of occupancy: no energy, and no set point held."""
    return Impact(hours_off_setpoint=seconds / 3600)


def estimate_overlap_impact(machine: Equipment, trend: Trend, mask: BoolArray) -> Impact:
    """Estimate the heating and cooling that cancel each other while both valves are open."""
    heating, cooling = (
        estimate_coil_delta_t(trend, coil, get_valve_command(machine, trend, coil))
        for coil in ("heating", "cooling")
    )
    cancelled = _estimate_cancelled_delta_t(heating, cooling, _compute_net_coil_delta_t(machine, trend))
    return _compute_supply_impact(machine, trend, mask, cancelled, cancelled)


def estimate_comfort_impact(machine: Equipment, trend: Trend, mask: BoolArray) -> Impact:
    """Return the time that supply air was off its set point, for a fault whose energy is not estimated."""
    return _compute_supply_impact(machine, trend, mask, np.nan, np.nan)


def estimate_temperature_reset_impact(
    machine: Equipment, trend: Trend, mask: BoolArray, reset_k: float, reheated_share: float
) -> Impact:
    """Estimate the saving from supply air `reset_k` K warmer, where zones reheat `reheated_share` of it."""
    cooling = _estimate_coil_work(machine, trend)[1] - _estimate_coil_work(machine, trend, reset_k)[1]
    # Warmer supply air saves no heat if the unit's own coil has to provide it.
    reheat = np.where(get_valve_command(machine, trend, "heating") > CLOSED_THRESHOLD, 0, reset_k)
    return _compute_impact(machine, trend, mask, Waste(reheat * reheated_share, cooling))


def estimate_excess_pressure_impact(
    machine: Equipment, trend: Trend, mask: BoolArray, excess_pressure: FloatArray
) -> Impact:
    """Estimate the fan energy that `excess_pressure` (Pa at each sample) in the duct costs."""
    fan = _convert_pressure_to_delta_t(np.maximum(excess_pressure, 0))
    return _compute_impact(machine, trend, mask, Waste(fan=fan))


def _compute_supply_impact(
    machine: Equipment,
    trend: Trend,
    mask: BoolArray,
    heating: FloatArray | float,
    cooling: FloatArray | float,
) -> Impact:
    error = compute_setpoint_error(trend, trend[points.SUPPLY_AIR_TEMP])
    return _compute_impact(machine, trend, mask, Waste(heating, cooling, setpoint_error=error))


def _compute_impact(machine: Equipment, trend: Trend, mask: BoolArray, waste: Waste) -> Impact:
    air_flow = np.maximum(trend[points.SUPPLY_AIR_FLOW], 0)
    if machine.design_air_flow is not None:
        air_flow = np.where(np.isnan(air_flow), machine.design_air_flow * get_fan_speed(trend), air_flow)
    return compute_impact(waste, air_flow, mask, trend.step, machine.tariffs)


def _convert_pressure_to_delta_t(pressure: FloatArray) -> FloatArray:
    """Return the fan work, in K on the air stream, that raises its pressure by `pressure` Pa."""
    return pressure / (1000 * FAN_EFFICIENCY * AIR_HEAT_CAPACITY_KJ_PER_M3_K)


def _estimate_fan_work(trend: Trend) -> FloatArray:
    return _convert_pressure_to_delta_t(FULL_SPEED_FAN_PRESSURE_PA * get_fan_speed(trend) ** 2)


def _estimate_inlet_temp(machine: Equipment, trend: Trend) -> FloatArray:
    return estimate_mixed_temp(trend, get_commanded_fraction(machine, trend))


def _compute_net_coil_delta_t(machine: Equipment, trend: Trend) -> FloatArray:
    """Return heating minus cooling, in K."""
    return trend[points.SUPPLY_AIR_TEMP] - estimate_fan_heat(trend) - _estimate_inlet_temp(machine, trend)


def _split_coil_delta_t(machine: Equipment, trend: Trend, net: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Split `net` (K) into heating and cooling. A coil whose command is zero contributes nothing."""
    return (
        np.where(get_valve_command(machine, trend, "heating") <= 0, 0, np.maximum(net, 0)),
        np.where(get_valve_command(machine, trend, "cooling") <= 0, 0, np.maximum(-net, 0)),
    )


def _estimate_coil_work(
    machine: Equipment, trend: Trend, supply_offset: float = 0.0
) -> tuple[FloatArray, FloatArray]:
    """Return heating and total cooling in K, for supply air `supply_offset` K warmer than measured."""
    net = _compute_net_coil_delta_t(machine, trend) + supply_offset
    heating, cooling = _split_coil_delta_t(machine, trend, net)
    inlet_temp = _estimate_inlet_temp(machine, trend)
    return heating, _add_latent_heat(trend, inlet_temp, cooling, get_commanded_fraction(machine, trend))


def _add_latent_heat(
    trend: Trend, inlet_temp: FloatArray, cooling: FloatArray, outdoor_fraction: FloatArray | float
) -> FloatArray:
    """Add to sensible `cooling` (K) the heat of the water that it condenses, where humidity is known."""
    if points.OUTDOOR_AIR_HUMIDITY not in trend.points:
        return cooling
    outlet = compute_humidity_ratio(inlet_temp - cooling, WET_COIL_RELATIVE_HUMIDITY)
    outdoor = compute_humidity_ratio(trend[points.OUTDOOR_AIR_TEMP], trend[points.OUTDOOR_AIR_HUMIDITY])
    returned = compute_humidity_ratio(trend[points.RETURN_AIR_TEMP], trend[points.RETURN_AIR_HUMIDITY])
    # Without a sensor, return air is taken to be as dry as the coil leaves it.
    returned = np.where(np.isnan(returned), outlet, returned)
    condensate = np.fmax(returned + outdoor_fraction * (outdoor - returned) - outlet, 0)
    return cooling + (cooling > 0) * condensate * LATENT_HEAT_KJ_PER_KG / DRY_AIR_SPECIFIC_HEAT_KJ_PER_KG_K


def _estimate_cancelled_delta_t(first: FloatArray | float, second: FloatArray, net: FloatArray) -> FloatArray:
    """Return the K that two opposing coils cancel, from an estimate of each and their measured difference."""
    reconciled = np.maximum(first + second - np.abs(net), 0) / 2
    return np.where(np.isnan(net), np.minimum(first, second), reconciled)


def _estimate_unbiased_flow_ratio(trend: Trend, mask: BoolArray, offset: float) -> FloatArray:
    """Return the airflow that the zones would request without a supply bias, divided by the actual airflow.

    Zones take less of colder air and more of warmer air, except while they are at their minimum airflow.
    """
    flow = trend[
        points.SUPPLY_AIR_FLOW if points.SUPPLY_AIR_FLOW in trend.points else points.SUPPLY_FAN_SPEED
    ]
    observed = flow[mask & (flow > 0)]
    if not len(observed):
        return np.ones(len(trend))
    zone_delta_t = trend[points.RETURN_AIR_TEMP] - trend[points.SUPPLY_AIR_TEMP]
    requested = flow * (1 + offset / np.where(zone_delta_t > 2 * abs(offset), zone_delta_t, np.nan))
    min_flow = np.quantile(observed, MIN_FLOW_QUANTILE)
    modulating_flow = np.where(flow > MIN_FLOW_TOLERANCE * min_flow, flow, np.nan)
    return np.nan_to_num(np.maximum(requested, min_flow) / modulating_flow, nan=1.0)


def _compute_ideal_mixed_temp(
    machine: Equipment, trend: Trend, target_temp: FloatArray, default_temp: FloatArray
) -> FloatArray:
    """Return the mixed air temperature nearest to `target_temp` that a working economizer can provide.

    `default_temp` is the mixed air temperature if the economizer does not act.
    """
    if points.OUTDOOR_DAMPER_COMMAND not in trend.points:
        return default_temp
    outdoor_temp = trend[points.OUTDOOR_AIR_TEMP]
    warmest = np.fmax(mix_temperatures(trend, get_min_outdoor_air(machine)), default_temp)
    coldest = np.where(outdoor_temp < target_temp, np.fmin(outdoor_temp, default_temp), default_temp)
    return np.clip(target_temp, coldest, np.where(target_temp > default_temp, warmest, default_temp))


def _estimate_valve_waste(
    machine: Equipment, trend: Trend, mask: BoolArray, coil: Coil, position: float | None
) -> tuple[FloatArray, FloatArray]:
    """Return the waste (K) in `coil`, whose valve is open to at least `position`, and in the other coil."""
    opposing_coil: Coil = "cooling" if coil == "heating" else "heating"
    sign = 1 if coil == "heating" else -1
    position = DEFAULT_LEAK_POSITION if position is None else position
    is_passing = get_valve_command(machine, trend, coil) < max(position, CLOSED_THRESHOLD)
    opposing_command = get_valve_command(machine, trend, opposing_coil)
    is_opposed = opposing_command > CLOSED_THRESHOLD
    net = sign * _compute_net_coil_delta_t(machine, trend)
    # While the other coil opposes it, the faulty coil is taken to do what it did when unopposed.
    unopposed_mean = compute_masked_mean(net, mask & is_passing & ~is_opposed)
    estimate = estimate_coil_delta_t(trend, coil, position) if np.isnan(unopposed_mean) else unopposed_mean
    opposing_estimate = estimate_coil_delta_t(trend, opposing_coil, opposing_command)
    cancelled = np.where(is_opposed, _estimate_cancelled_delta_t(estimate, opposing_estimate, net), 0)
    actual = np.maximum(net, 0) + cancelled

    inlet_temp = _estimate_inlet_temp(machine, trend)
    error = compute_setpoint_error(trend, inlet_temp + estimate_fan_heat(trend))
    target_temp = inlet_temp - np.nan_to_num(error)
    demand = sign * (target_temp - _compute_ideal_mixed_temp(machine, trend, target_temp, inlet_temp))
    opposing_waste = np.where(is_opposed, actual - net - np.maximum(-demand, 0), 0)
    required = np.maximum(demand, 0)
    if coil == "cooling":
        fraction = get_commanded_fraction(machine, trend)
        actual, required = (
            _add_latent_heat(trend, inlet_temp, work, fraction) for work in (actual, required)
        )
    return np.maximum(actual - required, 0) * is_passing, np.maximum(opposing_waste, 0) * is_passing
