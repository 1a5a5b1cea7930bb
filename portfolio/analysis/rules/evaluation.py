"""Runs a machine's rules, in each of the two stages."""

from collections.abc import Mapping
from datetime import date

from portfolio.analysis.interfaces import RuleResult, Statistics
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef, Finding

_EMPTY_RESULT = RuleResult()


def evaluate_rules(context: RuleContext) -> dict[str, RuleResult]:
    """Run the enabled rules on one day, and return the results that are not empty, by rule name."""
    machine = context.machine
    has_run = context.count_seconds(context.running == 1) > 0
    results = {
        rule.name: rule.evaluate(context, rule.get_parameters(machine))
        for rule in machine.rules
        if has_run or not rule.requires_running
    }
    return {name: result for name, result in results.items() if result != _EMPTY_RESULT}


def track_rules(
    machine: Equipment,
    day: date,
    results: Mapping[str, RuleResult],
    previous_statistics: Mapping[str, Statistics],
    open_faults: Mapping[FaultRef, Finding],
) -> tuple[dict[str, RuleResult], dict[str, Statistics]]:
    """Return the enabled rules' results to report, and the statistics to carry into the next day."""
    reported, statistics = {}, {}
    for rule in machine.rules:
        result = results.get(rule.name, _EMPTY_RESULT)
        if rule.track:
            context = TrackingContext(
                machine, day, result, previous_statistics.get(rule.name, {}), open_faults
            )
            result = rule.track(context, rule.get_parameters(machine))
            statistics[rule.name] = result.statistics
        reported[rule.name] = result
    return reported, statistics
