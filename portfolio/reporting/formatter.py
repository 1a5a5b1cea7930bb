"""Formats stored values for display: in the site's units, currency and local time."""

import re
from datetime import date, datetime
from functools import cache
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

from portfolio.config.loader import PortfolioConfig
from portfolio.core import units
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef
from portfolio.core.points import Quantity, format_name
from portfolio.core.units import Unit
from portfolio.reporting import titles
from portfolio.reporting.config import get_web_config
from portfolio.storage.results.follow_up import get_local_date

DAYS_PER_YEAR = 365
# Each status has a symbol and a label, so that none depends on colour.
STATUS_LABELS = {
    "faulty": ("!", "Faulty"),
    "healthy": ("✓", "Healthy"),
    "off": ("–", "Off"),
    "not_assessed": ("?", "Not assessed"),
    "failed": ("×", "Analysis failed"),
    "not_analysed": ("·", "No result"),
}
REPAIR_LABELS = {
    "waiting": "Repair awaits data",
    "confirmed": "Repair held",
    "reopened": "Repair did not hold",
    "withdrawn": "Repaired; fault withdrawn",
}
SECTION_LABELS = {
    "faults": "Faults",
    "new": "New",
    "continuing": "Continuing",
    "cleared": "Cleared",
    "opportunities": "Opportunities",
    "unexplained": "Unexplained changes",
    "aside": "Snoozed, false alarms and retired equipment",
    "earlier": "Earlier faults, since cleared",
}
UNIT_SYSTEMS: dict[str, dict[Quantity, str]] = {
    "site": {},
    "si": units.STORED_UNITS,
    "us": {"temperature": "degF", "pressure": "inH2O", "flow": "cfm"},
}
_QUANTITY_BY_SYMBOL: dict[str, Quantity] = {
    "°C": "temperature",
    "K": "temperature",  # always a difference
    "Pa": "pressure",
    "m³/s": "flow",
}
_AMOUNT_PATTERN = re.compile(r"(?<![\w.,])([-−]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?) (°C|K|Pa|m³/s)(?!\w)")
_EVENT_LABELS = {
    "acknowledge": "Acknowledged",
    "withdrawn": "Withdrawn by a re-analysis",
    "restored": "Detected again by a re-analysis",
    "note": "",
}
_UNDO_LABELS = {
    "acknowledge": "Acknowledgement undone",
    "snooze": "Snooze ended",
    "repaired": "Repair undone",
    "false_alarm": "False alarm undone",
}


