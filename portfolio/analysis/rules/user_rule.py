"""A rule that a user writes in portfolio.toml: a condition over a machine's points, and a duration."""

import numpy as np

from portfolio.analysis.interfaces import WILDCARD, FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.rules.expression import parse_expression
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.formatting import format_duration, format_reading
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.points import format_name
from portfolio.core.timeseries import BoolArray, find_true_runs
from portfolio.core.units import Unit

USER_RULE = "user_rule"  # the component of such a fault; its `fault` is the rule's name as an identifier
# Describes a stored fault whose rule is no longer in portfolio.toml.
USER_RULE_FAULT = FaultType(
    USER_RULE,
    WILDCARD,
    "performance",
    title="{fault}",
    description="The condition of a `[[rules]]` table in portfolio.toml holds for its `min_duration`.",
    action="Check the points in the rule's condition.",
)


class UserRuleParameters(RuleParameters):
    fault: str
    when: str
    min_duration: int  # seconds
    while_running: bool
    units: dict[str, Unit]  # by quantity, where the expression does not use the stored unit


def build_user_rule(
    title: str, action: str | None, parameters: UserRuleParameters
) -> Rule[UserRuleParameters]:
    points = parse_expression(parameters.when).points
    fault_type = FaultType(
        USER_RULE,
        parameters.fault,
        USER_RULE_FAULT.kind,
        title=title.replace("{", "{{").replace("}", "}}"),
        description=parameters.when,
        action=action or USER_RULE_FAULT.action,
        plot_points=points,
    )
    return Rule(
        f"{USER_RULE} {parameters.fault}",
        (fault_type,),
        evaluate_user_rule,
        parameters,
        required_points=points,
        requires_running=parameters.while_running,
        counts_towards_coverage=False,  # one condition does not show that the machine works
    )


def evaluate_user_rule(context: RuleContext, parameters: UserRuleParameters) -> RuleResult:
    machine, trend, expression = context.machine, context.day.trend, parse_expression(parameters.when)
    fault_type = machine.find_fault_type(FaultRef(USER_RULE, parameters.fault))
    assert fault_type
    samples = {}
    for name in expression.points:
        unit = parameters.units.get(machine.points[name].quantity)
        samples[name] = unit.from_stored(trend[name]) if unit else trend[name]
    applicable = np.isfinite(sum(samples.values(), np.zeros(len(trend))))
    if parameters.while_running:
        applicable &= context.on
    findings: list[Finding] = []
    for start_index, end_index in find_true_runs(applicable & expression.evaluate(samples)):
        seconds = context.get_duration_seconds(start_index, end_index)
        if (
            seconds >= parameters.min_duration
            and (mask := context.build_day_mask(start_index, end_index)).any()
        ):
            means = ", ".join(_describe_mean(context, name, mask) for name in expression.points)
            why = f"The condition {parameters.when} held for {format_duration(seconds)}. Means: {means}."
            findings += context.build_findings(fault_type, mask, why)
    return context.build_result(findings, [fault_type], applicable)


def _describe_mean(context: RuleContext, point: str, mask: BoolArray) -> str:
    mean = compute_masked_mean(context.day.trend[point], mask)
    return f"{format_name(point)} {format_reading(context.machine.points[point], mean)}"
