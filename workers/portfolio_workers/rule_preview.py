"""Runs users' rules on stored telemetry, and stores nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from itertools import batched
from typing import NamedTuple
from zoneinfo import ZoneInfo

from portfolio.analysis.assessment import build_rule_context
from portfolio.analysis.preprocessing.prepared_day import prepare_day
from portfolio.analysis.rules.user_rule import evaluate_user_rule
from portfolio.config.user_rules import to_fault_name
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import format_suggestion
from portfolio.storage.workspace import Workspace
from portfolio_workers.pipeline.assess import read_days

DAYS_PER_READ = 32


class RuleMatch(NamedTuple):
    rule: str
    building: str
    equipment: str
    start: datetime
    end: datetime
    why: str


def select_rule_machines(
    workspace: Workspace, rule_name: str | None, targets: Sequence[str]
) -> list[Equipment]:
    """Select the machines in `targets` (all if empty), each with only the rule `rule_name` (all if None)."""
    machines = workspace.config.machines
    rule_names = {rule.parameters.fault for machine in machines for rule in machine.user_rules}
    if not rule_names:
        raise InputError("portfolio.toml has no [[rules]] table; add one with `name` and `when`")
    selected_names = {to_fault_name(rule_name)} if rule_name else rule_names
    if not selected_names <= rule_names:
        suggestion = format_suggestion(to_fault_name(str(rule_name)), sorted(rule_names))
        raise InputError(f"portfolio.toml has no rule {rule_name!r}; {suggestion}")
    return [
        replace(machine, user_rules=rules)
        for machine in machines
        if (not targets or {machine.id, machine.building} & set(targets))
        and (rules := tuple(rule for rule in machine.user_rules if rule.parameters.fault in selected_names))
    ]


def iter_rule_matches(workspace: Workspace, machine: Equipment, days: Sequence[date]) -> Iterator[RuleMatch]:
    timezone = ZoneInfo(machine.timezone)
    for batch in batched(days, DAYS_PER_READ, strict=False):
        for day in read_days(workspace.cubes, machine, batch):
            context = build_rule_context(machine, prepare_day(machine, day, {}))
            for rule in machine.user_rules:
                for finding in evaluate_user_rule(context, rule.parameters).findings:
                    start, end = (
                        datetime.fromtimestamp(time, timezone) for time in (finding.start, finding.end)
                    )
                    yield RuleMatch(finding.fault, machine.building, machine.name, start, end, finding.why)
