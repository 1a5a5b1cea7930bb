"""The downstream balance: an air handler's supply air against the air that reaches its VAV boxes."""

from collections.abc import Sequence

import numpy as np

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.records import BalanceCheck
from portfolio.core.points import SUPPLY_AIR_TEMP

INLET_AIR_RULE, INLET_AIR_STATISTIC = "inlet_air", "hourly_temp"
MIN_BOX_COUNT = 3  # for a median that one faulty box cannot move
MIN_COMPARED_HOURS = 4
DUCT_GAIN_K, DUCT_GAIN_STD_K = 1.0, 0.9
MAX_SUPPLY_TEMP_C = 22.0  # warmer air loses heat in the ducts instead


def compute_downstream_checks(unit: Evidence, boxes: Sequence[Evidence]) -> list[BalanceCheck]:
    """Return the supply sensor's offset from the median inlet air of `boxes`, if enough of them have one."""
    results = [box.rule_results[INLET_AIR_RULE] for box in boxes if INLET_AIR_RULE in box.rule_results]
    hourly_means = [one.statistics[INLET_AIR_STATISTIC] for one in results if one.statistics]
    if len(hourly_means) < MIN_BOX_COUNT or not (unit.hourly_supply_temp and unit.steady_state_interval):
        return []
    inlet, supply = np.array(hourly_means), np.array(unit.hourly_supply_temp)
    mask = (np.isfinite(inlet).sum(axis=0) >= MIN_BOX_COUNT) & np.isfinite(supply)
    delivered = np.nanmedian(inlet[:, mask], axis=0) - DUCT_GAIN_K
    offsets = (supply[mask] - delivered)[delivered < MAX_SUPPLY_TEMP_C]
    if len(offsets) < MIN_COMPARED_HOURS:
        return []
    offset, time = round(float(np.median(offsets)), 2), sum(unit.steady_state_interval) // 2
    return [
        BalanceCheck(
            point=SUPPLY_AIR_TEMP, balance="downstream", time=time, offset=offset, std=DUCT_GAIN_STD_K
        )
    ]
