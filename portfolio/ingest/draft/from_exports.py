"""Drafts machines and their points from the names and values in exports."""

import re
from typing import Any

from portfolio.config.equipment_builder import MAX_POINTS
from portfolio.core import points
from portfolio.core.text import format_name_list, normalize_identifier
from portfolio.equipment.vav import points as vav
from portfolio.ingest.draft.assignment import Assignment, Candidate, assign_points, is_rooftop_unit
from portfolio.ingest.draft.grouping import (
    AIR_HANDLER_TYPE,
    OTHER_TAG,
    ROOFTOP_TYPE,
    TERMINAL_TYPE,
    SeriesGroup,
    group_directories_by_pattern,
    group_series,
)
from portfolio.ingest.draft.inventory import SeriesSummary
from portfolio.ingest.draft.point_names import DOUBT_PENALTY, POINT_SPECS, Family, match_point_name
from portfolio.ingest.draft.signals import add_points
from portfolio.ingest.draft.toml_writer import DraftEntry, EquipmentDraft, make_slug
from portfolio.ingest.draft.topology import link_boxes, name_buildings
from portfolio.ingest.sources.column_names import split_unit

DEFAULT_BUILDING_NAME = "building"
MIN_POINT_COUNT = 3  # to infer the kind of a machine whose name does not give it
_BUILDING_POINTS = (points.OUTDOOR_AIR_TEMP, points.OUTDOOR_AIR_HUMIDITY, points.WEATHER_TEMP)
_AIR_HANDLER_POINTS = {points.MIXED_AIR_TEMP, points.RETURN_AIR_TEMP, points.OUTDOOR_DAMPER_COMMAND}


def draft_from_exports(all_series: list[SeriesSummary], building: str | None) -> list[EquipmentDraft]:
    groups = group_series(all_series, is_one_site=bool(building))
    machines = [_draft_machine(group, building or "") for group in groups]
    air_handlers = {(m.building, normalize_identifier(m.name)): m.name for m in machines if m.points}
    for group, machine in zip(groups, machines, strict=True):
        if name := air_handlers.get((machine.building, normalize_identifier(group.own[0].upstream or ""))):
            machine.keys["fed_by"] = DraftEntry(name)
    machines = [machine for machine in machines if machine.points]
    link_boxes(machines)
    name_buildings(machines, DEFAULT_BUILDING_NAME)
    return machines


def has_type_word(name: str, type_pattern: str) -> bool:
    return re.search(rf"(?i)(?<![a-z])({type_pattern})(?![a-z]{{2}})", name) is not None


def select_family(name: str, by_family: dict[Family, dict[str, Assignment]]) -> Family | None:
    """Return the family of the machine called `name`, given its assignments as each, or None for neither."""
    ahu_points, vav_points = (
        {point for point, assignment in by_family[family].items() if assignment.match.penalty < DOUBT_PENALTY}
        for family in POINT_SPECS
    )
    if re.search(OTHER_TAG, name):
        return None
    if has_type_word(name, TERMINAL_TYPE) and not ahu_points & _AIR_HANDLER_POINTS:
        return "vav" if by_family["vav"] else None
    if has_type_word(name, AIR_HANDLER_TYPE) and by_family["ahu"]:
        return "ahu"
    is_box = vav_points & {vav.AIR_FLOW, vav.DAMPER_COMMAND} and not ahu_points & _AIR_HANDLER_POINTS
    if is_box and len(vav_points) >= max(MIN_POINT_COUNT, len(ahu_points) + 1):
        return "vav"
    return "ahu" if ahu_points and len(by_family["ahu"]) >= MIN_POINT_COUNT else None


def _draft_machine(group: SeriesGroup, building: str) -> EquipmentDraft:
    machine = EquipmentDraft(group.site or building, group.name)
    by_family = {family: assign_points(_list_candidates(group, family), family) for family in POINT_SPECS}
    if family := select_family(group.name, by_family):
        assignments, names = by_family[family], [item.point_name for item in group.own]
        is_rooftop = family == "ahu" and is_rooftop_unit(
            assignments, names, has_type_word(group.name, ROOFTOP_TYPE)
        )
        machine.keys["kind"] = DraftEntry("rtu" if is_rooftop else family)
        locations = {
            p: locate_series(a.candidate.series) for p, a in assignments.items() if a.candidate.series
        }
        add_points(machine, assignments, family, locations)
    else:
        _add_generic_points(machine, group)
    used_names = {machine.series[point].name for point in machine.points}
    items = group.own + group.shared
    add_file_settings(machine, [item.series for item in items if item.series.name in used_names])
    machine.unmapped_names = [item.series.name for item in group.own if item.series.name not in used_names]
    return machine


