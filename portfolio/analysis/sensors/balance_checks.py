"""Measures a sensor's offset separately in each relation and operating state, for `corroboration`."""

from collections.abc import Iterator, Sequence

import numpy as np

from portfolio.analysis.air_side import FAN_HEAT_K
from portfolio.analysis.preprocessing.block_averages import BlockAverages
from portfolio.analysis.sensors.records import Balance, BalanceCheck
from portfolio.analysis.sensors.relations import INLET_TEMPERATURES, VALVES, CoilMode
from portfolio.analysis.sensors.soft_sensors import RelationResiduals
from portfolio.core import points
from portfolio.core.timeseries import BoolArray, FloatArray

# The outdoor air fraction can change without any command: a new minimum, wind, fan tracking, a slipping
# linkage. The mixing balance therefore measures an offset only as far as such a change cannot imitate it.
FRACTION_STD = {"mixing": 0.08, "full_outdoor_air": 0.04}  # a fully open damper is against its stop
PHYSICAL_TOLERANCE_K = 1.2  # by which a healthy unit may differ from the ideal balance
FLAT_PRIOR_STD = 30.0  # fault scales; it only keeps the equations solvable
MAX_CHECK_STD = 2.5  # fault scales; a less certain check is not stored


def compute_balance_checks(
    point: str,
    blocks: BlockAverages,
    residuals: Sequence[RelationResiduals],
    precisions: FloatArray,
    jacobian: FloatArray,
    intervals: FloatArray,
) -> Iterator[BalanceCheck]:
    """Yield the offset of `point` in each balance and each interval between its change points.

    `precisions` is relation × block × block, `jacobian` relation × block, and `intervals` interval × block,
    with each block's weight from 0 to 1.
    """
    midpoints = (blocks.first + blocks.last) / 2
    for one, precision, effect in zip(residuals, precisions, jacobian, strict=True):
        if not (effect.any() and precision.any()):
            continue
        masks = _split_by_balance(one)
        cells = [
            (balance, mask * one.measured * interval)
            for balance, mask in masks.items()
            for interval in intervals
        ]
        cells = [(balance, weights) for balance, weights in cells if weights.any()]
        if not cells:  # the relation applied only before the first change point
            continue
        regressors = [effect * weights * FLAT_PRIOR_STD for _, weights in cells]
        if "mixing" in masks:
            delta = np.nan_to_num(blocks[points.OUTDOOR_AIR_TEMP] - blocks[points.RETURN_AIR_TEMP])
            regressors += [FRACTION_STD[balance] * delta * weights for balance, weights in cells]
        weighted = np.array(regressors) @ precision
        covariance = np.linalg.inv(weighted @ np.transpose(regressors) + np.eye(len(regressors)))
        offsets = FLAT_PRIOR_STD * covariance @ weighted @ (one.error * one.measured)
        stds = FLAT_PRIOR_STD * np.sqrt(np.diag(covariance))
        for (balance, weights), offset, std in zip(cells, offsets, stds, strict=False):
            if std <= MAX_CHECK_STD:
                offset = _limit_to_physical_range(offset, point, balance, blocks, weights)
                time = int(np.average(midpoints, weights=weights))
                yield BalanceCheck(
                    point=point, balance=balance, time=time, offset=round(offset, 2), std=round(std, 3)
                )


def _limit_to_physical_range(
    offset: float, point: str, balance: Balance, blocks: BlockAverages, weights: FloatArray
) -> float:
    """Limit an offset from the baseline to what the balance also shows without one.

    Readings that are physically consistent are no evidence of an offset, whatever the baseline predicts: it
    may not cover these conditions, or it may have learnt an error that has since been repaired.
    """
    if balance == "idle_coil" and point in (points.SUPPLY_AIR_TEMP, points.MIXED_AIR_TEMP):
        excess = blocks[points.SUPPLY_AIR_TEMP] - blocks[points.MIXED_AIR_TEMP] - FAN_HEAT_K
        bounds = [excess if point == points.SUPPLY_AIR_TEMP else -excess]
    elif balance in ("mixing", "full_outdoor_air") and point == points.MIXED_AIR_TEMP:
        bounds = [
            blocks[point] - blocks[source] for source in (points.OUTDOOR_AIR_TEMP, points.RETURN_AIR_TEMP)
        ]
    else:
        return offset
    means = np.average(np.array(bounds)[:, weights > 0], axis=1, weights=weights[weights > 0])
    if np.isnan(means).any():
        return offset
    return float(
        np.clip(offset, min(0, *means) - PHYSICAL_TOLERANCE_K, max(0, *means) + PHYSICAL_TOLERANCE_K)
    )


def _split_by_balance(residuals: RelationResiduals) -> dict[Balance, BoolArray]:
    """Return the blocks of each balance. A balance is physical only if its main terms are measured."""
    relation, mode = residuals.relation, residuals.mode
    available = {relation.target, *relation.inputs}
    if relation.form == "mixing" and available >= set(INLET_TEMPERATURES):
        return {"mixing": mode == 0, "full_outdoor_air": mode == 1}
    if relation.form == "coil" and points.MIXED_AIR_TEMP in available and available & set(VALVES):
        return {"idle_coil": mode == CoilMode.IDLE, "active_coil": mode != CoilMode.IDLE}
    return {"setpoint" if relation.form in ("control", "tracking") else "statistical": residuals.measured}
