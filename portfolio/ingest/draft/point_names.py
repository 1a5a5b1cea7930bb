"""Scores a name, or a model's tags together with a name, against the standard points of a kind."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from portfolio.core import points
from portfolio.core.points import PointSpec
from portfolio.core.units import Unit
from portfolio.equipment.components.points import AHU_POINTS
from portfolio.equipment.vav import points as vav
from portfolio.ingest.draft.vocabulary import OTHER, Reading, parse_name, parse_terms
from portfolio.ingest.sources.column_names import split_unit

type Family = Literal["ahu", "vav"]  # a rooftop unit has the points of an air handler

DOUBT_PENALTY = 2  # a match with this penalty or more is marked
FAN_POWER = "fan_power"
_IDENTIFIER = r"[A-Za-z]?\W?\d+|(?i:[\da-f-]{8,})"  # such as p4 or a UUID, whose letters mean nothing
_NAMED_QUANTITIES = ("temperature", "pressure", "flow")
_WORDS_BY_UNIT = {"Hz": "speed", "kW": "power", "W": "power", "A": "power", "amps": "power"}

POINT_SPECS: dict[Family, dict[str, PointSpec]] = {
    "ahu": AHU_POINTS
    | {
        vav.ZONE_TEMP: vav.VAV_POINTS[vav.ZONE_TEMP],
        FAN_POWER: PointSpec("running", "other", "Shows whether a fan without a status or a speed runs"),
    },
    "vav": vav.VAV_POINTS,
}


@dataclass(frozen=True)
class NameRule:
    point: str
    required: str  # words; `a|b` requires either
    optional: str = ""
    penalty: int = 0  # for what the words leave unsaid
    rank: int = 0  # orders matches of equal penalty, as a command before the feedback that may replace it


@dataclass(frozen=True, order=True)
class NameMatch:
    penalty: int  # 0 for a name that can mean nothing else
    rank: int
    point: str
    words: frozenset[str] = frozenset()


_SUPPLY, _SIGNAL = "supply|discharge", "valve|command|percent"


def _build_coil_rules(coil: str, command: str, feedback: str) -> list[NameRule]:
    return [
        NameRule(command, f"{coil} {_SIGNAL}", "coil water"),
        NameRule(command, f"{coil} command position", "coil water valve percent"),
        NameRule(command, f"{coil} position", "coil water valve percent setpoint", rank=2),
        NameRule(feedback, f"{coil} position", "coil water valve percent", rank=4),
        NameRule(command, f"{coil} stage", "command status percent compressor", rank=3),
        NameRule(command, coil, "coil water", penalty=2),
    ]


_AHU_RULES = [
    NameRule(points.SUPPLY_AIR_TEMP, f"{_SUPPLY} temp", "duct"),
    NameRule(points.MIXED_AIR_TEMP, "mixed temp"),
    NameRule(points.RETURN_AIR_TEMP, "return temp", "duct"),
    NameRule(points.OUTDOOR_AIR_TEMP, "outdoor temp"),
    NameRule(points.SUPPLY_AIR_TEMP, _SUPPLY, penalty=2),
    NameRule(points.MIXED_AIR_TEMP, "mixed", penalty=2),
    NameRule(points.RETURN_AIR_TEMP, "return", penalty=2),
    NameRule(points.OUTDOOR_AIR_TEMP, "outdoor", penalty=2),
    NameRule(points.WEATHER_TEMP, "weather temp", "outdoor"),
    NameRule(vav.ZONE_TEMP, "zone temp"),
    NameRule(points.SUPPLY_AIR_TEMP_SETPOINT, f"{_SUPPLY} temp setpoint", "duct"),
    NameRule(points.SUPPLY_AIR_TEMP_SETPOINT, f"{_SUPPLY} setpoint", penalty=1),
    NameRule(points.SUPPLY_AIR_TEMP_HEATING_SETPOINT, f"{_SUPPLY} heating setpoint", "temp"),
    NameRule(points.SUPPLY_AIR_TEMP_COOLING_SETPOINT, f"{_SUPPLY} cooling setpoint", "temp"),
    NameRule(points.DUCT_STATIC_PRESSURE, f"{_SUPPLY}|duct pressure"),
    NameRule(points.DUCT_STATIC_PRESSURE, "pressure", "supply fan", penalty=2),
    NameRule(points.DUCT_STATIC_PRESSURE_SETPOINT, f"{_SUPPLY}|duct pressure setpoint"),
    NameRule(points.DUCT_STATIC_PRESSURE_SETPOINT, "pressure setpoint", "supply fan", penalty=2),
    NameRule(points.SUPPLY_AIR_FLOW, f"{_SUPPLY} flow", "fan"),
    NameRule(points.SUPPLY_AIR_FLOW, f"{_SUPPLY} flow total", "fan", rank=1),
    NameRule(points.SUPPLY_AIR_FLOW, "flow", penalty=2),
    NameRule(points.SUPPLY_FAN_SPEED, "fan speed|percent", "supply discharge command"),
    NameRule(points.SUPPLY_FAN_SPEED, "fan command", "supply discharge", rank=1),
    NameRule(points.SUPPLY_FAN_SPEED, "fan speed setpoint", "supply discharge", rank=1),
    NameRule(points.SUPPLY_FAN_SPEED, "fan speed|position", "supply discharge status", rank=2),
    NameRule(points.SUPPLY_FAN_SPEED, "fan", "supply discharge status", penalty=1),
    NameRule(points.SUPPLY_FAN_STATUS, "fan status", "supply discharge"),
    NameRule(points.SUPPLY_FAN_STATUS, "fan status speed", "supply discharge", rank=1),
    NameRule(points.SUPPLY_FAN_STATUS, "fan command", "supply discharge status", rank=2),
    NameRule(points.SUPPLY_FAN_STATUS, "fan", "supply discharge", penalty=1, rank=1),
    NameRule(points.SUPPLY_FAN_COMMAND, "fan command", "supply discharge status", rank=4),
    NameRule(points.SUPPLY_FAN_STATUS, "fan enable", "supply discharge command", penalty=2),
    NameRule(points.SUPPLY_FAN_STATUS, "status", penalty=2),
    NameRule(FAN_POWER, "fan power", "supply discharge"),
    NameRule(FAN_POWER, "power", penalty=2),
    NameRule(points.OUTDOOR_DAMPER_COMMAND, "outdoor damper", "command percent mixed"),
    NameRule(points.OUTDOOR_DAMPER_COMMAND, "outdoor command position", "damper percent mixed"),
    NameRule(points.OUTDOOR_DAMPER_COMMAND, "outdoor position", "damper percent mixed setpoint", rank=2),
    NameRule(points.OUTDOOR_DAMPER_FEEDBACK, "outdoor position", "damper percent mixed", rank=4),
    NameRule(points.OUTDOOR_DAMPER_COMMAND, "outdoor command", "percent mixed", penalty=1),
    NameRule(points.OUTDOOR_DAMPER_COMMAND, "mixed damper", "command position percent", penalty=1),
    NameRule(points.OUTDOOR_DAMPER_COMMAND, "damper", "command position percent", penalty=2),
    *_build_coil_rules("cooling", points.COOLING_VALVE_COMMAND, points.COOLING_VALVE_FEEDBACK),
    *_build_coil_rules("heating", points.HEATING_VALVE_COMMAND, points.HEATING_VALVE_FEEDBACK),
    NameRule(points.HEATING_VALVE_COMMAND, f"heating preheat {_SIGNAL}|position", "coil water", rank=3),
    NameRule(points.HEATING_VALVE_COMMAND, f"reheat {_SIGNAL}|position", "heating coil water", penalty=3),
    NameRule(points.COMPRESSOR_STATUS, "compressor", "status stage cooling"),
    NameRule(points.COMPRESSOR_STATUS, "compressor command", "stage cooling", rank=4),
    NameRule(points.OCCUPIED, "occupied", "status mode"),
    NameRule(points.OCCUPIED, "occupied command", "status mode", rank=1),
    NameRule(points.OUTDOOR_AIR_HUMIDITY, "outdoor humidity", "percent"),
    NameRule(points.RETURN_AIR_HUMIDITY, "return humidity", "percent"),
]
_VAV_RULES = [
    NameRule(vav.ZONE_TEMP, "zone temp"),
    NameRule(vav.ZONE_TEMP, "temp", penalty=2),
    NameRule(vav.ZONE_TEMP_SETPOINT, "setpoint zone|temp|effective"),
    NameRule(vav.ZONE_TEMP_SETPOINT, "setpoint", "zone temp occupied command", penalty=2),
    NameRule(vav.ZONE_TEMP_HEATING_SETPOINT, "heating setpoint", "zone temp occupied"),
    NameRule(vav.ZONE_TEMP_COOLING_SETPOINT, "cooling setpoint", "zone temp occupied"),
    NameRule(vav.AIR_FLOW, "flow", "supply discharge inlet zone"),
    NameRule(vav.AIR_FLOW, f"{_SUPPLY} flow total", "zone", rank=1),
    NameRule(vav.AIR_FLOW_SETPOINT, "flow setpoint", "supply discharge inlet zone"),
    NameRule(vav.DAMPER_COMMAND, "damper command", "supply discharge inlet zone position percent setpoint"),
    NameRule(vav.DAMPER_COMMAND, "damper", "supply discharge inlet zone position percent setpoint", rank=1),
    NameRule(vav.REHEAT_COMMAND, "heating|reheat valve command", "zone coil water position percent"),
    NameRule(vav.REHEAT_COMMAND, f"heating|reheat {_SIGNAL}|position", "zone coil water", rank=1),
    NameRule(vav.REHEAT_COMMAND, "valve|reheat", "zone coil command position percent", penalty=1),
    NameRule(vav.DISCHARGE_AIR_TEMP, "discharge temp", "supply zone duct"),
    NameRule(vav.INLET_AIR_TEMP, "inlet temp", "supply duct"),
    # "Supply" is the air that leaves the box, unless another point is called discharge.
    NameRule(vav.DISCHARGE_AIR_TEMP, "supply temp", "zone duct", rank=2),
    NameRule(vav.INLET_AIR_TEMP, "supply temp", "duct", rank=4),
    NameRule(points.OCCUPIED, "occupied", "status mode zone"),
    NameRule(points.OCCUPIED, "occupied command", "status mode zone", rank=1),
]


def _compile_rules(rules: list[NameRule], *optional: str) -> list[tuple[NameRule, list[set[str]], set[str]]]:
    return [
        (
            rule,
            [set(group.split("|")) for group in rule.required.split()],
            {*rule.required.replace("|", " ").split(), *rule.optional.split(), *optional},
        )
        for rule in rules
    ]


_RULES = {
    "ahu": _compile_rules(_AHU_RULES, "effective"),
    "vav": _compile_rules(_VAV_RULES, "effective", "terminal"),
}


def match_point_name(name: str, family: Family = "ahu", unit: Unit | None = None) -> list[NameMatch]:
    """Return the points that `name` may stand for, best first. A unit supplies the word for its quantity."""
    unit = unit or split_unit(name)[1]
    unit_words: frozenset[str] = frozenset()
    if unit:
        unit_words = parse_terms(
            [unit.quantity if unit.quantity in _NAMED_QUANTITIES else _WORDS_BY_UNIT.get(unit.name, "")]
        )
    return _match_readings(
        (Reading(words | unit_words, penalty) for words, penalty in parse_name(name)), family
    )


def match_tagged_point(tags: frozenset[str], name: str, family: Family) -> list[NameMatch]:
    """Return the points that fit both a model's `tags` and the point's `name`, or doubtfully one of them."""
    readings = parse_name("" if re.fullmatch(_IDENTIFIER, name) else name)
    by_tags = _match_readings([Reading(tags)], family)
    certain = {match.point for match in by_tags if match.penalty < DOUBT_PENALTY}
    combined = [reading._replace(words=reading.words | tags) for reading in readings]
    if matches := _match_readings(combined, family):
        # If the tags suffice, an opaque name is no doubt, but a plain name is preferred.
        opacity = readings[0].penalty
        return sorted(
            replace(match, penalty=match.penalty - opacity, rank=match.rank + min(opacity, 1))
            if match.point in certain
            else match
            for match in matches
        )
    if any(reading.words & {OTHER, "mode", "enable"} for reading in combined):
        return []
    by_name = [match for match in _match_readings(readings, family) if match.penalty < DOUBT_PENALTY]
    conflicting = by_name or [match for match in by_tags if match.point in certain]
    return [replace(match, penalty=match.penalty + DOUBT_PENALTY) for match in conflicting]


def _match_readings(readings: Iterable[Reading], family: Family) -> list[NameMatch]:
    best: dict[str, NameMatch] = {}
    for words, penalty in readings:
        for rule, required, allowed in _RULES[family]:
            if words <= allowed and all(group & words for group in required):
                rank = 2 * rule.rank + ("effective" not in words)  # the value in effect comes first
                match = NameMatch(rule.penalty + penalty, rank, rule.point, words)
                best[rule.point] = min(best.get(rule.point, match), match)
    return sorted(best.values())
