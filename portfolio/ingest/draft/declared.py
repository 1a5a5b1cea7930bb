"""Drafts the machines that a model or a points sheet declares, using any exports given with it."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field, replace

from portfolio.core import points
from portfolio.core.text import normalize_identifier
from portfolio.core.units import find_common_unit, parse_unit
from portfolio.ingest.draft.assignment import (
    STATED_RANK,
    Assignment,
    Candidate,
    assign_points,
    is_rooftop_unit,
)
from portfolio.ingest.draft.from_exports import add_file_settings, locate_series, select_family
from portfolio.ingest.draft.inventory import SeriesSummary
from portfolio.ingest.draft.point_names import (
    DOUBT_PENALTY,
    POINT_SPECS,
    Family,
    NameMatch,
    match_point_name,
    match_tagged_point,
)
from portfolio.ingest.draft.signals import add_points
from portfolio.ingest.draft.toml_writer import DraftEntry, EquipmentDraft, make_slug
from portfolio.ingest.draft.topology import link_boxes
from portfolio.ingest.sources.column_names import list_name_keys, list_suffix_keys

MAX_MACHINES_SHARING_FILES = 50  # beyond this, looking for every machine in every file is slow
FILES_DOUBT = "each `files` is a guess; give patterns for the names of the exports"
UNITS_DOUBT = "the model gives no units for some points; add them, unless the exports state them"

type SeriesIndex = dict[str, list[SeriesSummary]]


@dataclass(frozen=True)
class DeclaredPoint:
    names: tuple[str, ...]  # what exports may call it; the first is drafted
    description: str  # its name within its machine
    tags: frozenset[str] | None = None  # a model's classes or tags, as canonical words
    units: str = ""
    is_boolean: bool = False
    stated_name: str = ""  # the `point` cell of a sheet
    role: str = ""
    file: str = ""


@dataclass
class DeclaredEquipment:
    building: str
    name: str
    kind: str = ""  # "rtu" becomes "ahu" if it has a chilled water valve; empty is inferred from the points
    timezone: str = ""
    files: str = ""
    fed_by: str = ""  # the `name` of a machine in the same building
    points: list[DeclaredPoint] = field(default_factory=list)


def draft_from_declarations(
    declared: list[DeclaredEquipment], all_series: list[SeriesSummary], building: str
) -> list[EquipmentDraft]:
    merged: dict[tuple[str, str], DeclaredEquipment] = {}
    for item in declared:
        first = merged.setdefault((normalize_identifier(item.building), _to_key(item.name)), item)
        first.points += [point for point in item.points if first is not item and point not in first.points]
    index: SeriesIndex = defaultdict(list)
    for series in all_series:
        for key in list_name_keys(series.name) | list_suffix_keys(series.name):
            index[key].append(series)
    columns = [p.names[0] for item in merged.values() for p in item.points if "weather" not in (p.tags or ())]
    has_unique_columns = len(set(columns)) == len(columns) or len(merged) == 1
    shares_files = has_unique_columns and len(merged) <= MAX_MACHINES_SHARING_FILES
    drafts = {
        key: machine
        for key, item in merged.items()
        if (machine := _draft_machine(item, index, building, has_unique_columns, shares_files)).points
    }
    for (building_key, name_key), machine in drafts.items():
        upstream = drafts.get((building_key, _to_key(merged[building_key, name_key].fed_by)))
        if upstream and upstream.kind != "vav" and upstream is not machine:
            machine.keys["fed_by"] = DraftEntry(upstream.name)
    link_boxes(list(drafts.values()))
    return list(drafts.values())


def _to_key(name: str) -> str:
    """Normalize `name`, keeping VAV 1-11 apart from VAV 11-1."""
    return normalize_identifier(re.sub(r"(?<=\d)[\W_]+(?=\d)", "x", name))


def _clean_name(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split()).replace("/", "-").rstrip(". ")


def _draft_machine(
    item: DeclaredEquipment, index: SeriesIndex, building: str, has_unique_columns: bool, shares_files: bool
) -> EquipmentDraft:
    machine = EquipmentDraft(_clean_name(item.building) or building, _clean_name(item.name) or "unnamed")
    machine.timezone = DraftEntry(item.timezone) if item.timezone else None
    found = {point: _find_series(point, item.name, index, has_unique_columns) for point in item.points}
    exported = [series for all_series in found.values() for series in all_series]
    # A declared point that the exports lack would be reported missing at each ingest.
    available = {point: next(iter(series), None) for point, series in found.items() if series or not exported}
    family, assignments, sources = _assign_declared_points(item, available)
    is_rooftop = family == "ahu" and is_rooftop_unit(
        assignments, [p.description for p in found], item.kind == "rtu"
    )
    machine.keys["kind"] = DraftEntry("rtu" if is_rooftop else family or "generic")
    if family:
        locations = {name: _locate_point(point, available[point]) for name, point in sources.items()}
        add_points(machine, assignments, family, locations)
        sources = {name: point for name, point in sources.items() if name in machine.points}
        unscaled = (
            n for n, entry in machine.points.items() if not entry.value.keys() & {"units", "signal_range"}
        )
        if any(POINT_SPECS[family][name].quantity != "state" for name in unscaled):
            machine.building_doubts.append(UNITS_DOUBT)
    mapped = set(sources.values())
    for point, series in available.items():
        name = make_slug(point.stated_name, "_")
        is_located = point.file or point.names[0] != point.stated_name or not family
        if point.stated_name and point not in mapped and is_located and name not in machine.points:
            units = series and series.unit and series.unit.name
            machine.points[name], sources[name] = (
                DraftEntry(_locate_point(point, series) | {"units": units}),
                point,
            )
            mapped.add(point)
    for name, point in sources.items():
        entry = machine.points[name].value
        entry |= {key: value for key in ("file", "role") if (value := getattr(point, key))}
        entry |= (
            {"units": point.units}
            if point.units and point.tags is None and "signal_range" not in entry
            else {}
        )
    add_file_settings(machine, exported)
    if item.files:
        machine.keys["files"] = DraftEntry(item.files)
    elif not exported:
        machine.keys["files"] = DraftEntry("*" if shares_files else _guess_file_patterns(machine.name))
        machine.building_doubts.append(FILES_DOUBT)
    machine.unmapped_names = [point.names[0] for point in item.points if point not in mapped]
    return machine


def _assign_declared_points(
    item: DeclaredEquipment, available: dict[DeclaredPoint, SeriesSummary | None]
) -> tuple[Family | None, dict[str, Assignment], dict[str, DeclaredPoint]]:
    """Return the machine's family, its assignments, and the declared point behind each assignment."""
    families: dict[str, list[Family]] = {"ahu": ["ahu"], "rtu": ["ahu"], "vav": ["vav"], "": ["ahu", "vav"]}
    by_family = {}
    declared: dict[Candidate, DeclaredPoint] = {}
    for family in families.get(item.kind, []):
        candidates = {_build_candidate(point, series, family): point for point, series in available.items()}
        by_family[family] = assign_points(list(candidates), family)
        declared |= candidates
    selected = next(iter(by_family), None)
    if len(by_family) > 1:
        has_standard_point = by_family["ahu"].keys() - {"zone_temp", points.OCCUPIED}
        selected = select_family(item.name, by_family) or ("ahu" if has_standard_point else None)
    assignments = by_family[selected] if selected else {}
    return selected, assignments, {name: declared[a.candidate] for name, a in assignments.items()}


