"""The declarations through which an equipment type plugs into the pipeline."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from portfolio.core.durations import parse_duration
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef, Finding, Impact, Kind, Record
from portfolio.core.points import PointSpec
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray, Trend
lazy from portfolio.analysis.classifier import Classifier, Diagnosis
lazy from portfolio.analysis.guideline36 import FaultCondition
lazy from portfolio.analysis.preprocessing.prepared_day import PreparedDay
lazy from portfolio.analysis.rules.context import RuleContext, TrackingContext
lazy from portfolio.analysis.sensors.relations import Relation
lazy from portfolio.analysis.sensors.soft_sensors import RelationResiduals
lazy from portfolio.analysis.tracking.fault_lifecycle import FaultTracker

WILDCARD = "*"  # as a component or a fault, it matches any
# Seconds. portfolio.toml gives a number and a unit, such as "2h".
Duration = Annotated[int, BeforeValidator(parse_duration)]
Statistics = dict[str, int | float | list[float]]


@dataclass(frozen=True)
class FaultType:
    """One fault that can be reported. Labels, titles, plots and the manual's catalogue derive from it."""

    component: str  # a part, a point, or WILDCARD for any sensor
    fault: str
    kind: Kind
    title: str  # may contain {component} and {fault}
    description: str  # when the fault is raised
    action: str  # what to check on site
    # The title when the magnitude is known. It may contain {position}, or {offset} and {direction}.
    magnitude_title: str | None = None
    plot_points: tuple[str, ...] = ()  # the first mapped sensor is the main plot
    clear_days: int = 7  # the fault closes after this many days on which it is detectable but not detected
    # Which machines share one fault id: none, those fed by one machine, or all in the building.
    scope: Literal["equipment", "upstream", "building"] = "equipment"
    suppresses: tuple[FaultRef, ...] = ()  # concurrent findings that become evidence of this fault
    confounding_sensors: tuple[str, ...] = ()  # sensors whose bias resembles this fault

    @property
    def ref(self) -> FaultRef:
        return FaultRef(self.component, self.fault)

    def build_finding(self, start: int, end: int, why: str, **fields: Any) -> Finding:
        """Build a finding of this type from `start` to `end` (epoch seconds), with other `fields`."""
        defaults = {"component": self.component, "fault": self.fault, "action": self.action}
        return Finding(kind=self.kind, start=start, end=end, why=why, **(defaults | fields))


def get_number(statistics: Statistics, name: str) -> float:
    """Return a statistic that is one number, or 0 if it is absent."""
    value = statistics.get(name, 0.0)
    assert not isinstance(value, list), f"the statistic {name!r} is a list"
    return value


def list_patterns(ref: FaultRef) -> tuple[FaultRef, ...]:
    """List the references that match `ref`, the most specific first."""
    return ref, FaultRef(WILDCARD, ref.fault), FaultRef(ref.component, WILDCARD)


class RuleParameters(Record):
    """The base of a rule's parameters. Give each field a default and a description."""

    enabled: bool = Field(True, description="Whether the rule runs.")


class RuleResult(Record):
    """What one rule found on one equipment-day."""

    findings: tuple[Finding, ...] = ()
    # For each fault type, the time in which it was detectable. A type that is absent could not be judged.
    applicable_seconds: dict[FaultRef, int] = {}
    skip_reason: str = ""  # why the rule could not apply
    statistics: Statistics = {}  # the input of `Rule.track`


