"""The relations between a machine's sensors, as regression terms with physical priors.

Each sensor is predicted from the points upstream of it. The relations' residuals are therefore nearly
independent, and each sensor's offset has a distinct signature across them. Model files store the weights in
the order of the terms here, so a change to the terms needs a new model format.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from portfolio.analysis.preprocessing.block_averages import HOUR_OF_DAY, UPTIME, BlockAverages
from portfolio.analysis.preprocessing.point_statistics import StatisticsByPoint
from portfolio.core import points as p
from portfolio.core.equipment import Equipment
from portfolio.core.findings import Record
from portfolio.core.timeseries import BoolArray, FloatArray

type Form = Literal["mixing", "coil", "control", "zone", "tracking", "learned"]

# Prior means. The fitted weights are corrections to them.
DEFAULT_ROOM_TEMP_C, DEFAULT_OUTDOOR_TEMP_C, CHILLED_WATER_TEMP_C = 22.0, 15.0, 7.0
DEFAULT_OUTDOOR_AIR_FRACTION = 0.3
PRIOR_FAN_HEAT_K = 0.5
COOLING_EFFECTIVENESS = 0.8  # at full stroke
HEATING_RISE_K = 20.0  # at full stroke
# With a free constant, the mixing relation would learn the set point of a mixed air loop instead.
SENSOR_MISMATCH_STD_K = 0.5
# A valve is idle, or out of control range, only at the very end of its stroke. Stored models depend on these.
IDLE_COMMAND, SATURATED_COMMAND = 0.02, 0.97
MIN_POSITION_MARGIN = 0.05
MAX_LEARNED_INPUTS = 6
YEAR_HOURS = 8766
SEASONAL_AMPLITUDES = (0.85, 0.45, 0.27)  # of the first three annual harmonics; their squares sum to 1
SETPOINTS = (
    p.SUPPLY_AIR_TEMP_SETPOINT,
    p.SUPPLY_AIR_TEMP_HEATING_SETPOINT,
    p.SUPPLY_AIR_TEMP_COOLING_SETPOINT,
)
VALVES = (p.COOLING_VALVE_COMMAND, p.HEATING_VALVE_COMMAND)
INLET_TEMPERATURES = (p.OUTDOOR_AIR_TEMP, p.RETURN_AIR_TEMP, p.MIXED_AIR_TEMP)
FAN_POINTS = (p.SUPPLY_FAN_SPEED, p.DUCT_STATIC_PRESSURE, p.SUPPLY_AIR_FLOW)
NOT_APPLICABLE = -1  # the mode of a block in which a relation does not hold


class CoilMode(IntEnum):
    IDLE = 0
    COOLING = 1
    HEATING = 2


class Term(NamedTuple):
    columns: FloatArray | BoolArray  # one value per block, or block × column
    prior_std: float  # of each column's weight, in the target's units per unit of the column


class Relation(Record):
    form: Form
    target: str
    inputs: tuple[str, ...]

    @property
    def is_diagnostic(self) -> bool:
        """False if a controlled point lacks its set point, which changes more often than sensors fail."""
        if self.form == "control":
            return any(name in self.inputs for name in SETPOINTS)
        return (self.form, self.target) != ("learned", p.DUCT_STATIC_PRESSURE)

    @property
    def network_inputs(self) -> tuple[str, ...]:
        """The inputs that the network may use.

        Given the inlet temperatures, it would learn the supply set point instead of the coil's response,
        and hide the offset of a sensor inside the control loop.
        """
        excluded = INLET_TEMPERATURES if self.form == "coil" else ()
        return tuple(name for name in self.inputs if name not in excluded)


@dataclass(frozen=True)
class RegressionDesign:
    """target ≈ base + features · weights, for each block."""

    base: FloatArray
    terms: Sequence[Term]
    prior_daily_std: tuple[float, ...]  # of the residual's daily component, for each mode
    mode: NDArray[np.int64] | int = 0  # the operating mode, or NOT_APPLICABLE
    scale: FloatArray | float = 1.0  # multiplies the residual standard deviation
    actuator_gain: Mapping[str, FloatArray] = field(default_factory=dict)  # each command's full-stroke effect
    intercept_std: float | None = None  # the prior of the constant; by default wide

    @cached_property
    def features(self) -> FloatArray:
        return np.column_stack([np.ones_like(self.base), *(term.columns for term in self.terms)])

    @property
    def prior_std(self) -> FloatArray:
        widths = [1, *(term.columns.shape[1] if term.columns.ndim > 1 else 1 for term in self.terms)]
        intercept_std = self.intercept_std or 5 * self.prior_daily_std[0]
        return np.repeat([intercept_std, *(term.prior_std for term in self.terms)], widths)


def select_relations(
    machine: Equipment, statistics: StatisticsByPoint, baseline: Sequence[BlockAverages]
) -> list[Relation]:
    """Return the physical relations that the points allow, and a learned one for every other sensor."""
    relations = machine.type.select_relations(statistics) if machine.type.select_relations else []
    modelled = [name for name in (*INLET_TEMPERATURES, p.SUPPLY_AIR_TEMP) if relations and name in statistics]
    modelled += [relation.target for relation in relations if relation.target not in modelled]
    commands = [n for n in statistics if machine.points[n].role != "sensor" and n != p.SUPPLY_FAN_STATUS]
    remaining = [name for name in machine.sensors if name in statistics and name not in modelled]
    names = [*commands, *modelled, *remaining]
    z_scores = [
        (np.concatenate([d[n] for d in baseline]) - statistics[n].mean) / statistics[n].std for n in names
    ]
    table = np.nan_to_num(np.column_stack(z_scores))
    covariance = table.T @ table / len(table) + 0.01 * np.eye(len(names))
    # Sensors are ordered by variance inflation, so that an independent one such as ambient comes first.
    inflation = dict(zip(names, np.diag(np.linalg.inv(covariance)) * np.diag(covariance), strict=True))
    upstream = [*commands, *modelled]
    for target in sorted(remaining, key=inflation.__getitem__):
        candidates = [name for name in upstream if target not in FAN_POINTS or name in FAN_POINTS]
        strength = {name: abs(covariance[names.index(target), names.index(name)]) for name in candidates}
        inputs = sorted(candidates, key=strength.__getitem__, reverse=True)[:MAX_LEARNED_INPUTS]
        relations.append(Relation(form="learned", target=target, inputs=tuple(inputs)))
        upstream.append(target)
    return relations


def build_design(
    relation: Relation, blocks: BlockAverages, statistics: StatisticsByPoint
) -> RegressionDesign:
    return DESIGN_BUILDERS[relation.form](_RelationInputs(relation, blocks, statistics))


@dataclass(frozen=True)
class _RelationInputs:
    """A relation's inputs per block, with a constant for each point that the machine lacks."""

    relation: Relation
    blocks: BlockAverages
    statistics: StatisticsByPoint

    def __contains__(self, name: str) -> bool:
        return name in self.relation.inputs

    def get(self, name: str, default: float = 0.0) -> FloatArray:
        return self.blocks[name] if name in self else np.full(len(self.blocks), default)

    def get_centred(self, name: str) -> FloatArray:
        return self.get(name) - (self.statistics[name].mean if name in self else 0)

    def get_rate(self, name: str, limit: float) -> FloatArray:
        """Return the change per hour, clipped to ±`limit`."""
        return np.clip(self.blocks.rates[name], -limit, limit) if name in self else self.get(name)

    @property
    def is_damper_at_minimum(self) -> BoolArray:
        if p.OUTDOOR_DAMPER_COMMAND not in self.statistics:
            return np.zeros(len(self.blocks), bool)
        minimum = min(self.statistics[p.OUTDOOR_DAMPER_COMMAND].minimum, 0.5)
        return self.blocks[p.OUTDOOR_DAMPER_COMMAND] < minimum + MIN_POSITION_MARGIN

    @property
    def coil_mode(self) -> NDArray[np.int64]:
        is_cooling = self.get(p.COOLING_VALVE_COMMAND) > IDLE_COMMAND
        if p.HEATING_VALVE_COMMAND in self:
            is_heating = self.get(p.HEATING_VALVE_COMMAND) > IDLE_COMMAND
        else:  # at minimum damper a sequence heats next, possibly with a coil that is not trended
            is_heating = ~is_cooling & self.is_damper_at_minimum
        return np.where(is_heating, CoilMode.HEATING.value, is_cooling)

    @property
    def unoccupied(self) -> FloatArray:
        """1 outside occupancy, when the unit may follow a sequence that the baseline lacks."""
        if p.OCCUPIED not in self.statistics:
            return np.zeros(len(self.blocks))
        return np.nan_to_num(1 - self.blocks[p.OCCUPIED])

    @property
    def seasonal_basis(self) -> FloatArray:
        """block × 6 annual harmonics. Their weights stay uncertain in the months that the baseline lacks."""
        angles = (self.blocks.hours[:, None] % YEAR_HOURS * 2 * np.pi / YEAR_HOURS * [1, 2, 3]).astype(
            np.float32
        )
        return np.hstack([np.sin(angles), np.cos(angles)]) * np.tile(SEASONAL_AMPLITUDES, 2)

    @property
    def recovery_scale(self) -> FloatArray:
        """The factor by which residuals are larger while the building recovers from night setback."""
        return 1 + 3 * np.exp(-self.blocks[UPTIME])


