"""The distribution of air handlers and faults on which the classifier is pre-trained.

Healthy units vary as widely as real ones, so that the network learns physics and not one design. The
probabilities are judgments of how common each design is, not measurements.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from random import Random

from portfolio.core import points as p
from portfolio.core.equipment import Coil
from portfolio.equipment.ahu.classification import CLASSES
from portfolio.simulate.equipment import ACTUATORS, SUPPLY_SETPOINTS, get_logged_points
from portfolio.simulate.specs import Fault, Feature, Unit

# The relative frequency of each of CLASSES. The classifier's probabilities are calibrated to this mix.
CLASS_WEIGHTS = (30, 15, 5, 11, 7, 9, 8, 6, 4, 3.5, 3.5)
SECOND_FAULT_PROBABILITY = 0.08
COIL_WEIGHTS: dict[tuple[Coil, ...], int] = {
    ("cooling", "heating"): 68,
    ("cooling",): 26,
    ("heating",): 5,
    (): 1,
}
UNTRENDED_PROBABILITY = {
    p.SUPPLY_AIR_TEMP: 0.01,
    p.MIXED_AIR_TEMP: 0.16,
    p.RETURN_AIR_TEMP: 0.06,
    p.OUTDOOR_AIR_TEMP: 0.06,
    p.OUTDOOR_DAMPER_COMMAND: 0.04,
    p.COOLING_VALVE_COMMAND: 0.02,
    p.HEATING_VALVE_COMMAND: 0.05,
}
FEATURE_PROBABILITY: dict[Feature, float] = {
    "dehumidification": 0.07,
    "hot_gas_reheat": 0.025,
    "night_purge": 0.05,
    "freeze_protection": 0.1,
}
WINTER_MONTHS, SUMMER_MONTHS = (11, 4), (5, 10)  # the simulated day is in April


def draw_unit(unit_id: str, has_baseline: bool, random: Random) -> Unit:
    """Draw an air handler without any of the faults in CLASSES. It may have control faults."""

    def draw_flag(probability: float) -> bool:
        return random.random() < probability

    opening_hour = random.uniform(4, 9)
    untrended = [name for name, probability in UNTRENDED_PROBABILITY.items() if draw_flag(probability)]
    coils = random.choices(list(COIL_WEIGHTS), list(COIL_WEIGHTS.values()))[0]
    unit = Unit(
        unit_id,
        kind="single_zone" if draw_flag(0.3) else "multi_zone",
        timezone="UTC",
        climate=random.triangular(-18, 33, 16),
        coils=coils,
        oversized_coils=tuple(coil for coil in coils if draw_flag(0.07)),
        stages=random.choice([1, 2, 2, 3, 4]) if draw_flag(0.07) else 0,
        outdoor_air_only=draw_flag(0.07),
        features=tuple(name for name, probability in FEATURE_PROBABILITY.items() if draw_flag(probability)),
        variable_fan_heat=draw_flag(0.5),
        cooling_lockout=random.uniform(8, 16) if draw_flag(0.04) else None,
        economizer=draw_flag(0.85),
        setpoint_reset=draw_flag(0.5),
        pressure_reset=draw_flag(0.3),
        hours=(0, 24) if draw_flag(0.1) else (opening_hour, opening_hour + random.triangular(1.5, 17, 12)),
        optimal_start=draw_flag(0.4),
        night_cycling=draw_flag(0.3),
        without=(*untrended, *(SUPPLY_SETPOINTS if draw_flag(0.3) else ())),
        humidity=draw_flag(0.15),
        spread=random.choice([0.6, 1, 1]),
        design=_draw_design_overrides(has_baseline, random),
    )
    if len(coils) == 2 and not unit.stage_count and draw_flag(0.025):
        is_heating = unit.climate < random.uniform(8, 16)
        season = SUMMER_MONTHS if is_heating else WINTER_MONTHS
        unit = replace(unit, features=("changeover_coil",), cooling_season=season)
    return replace(unit, faults=_draw_control_faults(unit, random))


def _draw_design_overrides(has_baseline: bool, random: Random) -> dict[str, float]:
    overrides = {"resolution": random.choice([0.01, 0.01, 0.056, 0.1, 0.28, 0.56])}  # in K, of °C and °F logs
    for name, probability, limits in (
        ("mixed_air_setpoint", 0.25, (8, 17)),
        ("low_limit", 0.25, (-8, 8)),
        ("heat_recovery", 0.5, (0.3, 0.8)),
        ("hunting_period", 0.3, (3600, 40000)),
        ("night_limit", 0.4, (40, 40)),  # with night cycling, the fan never stops
        ("setpoint", 0.15, (15, 22)),
    ):
        if random.random() < probability:
            overrides[name] = random.uniform(*limits)
    if has_baseline and random.random() < 0.4:  # a site with small disturbances, or ones that the model fits
        overrides |= {"microclimate": 0.1, "sun_on_sensor": 0, "wind": 0.01, "water_sway": 0.02}
    if has_baseline and random.random() < 0.2:  # a large sensor offset, which the model has absorbed
        overrides[random.choice(["supply", "mixed", "return", "outdoor"]) + "_error"] = random.gauss(0, 2)
    return overrides


def _list_modulating_valves(unit: Unit) -> list[str]:
    """Valve faults are drawn only where `compute_actuator_effects` describes the coil."""
    if unit.stage_count or {"changeover_coil", "hot_gas_reheat"} & set(unit.features):
        return []
    return [f"{coil}_valve" for coil in unit.coils]


def _draw_control_faults(unit: Unit, random: Random) -> tuple[Fault, ...]:
    valves = _list_modulating_valves(unit)
    faults = [
        Fault(valve, "hunting", magnitude=random.uniform(0, 0.3))
        for valve in valves
        if random.random() < 0.07
    ]
    if not unit.outdoor_air_only and random.random() < 0.15:
        faults.append(Fault("outdoor_damper", "hunting", magnitude=random.uniform(0, 0.5)))
    if len(valves) == 2 and random.random() < 0.04:
        faults.append(
            Fault("heating_valve", "simultaneous_heating_cooling", magnitude=random.uniform(0.1, 0.6))
        )
    return tuple(faults)


def draw_faults(unit: Unit, midnight: datetime, random: Random) -> tuple[Fault, ...]:
    """Draw up to two of CLASSES for the day from `midnight`. A component that `unit` lacks gets none."""
    points, faults = get_logged_points(unit), {}
    actuators = ["outdoor_damper", *_list_modulating_valves(unit)]
    count = 1 + (random.random() < SECOND_FAULT_PROBABILITY)
    for component, fault in random.choices(CLASSES, CLASS_WEIGHTS, k=count):
        if (f"{component}_command" if component in actuators else component) not in points:
            continue
        magnitude = _draw_magnitude(component, fault, random)
        earlier, later = sorted(midnight + timedelta(hours=random.uniform(*unit.hours)) for _ in range(2))
        intervals = [(None, None), (random.choice([earlier, later]), None), (None, earlier), (earlier, later)]
        if fault == "bias":
            weights = [3, 2, 0.5, 0.5]
        elif component in ACTUATORS[1:] and magnitude == 0:  # often a plant that starts late, or trips
            weights = [2, 1, 1.5, 0.5]
        else:
            weights = [14, 1, 0.5, 0.5]
        start, end = random.choices(intervals, weights)[0]
        faults[component] = Fault(component, fault, start, end, magnitude)
    return tuple(faults.values())


def _draw_magnitude(component: str, fault: str, random: Random) -> float:
    """Return a bias in K, or an actuator's position."""
    if fault == "bias":
        mean_excess = 2.2 if component == p.OUTDOOR_AIR_TEMP else 1.4
        return random.choice([-1, 1]) * (1.3 + random.expovariate(1 / mean_excess))
    if fault == "stuck":
        return random.choices([0, 1, random.random()], [30, 15, 55])[0]
    return random.uniform(0.15, 0.6) if component == "outdoor_damper" else random.triangular(0.02, 0.55, 0.05)
