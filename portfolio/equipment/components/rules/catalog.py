"""The operational rules that air handlers and rooftop units share."""

from typing import Any

from portfolio.analysis.interfaces import Rule
from portfolio.equipment.components.rules.command_mismatch import COMMAND_MISMATCH_RULE
from portfolio.equipment.components.rules.continuous_running import CONTINUOUS_RUNNING_RULE
from portfolio.equipment.components.rules.duct_pressure import DUCT_PRESSURE_RULE
from portfolio.equipment.components.rules.economizer import ECONOMIZER_RULE
from portfolio.equipment.components.rules.hunting import HUNTING_RULE
from portfolio.equipment.components.rules.outdoor_air import OUTDOOR_AIR_RULE
from portfolio.equipment.components.rules.resets import PRESSURE_RESET_RULE, TEMPERATURE_RESET_RULE
from portfolio.equipment.components.rules.schedule import SCHEDULE_RULE
from portfolio.equipment.components.rules.short_cycling import SHORT_CYCLING_RULE
from portfolio.equipment.components.rules.signal_range import SIGNAL_RANGE_RULE
from portfolio.equipment.components.rules.simultaneous_heating_cooling import (
    SIMULTANEOUS_HEATING_COOLING_RULE,
)

OPERATION_RULES: tuple[Rule[Any], ...] = (
    SIGNAL_RANGE_RULE,
    SCHEDULE_RULE,
    SIMULTANEOUS_HEATING_COOLING_RULE,
    HUNTING_RULE,
    SHORT_CYCLING_RULE,
    ECONOMIZER_RULE,
    OUTDOOR_AIR_RULE,
    DUCT_PRESSURE_RULE,
    COMMAND_MISMATCH_RULE,
    CONTINUOUS_RUNNING_RULE,
    TEMPERATURE_RESET_RULE,
    PRESSURE_RESET_RULE,
)
