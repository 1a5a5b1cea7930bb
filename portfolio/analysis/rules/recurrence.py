"""Withholds a short episode of a fault until it recurs. One short episode can follow any disturbance."""

from collections import Counter
from dataclasses import replace

from portfolio.analysis.interfaces import RuleResult
from portfolio.analysis.rules.context import TrackingContext
from portfolio.core.findings import FaultRef
from portfolio.core.timeseries import SECONDS_PER_HOUR

LONG_EPISODE_SECONDS = 6 * SECONDS_PER_HOUR
MIN_EPISODE_SECONDS = 2 * SECONDS_PER_HOUR  # less can be the end of the previous day's episode
RECURRENCE_DAYS = 14


def confirm_recurrent(context: TrackingContext, result: RuleResult) -> RuleResult:
    """Keep the findings in `result` whose fault is open, lasted long today, or also occurred recently.

    The date of each fault's last episode is added to the statistics, under the fault's reference.
    """
    today = float(context.date.toordinal())
    seconds = Counter[FaultRef]()
    for finding in result.findings:
        seconds[finding.ref] += finding.end - finding.start
    episodes = {ref for ref, total in seconds.items() if total >= MIN_EPISODE_SECONDS}
    confirmed = {
        ref
        for ref, total in seconds.items()
        if ref in context.open_faults
        or total * context.machine.sensitivity >= LONG_EPISODE_SECONDS
        or (ref in episodes and today - context.get_previous(str(ref)) <= RECURRENCE_DAYS)
    }
    statistics = context.previous_statistics | result.statistics | {str(ref): today for ref in episodes}
    return replace(context, result=result).confirm_findings(lambda item: item.ref in confirmed, statistics)
