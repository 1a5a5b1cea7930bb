"""Conversion of wasted heating, cooling and fan power to energy and cost."""

from dataclasses import dataclass

import numpy as np

from portfolio.core.equipment import Tariffs
from portfolio.core.findings import Impact
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import BoolArray, FloatArray

AIR_HEAT_CAPACITY_KJ_PER_M3_K = 1.2 * 1.006
SETPOINT_TOLERANCE_K = 1.0


@dataclass(frozen=True)
class Waste:
    """What a fault wastes at each sample, in K on the air stream. NaN is unknown.

    Each field is a scalar or has the shape of the trend. Latent heat is given as the sensible temperature
    change of equal energy, and fan power as the temperature rise that it causes.
    """

    heating: FloatArray | float = np.nan
    cooling: FloatArray | float = np.nan
    fan: FloatArray | float = np.nan
    setpoint_error: FloatArray | float = np.nan


def compute_impact(
    waste: Waste, air_flow: FloatArray, mask: BoolArray, step: int, tariffs: Tariffs
) -> Impact:
    """Total `waste` over the samples in `mask`. A missing sample counts as the mean of the others.

    Args:
        waste: The waste at each sample.
        air_flow: The airflow in m³/s, NaN where unknown. It has the shape of `mask`.
        mask: The samples to total.
        step: The duration of one sample, in seconds.
        tariffs: The prices per kWh. Energy without a tariff is left out of the cost.
    """
    hours = np.count_nonzero(mask) * step / 3600

    def integrate(rate: FloatArray | float) -> float | None:
        mean = compute_masked_mean(np.broadcast_to(rate, mask.shape), mask)
        return None if np.isnan(mean) else round(mean * hours, 3)

    uses = (waste.heating, waste.cooling, waste.fan)
    energies = [integrate(AIR_HEAT_CAPACITY_KJ_PER_M3_K * air_flow * delta_t) for delta_t in uses]
    priced = list(zip(energies, (tariffs.heating, tariffs.cooling, tariffs.electricity), strict=True))
    costs = [kwh * price for kwh, price in priced if kwh is not None and price is not None]
    # A cost of zero is reported only if no wasted energy lacks a tariff.
    is_cost_known = any(costs) or (costs and not any(kwh and price is None for kwh, price in priced))
    excess_error = np.maximum(np.abs(waste.setpoint_error) - SETPOINT_TOLERANCE_K, 0)
    degree_hours = [total for rate in (*uses, excess_error) if (total := integrate(rate)) is not None]
    return Impact(
        heating_kwh=energies[0],
        cooling_kwh=energies[1],
        fan_kwh=energies[2],
        cost=round(sum(costs), 2) if is_cost_known else None,
        hours_off_setpoint=integrate(np.sign(excess_error)),
        degree_hours=round(sum(degree_hours), 3) if degree_hours else None,
    )
