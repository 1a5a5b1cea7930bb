"""Reads a file of labelled days."""

from collections.abc import Collection
from datetime import date
from pathlib import Path

from portfolio.analysis.air_side import COIL_BY_COMPONENT, COMMAND_BY_COMPONENT, has_component
from portfolio.analysis.interfaces import WILDCARD
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.labels import NO_FAULT, Label
from portfolio.core.text import format_suggestion, normalize_identifier
lazy from portfolio.config.loader import PortfolioConfig
lazy from portfolio.ingest.sources.files.discovery import prefix_errors
lazy from portfolio.ingest.sources.files.records import read_records
lazy from portfolio.ingest.sources.files.timestamps.dates import parse_dates

NO_FAULT_SYNONYMS = ("healthy", "normal", "ok", "nofault", "faultfree")
COLUMN_ALIASES = {
    "building": (),
    "equipment": ("machine", "ahu"),
    "day": ("date",),
    "component": ("part",),
    "fault": ("fault type",),
}


def read_labels(path: Path, config: PortfolioConfig) -> list[Label]:
    """Read the labels of a CSV, Excel or Parquet file, in file order and without duplicates."""
    with prefix_errors(path):
        rows = read_records(path, COLUMN_ALIASES, required=("equipment", "day", "fault"))
        if not rows:
            raise InputError("the file has a header but no labels")
        days = parse_dates([row["day"] for row in rows.values()])
        labels: dict[Label, None] = {}
        first_seen: dict[tuple[str, date], tuple[int, bool]] = {}
        for (row_number, row), day in zip(rows.items(), days, strict=True):
            try:
                label = _parse_label(row, day, config)
            except InputError as error:
                raise InputError(f"row {row_number}: {error}") from None
            first_row, was_healthy = first_seen.setdefault(
                (label.equipment, label.day), (row_number, not label.kind)
            )
            if was_healthy != (not label.kind):
                raise InputError(
                    f"rows {first_row} and {row_number} label {label.equipment} both healthy and faulty on "
                    f"{label.day}; remove one"
                )
            labels[label] = None
    return list(labels)


def _parse_label(row: dict[str, str], day: date | None, config: PortfolioConfig) -> Label:
    name = row["equipment"]
    machine = config.get_machine(f"{row['building']}/{name}" if row["building"] and "/" not in name else name)
    if day is None:
        raise InputError(f"the day {row['day']!r} is no date; write it as 2026-03-31")
    if normalize_identifier(row["fault"]) in (NO_FAULT, *NO_FAULT_SYNONYMS):
        return Label(machine.id, day, None, NO_FAULT)
    if not row["fault"]:
        raise InputError(f"the fault is empty; write {NO_FAULT!r} for a healthy day")
    possible = _list_possible_faults(machine)
    if not row["component"]:
        raise InputError(f"the fault {row['fault']!r} has no component; {format_suggestion('', possible)}")
    component = _match_choice(row["component"], possible, f"{machine.id} has no component")
    fault = _match_choice(row["fault"], possible[component], f"{component} cannot have the fault")
    return Label(machine.id, day, component, fault)


def _list_possible_faults(machine: Equipment) -> dict[str, list[str]]:
    """List the faults that the machine's type declares, by component, for the components that it has."""
    faults: dict[str, list[str]] = {}
    for (component, fault), fault_type in machine.type.fault_types.items():
        is_optional = component in (*COIL_BY_COMPONENT, *COMMAND_BY_COMPONENT, *machine.type.points)
        if fault_type.kind != "data" and (not is_optional or has_component(machine, component)):
            for name in machine.sensors if component == WILDCARD else [component]:
                faults.setdefault(name, []).append(fault)
    if "cooling_valve" in faults and "simultaneous_heating_cooling" in faults.get("heating_valve", ()):
        faults["cooling_valve"].append("simultaneous_heating_cooling")  # a label may name either valve
    return {component: list(dict.fromkeys(names)) for component, names in faults.items()}


def _match_choice(word: str, choices: Collection[str], message: str) -> str:
    for choice in choices:
        if normalize_identifier(choice) == normalize_identifier(word):
            return choice
    raise InputError(f"{message} {word!r}; {format_suggestion(word, choices)}")