def format_date(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as a whole number from 100."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 1e-3 else "0"


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_heading(name: str) -> str:
    return capitalize_first(format_name(name))


def format_event(event: Any) -> str:
    """Describe a row of `follow_up_event`, without its note."""
    match event.action:
        case "snooze":
            return f"Snoozed until {format_date(date.fromisoformat(event.detail))}"
        case "repaired":
            return f"Repaired on {format_date(date.fromisoformat(event.detail))}"
        case "assign":
            return f"Assigned to {event.detail}" if event.detail else "Unassigned"
        case "false_alarm":
            return "False alarm; its days join the baseline" if event.detail else "False alarm"
        case "reopen":
            return _UNDO_LABELS.get(event.detail, "Reopened")
    return _EVENT_LABELS.get(event.action, format_heading(event.action))


def compute_yearly_saving(fault: Any) -> float | None:
    """Scale an opportunity's cost so far from its calendar days to a year. None for any other fault."""
    if fault.kind != "opportunity" or fault.total_cost is None:
        return None
    return fault.total_cost / ((fault.last_day - fault.first_day).days + 1) * DAYS_PER_YEAR


@cache
def _get_unit(name: str) -> Unit:
    return units.parse_unit(name) or Unit(name, name, "other")


class Formatter:
    """Formats for one configuration. Links start with `base_url` (default: `web.url`, which may be None)."""

    def __init__(self, config: PortfolioConfig, base_url: str | None = None) -> None:
        self.config = config
        self.web_config = get_web_config(config)
        self.base_url = self.web_config.url if base_url is None else base_url
        self._machines_by_building: dict[str, dict[str, Equipment]] = {}

    def get_equipment(self, machine_id: str) -> Equipment | None:
        """Return the configured machine, or None if it has been retired."""
        building_name = machine_id.partition("/")[0]
        if building_name not in self._machines_by_building:
            building = self.config.buildings.get(building_name)
            self._machines_by_building[building_name] = (
                {each.id: each for each in building.machines} if building else {}
            )
        return self._machines_by_building[building_name].get(machine_id)

    def get_upstream_id(self, fault: Any) -> str | None:
        """Return the machine that feeds all the other machines of a shared fault, if there is one."""
        machines = list(filter(None, map(self.get_equipment, fault.machines)))
        upstream_names = {machine.fed_by or machine.name for machine in machines}
        return (
            f"{fault.building}/{upstream_names.pop()}"
            if len(machines) > 1 and len(upstream_names) == 1
            else None
        )

    def describe_machines(self, fault: Any) -> tuple[str, str]:
        """Return the id of the machine to name for `fault`, and a suffix that counts its other machines."""
        if upstream_id := self.get_upstream_id(fault):
            return (
                upstream_id,
                f", affecting {format_count(len({*fault.machines} - {upstream_id}), 'machine')}",
            )
        return fault.machine, f" and {len(fault.machines) - 1} more" if len(fault.machines) > 1 else ""

    def is_retired(self, machine_id: str) -> bool:
        return self.get_equipment(machine_id) is None

    def build_url(self, *path: str) -> str | None:
        return None if self.base_url is None else f"{self.base_url}/{quote('/'.join(path))}"

    def get_unit(self, machine_id: str, point_name: str | None, quantity: Quantity | None = None) -> Unit:
        """Return the display unit of a point or, if `quantity` is given, the machine's unit for that."""
        machine = self.get_equipment(machine_id)
        points = machine.points if machine else {}
        point = points.get(point_name or "")
        quantity = quantity or (point.quantity if point else titles.get_standard_quantity(point_name))
        if quantity == "fraction":
            return _get_unit("percent")
        if quantity == "state":
            return Unit("", "", "state")
        if quantity not in units.STORED_UNITS:
            return Unit("", (point and point.units) or "", quantity)
        candidates = (each for each in (point, *points.values()) if each and each.quantity == quantity)
        exported_unit = next((each.units for each in candidates if each.units not in (None, "K")), None)
        unit_system = UNIT_SYSTEMS[self.web_config.units]
        return _get_unit(unit_system.get(quantity) or exported_unit or units.STORED_UNITS[quantity])

    def format_amount(self, value: float, unit: Unit, difference: bool = False) -> str:
        """Format `value`, given in stored units, in `unit`."""
        converted = unit.from_stored(value, difference)
        if unit.quantity == "temperature":
            return f"{converted:.1f} {'K' if difference and unit.name == 'degC' else unit.symbol}"
        return f"{format_number(converted)}{'' if unit.symbol in ('%', '') else ' '}{unit.symbol}"

    def format_offset(self, value: float, machine_id: str, point_name: str) -> str:
        return self.format_amount(value, self.get_unit(machine_id, point_name), difference=True)

    def convert_units(self, text: str, machine_id: str, point_name: str | None = None) -> str:
        """Convert the amounts in a stored sentence to the machine's display units."""

        def convert_amount(match: re.Match[str]) -> str:
            quantity = _QUANTITY_BY_SYMBOL[match[2]]
            unit = self.get_unit(machine_id, point_name, quantity)
            if unit.name == units.STORED_UNITS[quantity]:
                return match[0]
            value = float(match[1].replace("−", "-").replace(",", ""))
            return self.format_amount(value, unit, difference=match[2] == "K")

        return _AMOUNT_PATTERN.sub(convert_amount, text)

    def format_title(self, fault: Any) -> str:
        """Return the title of a row of `fault`, `fault_day` or `fault_span`."""
        ref = FaultRef(fault.component, fault.fault)
        offset = self.format_offset(abs(fault.magnitude or 0), fault.machine, fault.component)
        fault_type = titles.find_fault_type(self.get_equipment(fault.machine), ref)
        return titles.format_title(fault_type, ref, fault.magnitude, offset)

    def format_alternative(self, fault: Any) -> str | None:
        """Return the title of a fault's alternative cause, which is stored as "component fault"."""
        if not fault.alternative:
            return None
        ref = FaultRef.parse(fault.alternative)
        return titles.format_title(titles.find_fault_type(self.get_equipment(fault.machine), ref), ref)

    def is_snoozed(self, fault: Any) -> bool:
        return fault.snoozed_until is not None and fault.snoozed_until > self.get_today(fault.building)

    def list_work_tags(self, fault: Any, repair: Any | None = None) -> list[tuple[str, str]]:
        """Return (CSS class, text) for each state of the work on `fault`. `repair` is its latest repair."""
        tags = []
        if self.is_retired(fault.machine):
            tags.append(("retired", "Retired equipment"))
        if fault.status == "false_alarm":
            tags.append(("false_alarm", "False alarm"))
        elif repair:
            tags.append((repair.outcome, REPAIR_LABELS[repair.outcome]))
        elif fault.status == "acknowledged":
            tags.append(("acknowledged", "Acknowledged"))
        if self.is_snoozed(fault):
            tags.append(("snoozed", f"Snoozed until {format_date(fault.snoozed_until)}"))
        if fault.assignee:
            tags.append(("assigned", f"Assigned to {fault.assignee}"))
        return tags

    def format_money(self, value: float) -> str:
        currency = self.web_config.currency
        amount = f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2f}"
        return f"{amount} {currency}" if currency.isalpha() else f"{currency}{amount}"

    def format_degree_hours(self, value: float, machine_id: str) -> str:
        unit = self.get_unit(machine_id, None, "temperature")
        return f"{format_number(round(unit.from_stored(value, difference=True), 1))} {unit.symbol}·h"

    def get_timezone(self, building_name: str | None = None) -> str:
        """Return the building's time zone, or else that of the first building."""
        buildings = self.config.buildings
        building = buildings.get(building_name or "") or next(iter(buildings.values()), None)
        return building.timezone if building else "UTC"

    def get_today(self, building_name: str | None = None) -> date:
        return get_local_date(self.get_timezone(building_name))

    def format_datetime(self, instant: datetime, building_name: str | None = None) -> str:
        local = instant.astimezone(ZoneInfo(self.get_timezone(building_name)))
        return f"{format_date(local)}, {self.format_clock_time(instant, building_name)}"

    def format_clock_time(self, instant: datetime, building_name: str | None) -> str:
        """Format `instant` in the building's zone. The zone is named unless the building is configured."""
        local = instant.astimezone(ZoneInfo(self.get_timezone(building_name)))
        return f"{local:%H:%M}" if building_name in self.config.buildings else f"{local:%H:%M %Z}"