def _build_ramp_basis(values: FloatArray, low: float, high: float, count: int) -> FloatArray:
    """Return block × `count` ramps from `low` to `high`: a piecewise-linear curve."""
    return np.clip((values[:, None] - low) * count / (high - low) - np.arange(count), 0, 1)


def _build_mixing_design(x: _RelationInputs) -> RegressionDesign:
    """mixed = return + damper × (outdoor − return). Mode 1 is a fully open damper."""
    damper = x.get(p.OUTDOOR_DAMPER_COMMAND, DEFAULT_OUTDOOR_AIR_FRACTION)
    return_temp = x.get(p.RETURN_AIR_TEMP, DEFAULT_ROOM_TEMP_C)
    outdoor_delta = x.get(p.OUTDOOR_AIR_TEMP) - return_temp
    terms = [
        Term(outdoor_delta, 0.2 if p.OUTDOOR_DAMPER_COMMAND in x else 0.5),  # leakage
        Term(_build_ramp_basis(damper, 0, 1, 8) * outdoor_delta[:, None], 0.1),  # the damper characteristic
        Term(damper, 0.4),  # the siting difference between the outdoor and return sensors
        Term(x.get_centred(p.SUPPLY_FAN_SPEED) * outdoor_delta, 0.2),
        Term(x.get_rate(p.OUTDOOR_DAMPER_COMMAND, 2) * outdoor_delta, 0.03),  # actuator lag
        Term(x.get_rate(p.OUTDOOR_AIR_TEMP, 3) * damper, 0.2),  # sensor lag
        Term(x.get(p.HEATING_VALVE_COMMAND), 1.0),  # radiation from the coil
        Term(x.unoccupied, 1.5),
    ]
    return RegressionDesign(
        return_temp + damper * outdoor_delta,
        terms,
        prior_daily_std=(0.3, 0.3),
        mode=(damper > SATURATED_COMMAND).astype(int),
        scale=np.hypot(1, outdoor_delta / 10),
        actuator_gain={p.OUTDOOR_DAMPER_COMMAND: outdoor_delta},
        intercept_std=SENSOR_MISMATCH_STD_K,
    )