def _build_candidate(point: DeclaredPoint, series: SeriesSummary | None, family: Family) -> Candidate:
    standard_names = {normalize_identifier(name): name for name in POINT_SPECS[family]}
    unit = find_common_unit(point.units) or (parse_unit(point.units) if point.units else None)
    if name := standard_names.get(normalize_identifier(point.stated_name)):
        matches = [NameMatch(0, STATED_RANK, name)]
    elif point.tags is not None:
        matches = match_tagged_point(point.tags, point.description, family)
    else:
        matches = [] if point.role else match_point_name(point.description, family)
        matches = [match for match in matches if match.penalty < DOUBT_PENALTY]
    unit = unit or (series.unit if series else None)
    series = series and replace(series, unit=unit)
    return Candidate(point.names[0], matches, series, unit, point.is_boolean)


def _locate_point(point: DeclaredPoint, series: SeriesSummary | None) -> dict[str, object]:
    return locate_series(series) if series else {"column": point.names[0]}


def _guess_file_patterns(name: str) -> list[str]:
    parts, ending = re.findall(r"[^\W_]+", name), "[!0-9]*" if name[-1].isdigit() else "*"
    return list(dict.fromkeys(joiner.join(parts) + ending for joiner in ("?", "")))


def _find_series(
    point: DeclaredPoint, machine_name: str, index: SeriesIndex, has_unique_columns: bool
) -> list[SeriesSummary]:
    """Return the series named as `point`; if several machines use that name, those that name this one."""
    found = next(filter(None, (index.get(normalize_identifier(name)) for name in point.names)), [])
    pattern = r"[\W_]*".join(normalize_identifier(machine_name)) + r"(?!\d)"
    own = [s for s in found if re.search(pattern, " ".join((s.name, s.file.stem, *s.labels)).casefold())]
    return own or (found if has_unique_columns or len(found) == 1 else [])
