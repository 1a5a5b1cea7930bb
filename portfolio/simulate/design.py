"""The physical parameters of simulated equipment: drawn at random, and held as one array per parameter."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import get_args
from zlib import crc32

import numpy as np

from portfolio.core.errors import InputError
from portfolio.core.timeseries import FloatArray
from portfolio.simulate.specs import Feature, Unit

# (minimum, typical, maximum). Temperatures are in °C or K, times in s, and loads in K at design flow.
type Ranges = dict[str, tuple[float, float, float]]

# These are drawn together, so adding or moving an entry would change the data of every seed.
_JOINT_RANGES: Ranges = {
    "air_flow": (1.0, 6.0, 20.0),  # m³/s
    "least_flow": (0.2, 0.35, 0.7),  # minimum flow, as a fraction of `air_flow`
    "duct_pressure": (200, 350, 500),  # Pa
    "fan_heat": (0.1, 0.9, 2.6),
    "fan_power": (0.6, 1.2, 2.0),  # kW per m³/s, at design flow
    "idle_speed": (0.15, 0.4, 0.7),  # relative speed that holds duct pressure at zero flow
    "top_speed": (0.55, 0.9, 1.0),  # speed at design flow
    "duct_gain": (0.0, 0.01, 0.08),  # fraction by which supply air approaches room temperature
    # An actuator has no effect up to `dead`, then follows a power `curve` over `stroke` of the remainder.
    "damper_dead": (-0.1, 0.0, 0.2),
    "damper_stroke": (0.55, 1.0, 1.1),
    "damper_curve": (0.4, 1.0, 2.4),
    "damper_leak": (0.0, 0.02, 0.12),
    "return_leak": (0.0, 0.02, 0.35),
    "min_damper": (0.0, 0.2, 0.55),
    "ventilation_swing": (-0.3, 0.0, 0.25),  # variation of the minimum position under demand control
    "intake_gain": (0.0, 0.01, 0.12),  # fraction by which outdoor air approaches room temperature
    "heat_recovery": (0.0, 0.0, 0.0),  # effectiveness, in a unit that takes only outdoor air
    "wind": (0.0, 0.02, 0.15),  # variation of the outdoor air fraction
    "cooling_dead": (-0.2, 0.0, 0.5),
    "cooling_stroke": (0.25, 1.0, 1.1),
    "cooling_curve": (0.35, 0.9, 3.5),
    "cooling_effectiveness": (0.5, 0.8, 1.0),
    "chilled_water": (3.0, 6.5, 10.0),
    "heating_dead": (-0.2, 0.0, 0.5),
    "heating_stroke": (0.35, 1.0, 1.1),
    "heating_curve": (0.35, 1.1, 4.0),
    "heating_effectiveness": (0.06, 0.35, 0.6),
    "hot_water": (30.0, 60.0, 80.0),
    "water_sway": (0.0, 0.04, 0.25),  # relative variation of coil output, from plant resets and pressure
    "flow_exponent": (0.2, 0.5, 0.9),
    "coil_lag": (60, 180, 600),
    "setpoint": (11.0, 13.0, 18.0),
    "reset": (1.0, 4.0, 9.0),
    "dead_band": (-1.5, 0.0, 2.0),
    "loop_time": (420, 600, 1800),
    "hunting_period": (900, 1500, 2400),
    "high_limit": (12.0, 20.0, 26.0),  # the economizer is enabled below this outdoor temperature
    "low_limit": (-40.0, -30.0, 7.0),  # and above this one
    "mixed_air_setpoint": (0.0, 0.0, 0.0),  # if positive, the damper controls mixed air, not supply air
    "zone_setpoint": (20.5, 23.0, 25.0),
    "night_limit": (17.0, 17.0, 17.0),  # with night cycling, the fan runs while the zone is below this
    "zone_time": (7200, 10800, 18000),
    "envelope": (0.05, 0.18, 0.4),
    "gains": (2.0, 6.5, 10.0),
    "solar_gains": (0.0, 1.5, 4.0),
    "return_gain": (-0.5, 0.4, 1.5),  # heat from lights and the return fan
    # Errors of healthy sensors
    "supply_error": (-0.9, 0.0, 0.9),
    "mixed_error": (-1.1, 0.0, 1.1),
    "return_error": (-0.9, 0.0, 0.9),
    "outdoor_error": (-1.5, 0.0, 1.5),
    "stratification": (-0.9, 0.0, 0.9),  # bias of the mixed air sensor towards one air stream
    "coil_on_sensor": (-0.3, 0.0, 0.25),  # fraction of the heating coil's rise that it measures
    "sun_on_sensor": (-2.0, 0.3, 5.0),
    "microclimate": (0.0, 0.2, 2.0),  # varying difference between the outdoor sensor's air and the intake's
    "supply_at_rest": (-3.0, 0.0, 6.0),  # offset from the plant room's temperature while the fan is off
    "mixed_at_rest": (-5.0, 0.0, 3.0),
    "noise": (0.01, 0.05, 0.25),
    "resolution": (0.01, 0.01, 0.01),
    # Refrigeration circuit
    "case_setpoint": (-1.0, 2.0, 5.0),
    "superheat": (3.0, 6.0, 9.0),
    "condenser_rise": (8.0, 13.0, 18.0),
    "defrost_hour": (0.0, 3.0, 6.0),
    "phase": (0.0, 0.0, 0.0),  # decorrelates the slow disturbances of different units
}
# These are drawn one at a time from a separate generator. Append new parameters here.
_SEQUENTIAL_RANGES: Ranges = {
    "outdoor_coupling": (0.15, 0.15, 0.15),  # weight of outdoor air in the casing while the fan is off
    "min_stage_time": (300, 600, 900),  # between two changes of stage
    "dehumidification_dew_point": (13.0, 15.0, 17.0),  # the unit dehumidifies above this outdoor dew point
    "dehumidification_coil_temp": (10.0, 11.0, 12.5),
    "reheat_setpoint": (15.0, 17.0, 21.0),  # minimum supply air set point while dehumidifying
    "freeze_limit": (1.0, 3.0, 5.0),  # freeze protection acts below this outdoor temperature
    # VAV box
    "box_air_flow": (0.1, 0.3, 0.8),  # m³/s
    "box_min_flow": (0.15, 0.25, 0.35),  # as a fraction of `box_air_flow`
    "box_capacity": (1.15, 1.35, 1.8),  # flow at design pressure with the damper open, over `box_air_flow`
    "box_reheat": (16.0, 22.0, 28.0),  # temperature rise with the valve open, at half of `box_air_flow`
    "box_gains": (2.5, 4.5, 6.5),
}
RANGES = _JOINT_RANGES | _SEQUENTIAL_RANGES

# Many units do not have these effects at all, so a negative draw is clipped to zero.
_NON_NEGATIVE_PARAMETERS = (
    "damper_dead",
    "cooling_dead",
    "heating_dead",
    "ventilation_swing",
    "dead_band",
    "coil_on_sensor",
    "sun_on_sensor",
)
_UNIT_ATTRIBUTES = (
    "outdoor_air_only",
    "economizer",
    "setpoint_reset",
    "pressure_reset",
    "weekends",
    "optimal_start",
    "night_cycling",
    "variable_fan_heat",
    "humidity",
    "stage_count",
    "is_single_zone",
)
# An oversized valve has its full effect in a third of its stroke, and most of it near the seat.
_OVERSIZED_VALVE = {"dead": 0.0, "stroke": 0.3, "curve": 0.6}
# Equal stages. A burner's rise hardly depends on the entering air, so it is modelled as a very hot coil.
_STAGED_COILS = {
    **{f"{coil}_{name}": 1.0 for coil in ("cooling", "heating") for name in ("stroke", "curve")},
    **{"cooling_dead": 0.0, "heating_dead": 0.0, "coil_on_sensor": 0.0, "dead_band": 3.0},
    **{"hot_water": 200.0, "heating_effectiveness": 0.1},
}
_ROOFTOP_CASING = {"outdoor_coupling": 0.5}


class Design(SimpleNamespace):
    """Each entry of `RANGES` and each option of `Unit`, as an array with one element per unit."""


def create_generator(seed: int, name: str) -> np.random.Generator:
    """Return a generator keyed by `name`, so that a unit's data do not depend on the other units."""
    return np.random.default_rng([seed, crc32(name.encode())])


