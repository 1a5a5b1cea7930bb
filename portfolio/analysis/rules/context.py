"""The inputs of a rule, in each of the two stages."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any, cast
from zoneinfo import ZoneInfo

import numpy as np

from portfolio.analysis.interfaces import FaultType, RuleResult, Statistics, get_number
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef, Finding, Impact
from portfolio.core.intervals import fill_short_gaps, merge_nearby_runs
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray, find_true_runs


@dataclass(frozen=True, eq=False)
class RuleContext:
    """One equipment-day. Every array has one element for each sample of `day.trend`, lookback included."""

    machine: Equipment
    day: DayWindow  # screened: rejected readings are NaN
    raw_day: DayWindow
    running: FloatArray  # 1, 0 or NaN
    steady_state: BoolArray  # running, and past the start-up transient

    @cached_property
    def _filled_state(self) -> FloatArray:
        return fill_short_gaps(self.running, self.day.trend.step)

    @cached_property
    def on(self) -> BoolArray:
        """Where the machine runs, with short gaps filled."""
        return self._filled_state == 1

    @cached_property
    def off(self) -> BoolArray:
        """Where the machine is off, with short gaps filled."""
        return self._filled_state == 0

    @cached_property
    def today(self) -> BoolArray:
        """The samples after the lookback."""
        return self.build_day_mask(0, len(self.running))

    def get_duration_seconds(self, start_index: int, end_index: int) -> int:
        return (end_index - start_index) * self.day.trend.step

    def count_seconds(self, mask: BoolArray) -> int:
        """Return the duration of the samples in `mask`, without the lookback."""
        return int(np.count_nonzero(mask & self.today)) * self.day.trend.step

    def meets_min_duration(self, start_index: int, end_index: int, min_seconds: float) -> bool:
        """Return whether a run lasts `min_seconds`, scaled by the machine's sensitivity."""
        return self.get_duration_seconds(start_index, end_index) * self.machine.sensitivity >= min_seconds

    def meets_min_total(self, mask: BoolArray, min_seconds: float) -> bool:
        """Return whether today's samples in `mask` total `min_seconds`, scaled by the sensitivity."""
        return self.count_seconds(mask) * self.machine.sensitivity >= min_seconds

    def format_local_time(self, index: int) -> str:
        timezone = ZoneInfo(self.machine.timezone)
        return f"{datetime.fromtimestamp(self.day.trend.get_time(index), timezone):%H:%M}"

    def build_day_mask(self, start_index: int, end_index: int) -> BoolArray:
        """Return a mask of the samples in a run, without the lookback."""
        mask = np.zeros(len(self.running), bool)
        mask[max(start_index, self.day.trend.index(self.day.start)) : end_index] = True
        return mask

    def build_findings(
        self, fault_type: FaultType, mask: BoolArray, why: str, **fields: Any
    ) -> Iterator[Finding]:
        """Yield a finding for each run in `mask`, without the lookback. `fields` are its other fields."""
        trend = self.day.trend
        for start_index, end_index in find_true_runs(mask & self.today):
            end = min(trend.get_time(end_index), self.day.end)
            yield fault_type.build_finding(trend.get_time(start_index), end, why, **fields)

    def build_day_findings(
        self, fault_type: FaultType, mask: BoolArray, why: str, impact: Impact, **fields: Any
    ) -> tuple[Finding, ...]:
        """Build a finding for each group of nearby runs in `mask`, and divide `impact` among them."""
        merged_mask = merge_nearby_runs(mask, self.day.trend.step)
        findings = list(self.build_findings(fault_type, merged_mask, why, **fields))
        total_seconds = sum(finding.end - finding.start for finding in findings)
        return tuple(
            finding.replace(impact=_scale_impact(impact, (finding.end - finding.start) / total_seconds))
            for finding in findings
        )

    def build_result(
        self, findings: Iterable[Finding], fault_types: Iterable[FaultType], applicable: BoolArray
    ) -> RuleResult:
        """Build the result of a rule whose `fault_types` are all detectable in the `applicable` samples."""
        seconds = self.count_seconds(applicable)
        applicable_seconds = {fault_type.ref: seconds for fault_type in fault_types if seconds}
        return RuleResult(findings=tuple(findings), applicable_seconds=applicable_seconds)


@dataclass(frozen=True)
class TrackingContext:
    """The input of `Rule.track`."""

    machine: Equipment
    date: date
    result: RuleResult  # from stage 1; empty if the rule was skipped
    previous_statistics: Statistics  # what `track` last returned; empty on the first day
    open_faults: Mapping[FaultRef, Finding]  # the latest finding of each of the machine's open faults

    def get_today(self, name: str, default: float = np.nan) -> float:
        """Return a scalar statistic of today's stage 1 result."""
        return get_number(self.result.statistics, name) if name in self.result.statistics else default

    def get_previous(self, name: str, default: float = np.nan) -> float:
        """Return a scalar statistic that `track` last returned."""
        return get_number(self.previous_statistics, name) if name in self.previous_statistics else default

    def get_previous_list(self, name: str) -> list[float]:
        """Return a list statistic that `track` last returned."""
        return cast(list[float], self.previous_statistics.get(name, []))

    def confirm_findings(self, is_confirmed: Callable[[Finding], bool], statistics: Statistics) -> RuleResult:
        """Return today's result with only its confirmed findings, and with `statistics` for the next day.

        A fault type with an unconfirmed finding counts as not applicable: the day does not show its absence.
        """
        findings = tuple(filter(is_confirmed, self.result.findings))
        unconfirmed = {finding.ref for finding in self.result.findings if finding not in findings}
        applicable = {
            ref: seconds for ref, seconds in self.result.applicable_seconds.items() if ref not in unconfirmed
        }
        return self.result.replace(findings=findings, applicable_seconds=applicable, statistics=statistics)


def _scale_impact(impact: Impact, factor: float) -> Impact:
    return Impact(**{name: round(value * factor, 3) for name, value in impact if value is not None})


def merge_results(results: Iterable[RuleResult], statistics: Statistics | None = None) -> RuleResult:
    """Combine one rule's results for different fault types."""
    results = list(results)
    applicable = {ref: seconds for result in results for ref, seconds in result.applicable_seconds.items()}
    skip_reasons = dict.fromkeys(result.skip_reason for result in results if result.skip_reason)
    return RuleResult(
        findings=tuple(finding for result in results for finding in result.findings),
        applicable_seconds=applicable,
        skip_reason="" if applicable else "; ".join(skip_reasons),
        statistics=statistics or {},
    )