def _build_coil_design(x: _RelationInputs) -> RegressionDesign:
    """supply = mixed + fan heat + each coil's effect. The modes are those of CoilMode."""
    if p.MIXED_AIR_TEMP in x:
        damper = x.get(p.OUTDOOR_DAMPER_COMMAND, DEFAULT_OUTDOOR_AIR_FRACTION)
        delta = x.get(p.OUTDOOR_AIR_TEMP, DEFAULT_ROOM_TEMP_C) - x.get(p.RETURN_AIR_TEMP, DEFAULT_ROOM_TEMP_C)
        stratification = Term(np.column_stack([delta, 4 * damper * (1 - damper) * delta]), 0.04)
        inlet = RegressionDesign(x.get(p.MIXED_AIR_TEMP), [stratification], (0.4,))
    else:
        inlet = _build_mixing_design(x)
    cooling, heating = x.get(p.COOLING_VALVE_COMMAND), x.get(p.HEATING_VALVE_COMMAND)
    fan_speed = x.get_centred(p.SUPPLY_FAN_SPEED)
    water_delta = np.minimum(CHILLED_WATER_TEMP_C - inlet.base, -1)
    load = np.sqrt(abs(cooling * water_delta) / 10 + abs(heating))
    terms = [
        *inlet.terms,
        Term(fan_speed, 1.0),  # fan heat
        Term(x.unoccupied, 1.5),
        Term(cooling * water_delta, 0.15),
        # The valve characteristic, as its deviation from linear.
        Term((_build_ramp_basis(cooling, 0, 1, 20) - cooling[:, None]) * water_delta[:, None], 0.12),
        Term(cooling * water_delta * fan_speed, 0.7),
        Term(x.get_rate(p.COOLING_VALVE_COMMAND, 1) * water_delta, 0.05),  # thermal lag
        Term(_build_ramp_basis(heating, 0, 1, 10), 3.0),
        Term(heating * fan_speed, 15.0),
        Term(x.seasonal_basis * load[:, None], 1.0),  # water temperature reset
        Term(x.get_rate(p.HEATING_VALVE_COMMAND, 1), 1.0),
    ]
    idle_std = 0.4 if p.MIXED_AIR_TEMP in x else 0.8
    if not any(valve in x for valve in VALVES):  # the idle mode then includes the untrended coils' effect
        idle_std *= 5
    return RegressionDesign(
        inlet.base
        + PRIOR_FAN_HEAT_K
        + COOLING_EFFECTIVENESS * cooling * water_delta
        + HEATING_RISE_K * heating,
        terms,
        prior_daily_std=(idle_std, 1.2, 2.5),
        mode=x.coil_mode,
        scale=inlet.scale,
        actuator_gain={
            p.COOLING_VALVE_COMMAND: COOLING_EFFECTIVENESS * water_delta,
            p.HEATING_VALVE_COMMAND: np.full(len(heating), HEATING_RISE_K),
        },
    )


