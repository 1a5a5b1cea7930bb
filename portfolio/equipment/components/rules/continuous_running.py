"""A fan that runs round the clock, with no schedule to say that it should."""

from pydantic import Field

from portfolio.analysis.interfaces import FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.analysis.running import has_run_signal
from portfolio.core import points
from portfolio.core.timeseries import SECONDS_PER_HOUR
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.points import FAN_POINTS
from portfolio.equipment.components.rules.occupancy import compute_occupancy

MIN_RUNNING_SECONDS = 20 * SECONDS_PER_HOUR  # allows for gaps in the data
MAX_STOPPED_SECONDS = SECONDS_PER_HOUR
WINDOW_DAY_COUNT = 7
IS_CONTINUOUS = "is_continuous"

CONTINUOUS_RUNNING = FaultType(
    "schedule",
    "continuous_running",
    "opportunity",
    title="Runs round the clock",
    description="The fan runs all day and night on five days of seven, and the unit has no `schedule`.",
    action="Find out when the space is used, and stop the unit outside those hours. If it must run "
    'continuously, give it the schedule "daily 00:00-24:00".',
    plot_points=(points.SUPPLY_AIR_TEMP, *FAN_POINTS, points.OCCUPIED),
)


class ContinuousRunningParameters(RuleParameters):
    min_day_count: int = Field(5, ge=1, le=WINDOW_DAY_COUNT, description="Of the last seven days with data.")
    night_start: int = Field(22, ge=12, le=24, description="The saving assumes a stop at this local hour.")
    night_end: int = Field(6, ge=0, le=12, description="The saving assumes a start at this local hour.")


def evaluate_continuous_running(context: RuleContext, parameters: ContinuousRunningParameters) -> RuleResult:
    machine, day = context.machine, context.day
    is_known = context.on | context.off
    # Where occupancy is given, running outside it is a fault, which the schedule rule reports.
    has_unoccupied_hours = context.count_seconds(compute_occupancy(context) == 0) > MAX_STOPPED_SECONDS
    has_stopped = context.count_seconds(context.off) > MAX_STOPPED_SECONDS
    if machine.schedule is not None or has_unoccupied_hours or has_stopped:
        return context.build_result((), [CONTINUOUS_RUNNING], is_known).replace(
            statistics={IS_CONTINUOUS: 0.0}
        )
    if context.count_seconds(context.on) < MIN_RUNNING_SECONDS or not has_run_signal(machine):
        return RuleResult(skip_reason="the run state is unknown for part of the day")
    hour = (day.trend.times - day.start) / SECONDS_PER_HOUR
    is_night = context.on & context.today & ((hour < parameters.night_end) | (hour >= parameters.night_start))
    why = (
        "The fan ran all day and night. The saving is that of stopping it from "
        f"{parameters.night_start:02}:00 to {parameters.night_end:02}:00."
    )
    impact = energy_impact.estimate_running_impact(machine, day.trend, is_night)
    finding = CONTINUOUS_RUNNING.build_finding(day.start, day.end, why, impact=impact)
    return context.build_result([finding], [CONTINUOUS_RUNNING], is_known).replace(
        statistics={IS_CONTINUOUS: 1.0}
    )


def track_continuous_running(context: TrackingContext, parameters: ContinuousRunningParameters) -> RuleResult:
    window = context.get_previous_list(IS_CONTINUOUS)
    if IS_CONTINUOUS in context.result.statistics:
        window = [*window, context.get_today(IS_CONTINUOUS)][-WINDOW_DAY_COUNT:]
    return context.confirm_findings(
        lambda _: sum(window) >= parameters.min_day_count, {IS_CONTINUOUS: window}
    )


CONTINUOUS_RUNNING_RULE = Rule(
    "continuous_running",
    (CONTINUOUS_RUNNING,),
    evaluate_continuous_running,
    ContinuousRunningParameters(),
    track=track_continuous_running,
    requires_running=False,
    counts_towards_coverage=False,
)
