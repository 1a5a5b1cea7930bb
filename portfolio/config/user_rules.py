"""The `[[rules]]` tables of portfolio.toml, and the machines to which each applies."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from portfolio.analysis.interfaces import Duration, Rule
from portfolio.analysis.rules.expression import parse_expression
from portfolio.analysis.rules.user_rule import UserRuleParameters, build_user_rule
from portfolio.config.tables import CONFIG_FILE_NAME, ConfigTable, Keyword, OneOrMore
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import format_suggestion, normalize_text
from portfolio.core.timeseries import LOOKBACK_SECONDS
from portfolio.core.units import parse_unit
from portfolio.equipment.registry import EQUIPMENT_TYPES

MAX_USER_RULES = 500
UNIT_SYSTEMS: dict[str, tuple[str, ...]] = {"si": (), "us": ("degF", "inH2O", "cfm")}
# A run is seen from the start of the lookback to midnight, so a longer one might never be complete.
MAX_RULE_DURATION_SECONDS = 2 * LOOKBACK_SECONDS


def to_fault_name(rule_name: str) -> str:
    return "_".join(re.findall(r"\w+", rule_name.casefold()))


def _validate_expression(text: str) -> str:
    parse_expression(text)
    return " ".join(text.split())


def _validate_duration(seconds: int) -> int:
    if seconds > MAX_RULE_DURATION_SECONDS:
        raise ValueError(
            f"the limit is {MAX_RULE_DURATION_SECONDS // 3600} hours, since a rule sees one day at a time"
        )
    return seconds


class UserRuleConfig(ConfigTable):
    name: Annotated[str, Field(max_length=100, pattern=r"^[^\x00-\x1f]*\w[^\x00-\x1f]*$")]
    when: Annotated[str, AfterValidator(_validate_expression)]
    min_duration: Annotated[Duration, AfterValidator(_validate_duration)] = 3600
    kind: Annotated[str, Keyword] | None = None
    equipment: Annotated[tuple[str, ...], OneOrMore] = ()  # "building" or "building/name"
    units: Annotated[Literal["si", "us"], Keyword] = "si"
    while_running: bool = True
    action: Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")] | None = None

    @property
    def fault(self) -> str:
        return to_fault_name(self.name)


def attach_user_rules(configs: Sequence[UserRuleConfig], machines: Sequence[Equipment]) -> list[Equipment]:
    """Give each machine the rules that select it and whose points it maps."""
    rules_by_machine: dict[str, list[Rule[UserRuleParameters]]] = {machine.id: [] for machine in machines}
    for index, config in enumerate(configs):
        try:
            if any(other.fault == config.fault for other in configs[:index]):
                raise ValueError("name: an earlier rule has the same name; rename one")
            selected = _select_machines(config, machines)
            units = {unit.quantity: unit for unit in map(parse_unit, UNIT_SYSTEMS[config.units]) if unit}
            parameters = UserRuleParameters(
                fault=config.fault,
                when=config.when,
                min_duration=config.min_duration,
                while_running=config.while_running,
                units=units,
            )
            _validate_thresholds(parameters, selected[0])
        except ValueError as error:
            raise InputError(f"{CONFIG_FILE_NAME}: rule {config.name!r}: {error}") from None
        rule = build_user_rule(config.name, config.action, parameters)
        for machine in selected:
            rules_by_machine[machine.id].append(rule)
    return [
        replace(machine, user_rules=tuple(rules)) if (rules := rules_by_machine[machine.id]) else machine
        for machine in machines
    ]


def _select_machines(config: UserRuleConfig, machines: Sequence[Equipment]) -> list[Equipment]:
    if config.kind is not None and config.kind not in EQUIPMENT_TYPES:
        raise ValueError(
            f"kind: unknown kind {config.kind!r}; {format_suggestion(config.kind, EQUIPMENT_TYPES)}"
        )
    if config.equipment:
        names = {
            normalize_text(name): name for machine in machines for name in (machine.building, machine.id)
        }
        if unknown := next((name for name in config.equipment if normalize_text(name) not in names), None):
            raise ValueError(
                f"equipment: no equipment {unknown!r}; {format_suggestion(unknown, names.values())}"
            )
        targets = {names[normalize_text(name)] for name in config.equipment}
        machines = [machine for machine in machines if targets & {machine.building, machine.id}]
    machines = [machine for machine in machines if config.kind in (None, machine.kind)]
    if not machines:
        raise ValueError("`kind` and `equipment` select no machine; change them, or remove the rule")
    points, mapped = parse_expression(config.when).points, {name for one in machines for name in one.points}
    if unknown := next((name for name in points if name not in mapped), None):
        raise ValueError(
            f"when: no selected machine maps {unknown!r}; {format_suggestion(unknown, sorted(mapped))}"
        )
    if selected := [machine for machine in machines if machine.points.keys() >= set(points)]:
        return selected
    raise ValueError(f"when: no selected machine maps all of {', '.join(points)}")


def _validate_thresholds(parameters: UserRuleParameters, machine: Equipment) -> None:
    """Refuse a number that the point cannot reach: it is in another unit, and the rule would never fire."""
    for name, threshold in parse_expression(parameters.when).list_thresholds():
        quantity, spec = machine.points[name].quantity, machine.type.points.get(name)
        if quantity in ("fraction", "state") and threshold > 1:
            raise ValueError(f"when: {name} is from 0 to 1, so it is never {threshold:g}; write 90% as 0.9")
        if (
            quantity == "temperature"
            and not parameters.units
            and spec
            and spec.valid_range
            and threshold > spec.valid_range[1]
        ):
            raise ValueError(f'when: {name} is in °C, so it is never {threshold:g}; for °F, add units = "us"')