def _build_control_design(x: _RelationInputs) -> RegressionDesign:
    """supply = set point, while a valve or the damper modulates. The modes are those of CoilMode."""
    cooling, heating, mode = x.get(p.COOLING_VALVE_COMMAND), x.get(p.HEATING_VALVE_COMMAND), x.coil_mode
    is_cooling, is_heating = mode == CoilMode.COOLING, mode == CoilMode.HEATING
    # An integral controller moves its output at a rate proportional to its error.
    terms = [Term(x.get_rate(name, 1), 2.0) for name in (*VALVES, p.OUTDOOR_DAMPER_COMMAND)]
    terms += [Term(np.column_stack([cooling, heating, is_cooling, is_heating]), 0.3), Term(x.unoccupied, 3.0)]
    if p.SUPPLY_AIR_TEMP_SETPOINT in x:
        base, prior_daily_std = x.get(p.SUPPLY_AIR_TEMP_SETPOINT), (1.0, 0.2, 0.3)
    elif any(name in x for name in SETPOINTS):
        cooling_setpoint = x.get(p.SUPPLY_AIR_TEMP_COOLING_SETPOINT, np.nan)
        heating_setpoint = x.get(p.SUPPLY_AIR_TEMP_HEATING_SETPOINT, np.nan)
        base = np.select([is_cooling, is_heating], [cooling_setpoint, heating_setpoint], np.nan)
        prior_daily_std = 1.0, 0.3, 0.3
    else:  # the set point is not logged, and may be reset by outdoor temperature
        base, prior_daily_std = np.full(len(mode), x.statistics[p.SUPPLY_AIR_TEMP].mean), (1.5, 1.0, 1.5)
        reset_basis = _build_ramp_basis(x.get(p.OUTDOOR_AIR_TEMP), -20, 40, 8)
        terms += [Term(reset_basis, 1.5), Term(x.get(p.OCCUPIED), 2.0), Term(is_heating, 3.0)]
    is_economizing = (x.get(p.OUTDOOR_DAMPER_COMMAND) < SATURATED_COMMAND) & ~x.is_damper_at_minimum
    valve = np.maximum(cooling, heating)
    is_uncontrolled = (
        (valve > SATURATED_COMMAND) | ((valve <= IDLE_COMMAND) & ~is_economizing) | np.isnan(base)
    )
    mode = np.where(is_uncontrolled, NOT_APPLICABLE, mode)
    return RegressionDesign(np.nan_to_num(base), terms, prior_daily_std, mode, x.recovery_scale)


