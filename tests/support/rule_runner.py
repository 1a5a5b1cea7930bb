"""Runs a machine's rules, without the rest of the pipeline."""

from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.rules.evaluation import evaluate_rules, track_rules
from portfolio.analysis.running import compute_steady_state_mask, running_state


def build_context(machine, day):
    running = running_state(machine, day.trend)
    steady_state = compute_steady_state_mask(machine, running, day.trend.step)
    return RuleContext(machine, day, day, running, steady_state)


def run_rule(rule, machine, days):
    """Return the result of `rule` on each of `days`, after both stages. No fault ever closes."""
    results, statistics, open_faults = [], {}, {}
    for day in days:
        evaluated = evaluate_rules(build_context(machine, day))
        tracked, statistics = track_rules(machine, day.date, evaluated, statistics, open_faults)
        results.append(tracked[rule.name])
        open_faults |= {finding.ref: finding for finding in results[-1].findings}
    return results
