"""Stored records of sensor diagnosis. Offsets are in fault scales, and times in epoch seconds."""

from typing import Literal

from portfolio.core.findings import Record

# A comparison that measures a sensor's offset. docs/methods/sensor-diagnosis.md describes each.
type Balance = Literal[
    "mixing",
    "full_outdoor_air",
    "idle_coil",
    "active_coil",
    "fan_off",
    "outdoor_reference",
    "downstream",
    "step",
    "setpoint",
    "statistical",
]


class FaultHypothesis(Record):
    """An offset that could explain the relations' residuals."""

    name: str
    point: str | None  # None: the process changed, in one relation only
    prior_log_odds: float
    fault_scale: float = 1.0  # in stored units
    lower_threshold: float = -1.0  # an offset between the thresholds is not a fault
    upper_threshold: float = 1.0

    @property
    def is_closed_loop(self) -> bool:
        """Whether a control loop hides this sensor's offset by holding the reading at its set point."""
        return self.point is not None and self.name != self.point


class ChangePoint(Record):
    """A change in a hypothesis's offset, between `onset` and `ramp_end`."""

    hypothesis_index: int
    onset: int
    ramp_end: int
    is_step: bool = False  # the reading stepped between two samples
    is_isolated: bool = False  # and no other point changed with it
    saturated_valve: str | None = None  # a fully open valve, whose water supply may have started or stopped


class BalanceCheck(Record):
    """A sensor's offset around `time`, as one balance alone measures it."""

    point: str
    balance: Balance
    time: int
    offset: float
    std: float


class NormalEquations(Record):
    """Normal equations for each hypothesis's offset at the start of the day, then each change point."""

    hypotheses: tuple[FaultHypothesis, ...] = ()
    change_points: tuple[ChangePoint, ...] = ()
    score: list[float] = []
    information: list[list[float]] = []
    # By component: the log likelihood gained by assuming that it is stuck or leaking.
    actuator_log_likelihoods: dict[str, float] = {}
    checks: tuple[BalanceCheck, ...] = ()


class GapForecast(Record):
    """The forecast of the first samples after a sensor failed, in stored units."""

    point: str
    start: int
    values: list[float]
    band: list[float]