def draw_design(units: Sequence[Unit], generators: Sequence[np.random.Generator], seed: int) -> Design:
    """Draw each unit's parameters, then apply its options and its `design` overrides."""
    deviations = np.array(
        [_draw_deviations(unit, rng, seed) for unit, rng in zip(units, generators, strict=True)]
    )
    minimum, typical, maximum = np.array(list(RANGES.values())).T
    extent = np.where(deviations > 0, maximum - typical, typical - minimum)
    table = typical + np.array([[unit.spread] for unit in units]) * deviations * extent
    values = dict(zip(RANGES, np.ascontiguousarray(table.T, np.float32), strict=True))
    for name in _NON_NEGATIVE_PARAMETERS:
        values[name].clip(0, out=values[name])
    values["phase"][:] = 1000 * deviations[:, list(RANGES).index("phase")]
    for index, unit in enumerate(units):
        for name, value in _collect_overrides(unit).items():
            if name not in values:
                raise InputError(f"{unit.id}: {name!r} is not a design parameter: use {', '.join(RANGES)}")
            values[name][index] = value
    return Design(
        **values,
        **{name: np.array([getattr(unit, name) for unit in units]) for name in _UNIT_ATTRIBUTES},
        **{name: np.array([name in unit.features for unit in units]) for name in get_args(Feature)},
        has_cooling=np.array(["cooling" in unit.coils for unit in units]),
        has_heating=np.array(["heating" in unit.coils for unit in units]),
        cooling_months=np.array([_get_cooling_season(unit) for unit in units]).T,
        heating_months=np.array([unit.heating_season or (1, 12) for unit in units]).T,
        cooling_lockout=np.array([unit.cooling_lockout for unit in units], np.float32),  # NaN if None
        opening_hour=np.array([unit.hours[0] for unit in units], np.float32),
        closing_hour=np.array([unit.hours[1] for unit in units], np.float32),
    )


def _draw_deviations(unit: Unit, rng: np.random.Generator, seed: int) -> FloatArray:
    """Return a value from -1 to 1 per parameter. A difference of uniform draws has its mode at zero."""
    joint = rng.random((2, len(_JOINT_RANGES)))
    sequential = create_generator(seed, f"{unit.id} design").random((len(_SEQUENTIAL_RANGES), 2)).T
    return np.subtract(*np.hstack([joint, sequential]))


def _collect_overrides(unit: Unit) -> dict[str, float]:
    overrides = dict(_STAGED_COILS) if unit.stage_count else {}
    if unit.kind == "rtu":
        overrides |= _ROOFTOP_CASING
    for coil in unit.oversized_coils:
        overrides |= {f"{coil}_{name}": value for name, value in _OVERSIZED_VALVE.items()}
    return overrides | dict(unit.design)


def _get_cooling_season(unit: Unit) -> tuple[int, int]:
    """A changeover coil needs a season; its default is May to October."""
    return unit.cooling_season or ((5, 10) if "changeover_coil" in unit.features else (1, 12))
