"""The sensor fields of a day's stored evidence."""

from portfolio.analysis.sensors.records import BalanceCheck, GapForecast, NormalEquations
from portfolio.core.findings import Finding, Impact, Record


class SensorEvidence(Record):
    reporting_sensors: tuple[str, ...] = ()  # sensors with at least one sample
    assessed_sensors: tuple[str, ...] = ()  # sensors with at least one expected value
    screened: tuple[Finding, ...] = ()
    gap_forecasts: tuple[GapForecast, ...] = ()
    normal_equations: NormalEquations = NormalEquations()
    steps: tuple[BalanceCheck, ...] = ()  # in one sensor, while no other point changed
    physical_ranges: dict[
        str, tuple[float, float]
    ] = {}  # by sensor, in stored units; corrections stay within
    hourly_outdoor_temp: list[float] = []  # °C, for comparison across the building
    hourly_weather_temp: list[float] = []
    hourly_supply_temp: list[float] = []  # in steady state, for comparison with VAV boxes
    supply_bias: dict[float, Impact] = {}  # the waste for each offset (K) of the controlled supply sensor
