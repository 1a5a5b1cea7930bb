"""The simulator's inputs: equipment, its design options and the faults to inject."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import Literal, get_args
from zoneinfo import ZoneInfo

from portfolio.core.equipment import Coil, Schedule
from portfolio.core.errors import InputError

UnitKind = Literal["multi_zone", "single_zone", "rtu", "vav", "refrigeration"]
Feature = Literal["dehumidification", "hot_gas_reheat", "changeover_coil", "night_purge", "freeze_protection"]
MonthRange = tuple[int, int]  # first and last month, inclusive; (11, 3) spans the new year

DEFAULT_RTU_STAGE_COUNT = 2
WORKDAY_COUNT = 5


@dataclass(frozen=True)
class Fault:
    """A fault to inject. docs/simulator.md gives the meaning and default of each fault's `magnitude`.

    `start` and `end` (exclusive) are unbounded if None. A date or a naive datetime is in local time.
    """

    component: str
    fault: str
    start: date | None = None
    end: date | None = None
    magnitude: float | None = None

    def get_interval(self, timezone: str, default_start: int, default_end: int) -> tuple[int, int]:
        """Return `start` and `end` in epoch seconds, with the defaults in place of None."""
        return (
            _to_epoch_seconds(self.start, timezone, default_start),
            _to_epoch_seconds(self.end, timezone, default_end),
        )


@dataclass(frozen=True)
class Unit:
    """Equipment to simulate. `id` and the seed determine every parameter that is not given here."""

    id: str  # "building/name"; the units of one building share their weather
    kind: UnitKind = "multi_zone"
    faults: tuple[Fault, ...] = ()
    timezone: str = "America/Chicago"
    climate: float = 12.0  # annual mean outdoor temperature, °C
    fed_by: str | None = None  # for a "vav": the name of its air handler in the same building

    # Components
    coils: tuple[Coil, ...] = ("cooling", "heating")
    oversized_coils: tuple[Coil, ...] = ()
    stages: int | None = (
        None  # DX cooling and gas heat stages; 0 is modulating valves; None depends on `kind`
    )
    outdoor_air_only: bool = False
    features: tuple[Feature, ...] = ()
    variable_fan_heat: bool = False  # fan heat is proportional to the square of fan speed

    # Plants. Outside its season or during its lockout, a coil has no effect.
    cooling_season: MonthRange | None = None
    heating_season: MonthRange | None = None
    cooling_lockout: float | None = None  # no cooling below this outdoor temperature, °C

    # Control sequence
    economizer: bool = True
    setpoint_reset: bool = True
    pressure_reset: bool = False
    hours: tuple[float, float] = (7, 18)  # occupied, local time; (0, 24) is continuous
    weekends: bool = False
    optimal_start: bool = False
    night_cycling: bool = False

    # Logging
    without: tuple[str, ...] = ()  # points that are not trended, such as "mixed_air_temp"
    untrended_coils: tuple[Coil, ...] = ()  # coils that are neither trended nor declared
    humidity: bool = False  # adds humidity points, an enthalpy limit on the economizer, and latent load
    feedback: bool = False  # adds actuator feedback, the fan command and the compressor status
    averaged: bool = False  # a sample is the mean over its step instead of a snapshot

    spread: float = 0.4  # 0 is the typical design; 1 draws from the whole of each range in `design.RANGES`
    design: Mapping[str, float] = field(default_factory=dict)  # overrides entries of `design.RANGES`

    def __post_init__(self) -> None:
        options = {
            "kind": ([self.kind], UnitKind),
            "features": (self.features, Feature),
            "coils": ((*self.coils, *self.oversized_coils, *self.untrended_coils), Coil),
        }
        for option, (values, allowed) in options.items():
            if unknown := [value for value in values if value not in get_args(allowed)]:
                choices = ", ".join(get_args(allowed))
                raise InputError(f"{self.id}: {unknown[0]!r} is not valid in `{option}`: use {choices}")
        if (self.kind == "vav") != (self.fed_by is not None):
            raise InputError(f"{self.id}: `fed_by` is required for kind 'vav', and invalid for other kinds")
        if "changeover_coil" in self.features and (self.stage_count or len(self.coils) < 2):
            raise InputError(f"{self.id}: changeover_coil needs both `coils`, and no `stages`")

    @property
    def building(self) -> str:
        return self.id.partition("/")[0]

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    @property
    def upstream_id(self) -> str | None:
        return self.fed_by and f"{self.building}/{self.fed_by}"

    @property
    def stage_count(self) -> int:
        return DEFAULT_RTU_STAGE_COUNT * (self.kind == "rtu") if self.stages is None else self.stages

    @property
    def is_single_zone(self) -> bool:
        return self.kind in ("single_zone", "rtu")

    @property
    def schedule(self) -> Schedule:
        occupied = ((round(60 * self.hours[0]), round(60 * self.hours[1])),)
        return tuple(occupied if self.weekends or day < WORKDAY_COUNT else () for day in range(7))


def _to_epoch_seconds(value: date | None, timezone: str, default: int) -> int:
    if value is None:
        return default
    if not isinstance(value, datetime):
        value = datetime.combine(value, time())
    return int(value.replace(tzinfo=value.tzinfo or ZoneInfo(timezone)).timestamp())
