"""Buildings and machines as the pipeline sees them: validated, with templates applied and units converted."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from portfolio.core.declarations import find_registered_fault_type, get_equipment_type
from portfolio.core.findings import FaultRef
from portfolio.core.points import Quantity, Role
lazy from portfolio.analysis.interfaces import EquipmentType, FaultType, Rule, RuleParameters

Coil = Literal["cooling", "heating"]
# For each day from Monday, the occupied spans in minutes after local midnight.
Schedule = tuple[tuple[tuple[int, int], ...], ...]


@dataclass(frozen=True)
class Point:
    role: Role
    quantity: Quantity
    units: str | None = None  # as exported
    signal_range: tuple[float, float] | None = None  # the exported values at 0% and at 100%


@dataclass(frozen=True)
class Tariffs:
    """Prices per kWh."""

    electricity: float | None = None
    heating: float | None = None
    cooling: float | None = None


@dataclass(frozen=True)
class Equipment:
    building: str
    name: str
    kind: str  # a key of the equipment registry
    timezone: str
    points: dict[str, Point]
    coils: tuple[Coil, ...] = ()
    step: int | None = None  # seconds; None leaves it to the first ingest
    design_air_flow: float | None = None  # m³/s
    min_outdoor_air: float | None = None  # fraction
    schedule: Schedule | None = None
    # Known-healthy spans, zone-aware, the end exclusive. None: chosen automatically.
    baseline: tuple[tuple[datetime, datetime], ...] | None = None
    tariffs: Tariffs = field(default_factory=Tariffs)
    sensitivity: float = 1.0  # above 1 reports on weaker evidence, below 1 needs stronger
    features: tuple[str, ...] = ()  # declared design features, such as "dehumidification"
    fed_by: str | None = None  # the name of the machine in the same building that supplies its air
    rule_parameters: dict[str, RuleParameters] = field(default_factory=dict)  # overrides, by rule name
    user_rules: tuple[Rule[Any], ...] = ()

    @property
    def id(self) -> str:
        return f"{self.building}/{self.name}"

    @property
    def type(self) -> EquipmentType:
        # Looked up by name, so that a Dask task carries the name and not the whole declaration.
        return get_equipment_type(self.kind)

    @cached_property
    def rules(self) -> tuple[Rule[Any], ...]:
        """The rules that are enabled for this machine."""
        return tuple(rule for rule in (*self.type.rules, *self.user_rules) if rule.is_enabled(self))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rules"}

    def find_fault_type(self, ref: FaultRef) -> FaultType | None:
        """Find a fault type among the user's rules, the machine's type, and then the other types."""
        user_types = (item for rule in self.user_rules for item in rule.fault_types if item.ref == ref)
        return next(user_types, None) or self.type.find_fault_type(ref) or find_registered_fault_type(ref)

    @property
    def upstream_name(self) -> str | None:
        """The machine at which an upstream fault arises, or None if that is not known."""
        return self.fed_by or (None if self.type.is_terminal else self.name)

    @property
    def sensors(self) -> tuple[str, ...]:
        return tuple(name for name, point in self.points.items() if point.role == "sensor")


@dataclass(frozen=True)
class Building:
    name: str
    timezone: str
    machines: tuple[Equipment, ...]