def _list_candidates(group: SeriesGroup, family: Family) -> list[Candidate]:
    """List one candidate for each name; of a name in several files, the series with the most values."""
    candidates = {}
    for items, is_shared in ((group.shared, True), (group.own, False)):
        for item in sorted(items, key=lambda item: len(item.series.values)):
            series = item.series
            matches = match_point_name(item.point_name, family, series.unit)
            matches = [match for match in matches if not is_shared or match.point in _BUILDING_POINTS]
            candidates[series.name] = Candidate(series.name, matches, series, series.unit)
    return list(candidates.values())


def locate_series(series: SeriesSummary) -> dict[str, Any]:
    """Return the keys of a point's entry that say where `series` is."""
    return {"file": series.is_named_by_file and series.pattern, "column": series.column}


def add_file_settings(machine: EquipmentDraft, all_series: list[SeriesSummary]) -> None:
    """Add the keys that describe the files of `all_series` to `machine`."""
    if patterns := list(dict.fromkeys(s.pattern for s in all_series if not s.is_named_by_file)):
        machine.keys["files"] = DraftEntry(patterns[0] if len(patterns) == 1 else patterns)
    if len(directories := max(group_directories_by_pattern(all_series).values(), key=len, default=set())) > 1:
        machine.doubts.append(
            f"files of one name in {format_name_list(sorted(directories), 3)} are all assigned to this "
            "machine; if that is wrong, put the directory in their pattern"
        )
    if copies := sorted({series.stem for series in all_series if series.has_copies}):
        machine.doubts.append(
            f"numbered copies of {format_name_list(copies, 3)} are all assigned to this machine"
        )
    labels = [label for series in all_series for label in series.labels]
    if (key := normalize_identifier(machine.name)) not in map(normalize_identifier, labels):
        aliases = [
            label for label in labels if labels.count(label) > 1 and key in normalize_identifier(label)
        ]
        machine.keys |= {"exported_as": DraftEntry(aliases[0])} if aliases else {}
    if timezone := next((series.timezone for series in all_series if series.timezone), None):
        machine.timezone = machine.timezone or DraftEntry(timezone, ["taken from the timestamps"])
    if len(orders := {series.date_order for series in all_series} - {None}) == 1:
        machine.keys["exports"] = DraftEntry({"date_order": orders.pop()})
    elif any(series.has_ambiguous_dates for series in all_series):
        machine.doubts.append(
            'the dates read two ways; add exports.date_order = "day first" or "month first"'
        )


def _add_generic_points(machine: EquipmentDraft, group: SeriesGroup) -> None:
    machine.keys["kind"] = DraftEntry("generic")
    machine.doubts.append("it is neither an air handler nor a VAV box; review each point's role and units")
    for item in group.own:
        series, name = item.series, make_slug(split_unit(item.point_name)[0], "_")
        name = f"{name}_value" if name in (*POINT_SPECS["ahu"], "time") else name
        is_counter = re.fullmatch(r"unnamed|(seq|row|record)?_?(id|no|number)?", name)
        if (
            len(series.values)
            and not is_counter
            and name not in machine.points
            and len(machine.points) < MAX_POINTS
        ):
            machine.series[name] = series
            settings = {"units": series.unit and series.unit.name, "role": _guess_role(name, series)}
            machine.points[name] = DraftEntry(locate_series(series) | settings)


def _guess_role(name: str, series: SeriesSummary) -> str | None:
    if re.search(r"(compressor|comp|fan|pump|chiller).*(rpm|status|sts|speed|run)", name):
        return "running"
    is_switch = series.is_two_state and series.values.any()
    return "command" if is_switch or re.search(r"set_?point|stpt|cmd|command|_sp$", name) else None