@dataclass(frozen=True)
class Rule[Parameters: RuleParameters]:
    """A detector. `evaluate` runs in stage 1 on one day, and must not depend on any other day."""

    name: str  # its key in portfolio.toml and in stored evidence
    fault_types: tuple[FaultType, ...]
    evaluate: Callable[[RuleContext, Parameters], RuleResult]
    parameters: Parameters  # the defaults
    required_points: tuple[str | tuple[str, ...], ...] = ()  # an inner tuple needs any one of its points
    # Runs in stage 2, in day order, on days with data, and returns the result that is reported. The
    # statistics of that result are the next day's `TrackingContext.previous_statistics`.
    track: Callable[[TrackingContext, Parameters], RuleResult] | None = None
    requires_running: bool = True  # skip days on which the machine never ran
    # False for a rule that reads only commands: passing it does not show that the machine works.
    counts_towards_coverage: bool = True

    def get_parameters(self, machine: Equipment) -> Any:
        return machine.rule_parameters.get(self.name, self.parameters)

    def is_enabled(self, machine: Equipment) -> bool:
        """Return whether `machine` maps the required points and has not disabled the rule."""
        groups = ((points,) if isinstance(points, str) else points for points in self.required_points)
        has_points = all(not machine.points.keys().isdisjoint(group) for group in groups)
        return has_points and self.get_parameters(machine).enabled


@dataclass(frozen=True)
class SystemRule:
    """A stage 2 rule over a building. `apply` edits the `findings` of the day's trackers, given by name."""

    name: str
    fault_types: tuple[FaultType, ...]
    apply: Callable[[Mapping[str, FaultTracker]], None]


@dataclass(frozen=True)
class ClassifierSpec:
    """A detector that uses a network. It runs on many days at once, and then gives a result like a rule's."""

    fault_types: tuple[FaultType, ...]
    classify: Callable[
        [Classifier, Equipment, Sequence[PreparedDay], Sequence[Sequence[RelationResiduals]]],
        list[Diagnosis | None],
    ]
    build_result: Callable[[RuleContext, Diagnosis], RuleResult]
    # Whether an open fault of that magnitude was detectable on the day of the diagnosis.
    is_detectable: Callable[[Diagnosis, Finding], bool]


@dataclass(frozen=True, eq=False)
class EquipmentType:
    """Everything that the pipeline, the configuration and the pages need to know about a `kind`."""

    name: str
    label: str
    points: Mapping[str, PointSpec]
    # Returns 1 (running), 0 (off) or NaN (unknown) for each sample.
    compute_run_state: Callable[[Equipment, Trend], FloatArray]
    startup_seconds: int  # the transient after a start, which steady-state detectors skip
    sensor_fault_types: tuple[FaultType, ...]
    rules: tuple[Rule[Any], ...] = ()
    system_rules: tuple[SystemRule, ...] = ()
    classifier: ClassifierSpec | None = None
    features: tuple[str, ...] = ()  # the values that `features` accepts in portfolio.toml
    is_terminal: bool = False  # whether another machine supplies it, even if `fed_by` does not say which
    has_standard_points: bool = True  # a name close to a standard point's is then a misspelling
    has_sensor_model: bool = True  # whether each machine gets its own soft sensors
    # Returns the physical relations among the given points. Every other sensor gets a learned relation.
    select_relations: Callable[[Collection[str]], list[Relation]] | None = None
    min_bias: float = 1.0  # in fault scales (K for a temperature); a smaller offset is not worth a visit
    # Measured conditions that are attached, as evidence, to the faults that they implicate.
    describe_conditions: Callable[[Equipment, DayWindow, FloatArray], tuple[FaultCondition, ...]] | None = (
        None
    )
    # The waste over the masked samples if the controlled sensor has a given offset.
    estimate_bias_impact: Callable[[Equipment, Trend, BoolArray, float], Impact] | None = None
    # A legend label and a sensor's expected value from commands alone, for plots of a machine with no model.
    estimate_from_commands: Callable[[Equipment, Trend, str], tuple[str, FloatArray] | None] | None = None

    @cached_property
    def fault_types(self) -> dict[FaultRef, FaultType]:
        detectors: list[Any] = [*self.rules, *self.system_rules, *filter(None, [self.classifier])]
        declared = [*self.sensor_fault_types, *(item for one in detectors for item in one.fault_types)]
        return {fault_type.ref: fault_type for fault_type in declared}

    def find_fault_type(self, ref: FaultRef) -> FaultType | None:
        return next((self.fault_types[key] for key in list_patterns(ref) if key in self.fault_types), None)