def _build_zone_design(x: _RelationInputs) -> RegressionDesign:
    """return = its baseline mean, with terms for the weather, the time of day and the warm-up."""
    outdoor, angle = x.get(p.OUTDOOR_AIR_TEMP, DEFAULT_OUTDOOR_TEMP_C), x.blocks[HOUR_OF_DAY] * np.pi / 12
    warm_up = np.exp(-x.blocks[UPTIME][:, None] / [0.7, 2.5])  # time constants of air and fabric, in hours
    weather_basis = _build_ramp_basis(np.append(outdoor, DEFAULT_OUTDOOR_TEMP_C), -30, 42, 9)
    terms = [
        Term(weather_basis[:-1] - weather_basis[-1], 0.5),
        Term(np.column_stack([np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)]), 0.4),
        Term(warm_up, 1.0),
        Term(x.seasonal_basis, 0.6),
        Term(warm_up * (outdoor[:, None] - DEFAULT_OUTDOOR_TEMP_C) / 10, 0.7),
        Term(x.get_centred(p.SUPPLY_FAN_SPEED), 3.0),
        Term(np.column_stack([x.get_centred(name) for name in VALVES]), 0.7),
        Term(x.unoccupied, 2.5),
    ]
    base = np.full(len(angle), x.statistics[p.RETURN_AIR_TEMP].mean)
    return RegressionDesign(base, terms, (0.4,), scale=x.recovery_scale)


def _build_tracking_design(x: _RelationInputs) -> RegressionDesign:
    """duct pressure = set point, while the fan is below full speed."""
    mode = np.where(x.get(p.SUPPLY_FAN_SPEED) > SATURATED_COMMAND, NOT_APPLICABLE, 0)
    prior_daily_std = 0.2 * x.statistics[p.DUCT_STATIC_PRESSURE].fault_scale
    return RegressionDesign(x.get(p.DUCT_STATIC_PRESSURE_SETPOINT), [], (prior_daily_std,), mode)


def _build_learned_design(x: _RelationInputs) -> RegressionDesign:
    """A linear model of the standardized inputs, with weak quadratic terms."""
    target = x.statistics[x.relation.target]
    z_scores = [x.get_centred(name) / x.statistics[name].std for name in x.relation.inputs]
    terms = [Term(np.exp(-x.blocks[UPTIME][:, None] / [0.25, 1.0]), target.std)]  # start-up transients
    terms += [Term(z, target.std) for z in z_scores]
    terms += [Term(x.seasonal_basis, max(target.std, target.fault_scale))]
    terms += [Term(z * z_scores[0], 0.1 * target.std) for z in z_scores]
    terms += [Term(z**2, 0.1 * target.std) for z in z_scores[1:]]
    prior_daily_std = max(0.15 * target.fault_scale, 0.1 * target.std)
    return RegressionDesign(np.full(len(x.blocks), target.mean), terms, (prior_daily_std,))


DESIGN_BUILDERS: dict[Form, Callable[[_RelationInputs], RegressionDesign]] = {
    "mixing": _build_mixing_design,
    "coil": _build_coil_design,
    "control": _build_control_design,
    "zone": _build_zone_design,
    "tracking": _build_tracking_design,
    "learned": _build_learned_design,
}
