"""The sensor fields of the state that stage 2 carries from one day to the next."""

from portfolio.analysis.sensors.bias_estimation import BiasState
from portfolio.analysis.sensors.drift import DailyEstimates
from portfolio.analysis.sensors.outdoor_comparison import SitingOffset
from portfolio.analysis.sensors.records import BalanceCheck
from portfolio.core.findings import Record


class SensorState(Record):
    reported_sensors: tuple[str, ...] = ()  # sensors that have ever had a sample
    offsets: dict[str, BiasState] = {}  # by hypothesis name
    recent_estimates: dict[str, DailyEstimates] = {}  # by hypothesis name
    recent_steps: tuple[BalanceCheck, ...] = ()
    outdoor_siting_offset: SitingOffset = SitingOffset()
