"""Reads the air handlers and VAV boxes of a Project Haystack model in JSON, Zinc or Trio."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

lazy import hs_py
lazy from hs_py.encoding import trio, zinc

from portfolio.core.errors import InputError
from portfolio.core.text import normalize_text
from portfolio.ingest.draft.declared import DeclaredEquipment, DeclaredPoint
from portfolio.ingest.draft.vocabulary import parse_terms
from portfolio.ingest.sources.files.timestamps.abbreviations import find_timezone_by_city

MAX_NESTING_DEPTH = 4  # of equipment within equipment
_AIR_HANDLER_TAGS = {"ahu", "rtu", "doas", "mau"}
_ROOFTOP_TAGS = {"rtu", "rooftop", "dxCool", "dxCooling"}
_CHILLED_WATER_TAGS = {"chilledWaterCool", "chilledWaterCooling"}
_TERMINAL_TAGS = {"vav", "cav"}
_WEATHER_REFS = ("weatherStationRef", "weatherRef")
_JSON_MARKERS = ("m:", "M", "✓", {"_kind": "marker"})


@dataclass
class Record:
    """An entity, independent of its encoding."""

    markers: set[str] = field(default_factory=set)
    strings: dict[str, str] = field(default_factory=dict)
    refs: dict[str, tuple[str, str]] = field(default_factory=dict)  # the id and the display name

    def get_ref(self, *tags: str) -> str:
        return next((self.refs[tag][0] for tag in tags if tag in self.refs), "")

    def list_names(self) -> list[str]:
        """Return its display names, from the most to the least qualified, and then its id."""
        record_id, display_name = self.refs.get("id", ("", ""))
        names = (self.strings.get("dis"), display_name, self.strings.get("navName"), record_id)
        return list(dict.fromkeys(filter(None, names)))


def read_haystack_model(text: str, suffix: str) -> list[DeclaredEquipment]:
    """Read `text` in the encoding that the file's `suffix` names."""
    all_records = map(_to_record, _decode_rows(text, suffix))
    records = {record.get_ref("id"): record for record in all_records if record.get_ref("id")}
    point_records = [record for record in records.values() if "point" in record.markers]
    name_counts = Counter(name for r in point_records for name in set(map(normalize_text, r.list_names())))
    machines = {key: machine for key, r in records.items() if (machine := _build_machine(r, records))}
    machine_name_counts = Counter((machine.building, machine.name) for machine in machines.values())
    for key, machine in machines.items():
        machine.name += f" {key}" if machine_name_counts[machine.building, machine.name] > 1 else ""
    weather_points = defaultdict(list)
    for record in point_records:
        owners = _list_owners(record, records)
        if owners and (machine := machines.get(owners[-1].get_ref("id"))):
            machine.points.append(_build_point(record, owners, name_counts))
            machine.timezone = machine.timezone or find_timezone_by_city(record.strings.get("tz", "")) or ""
        elif not owners and "temp" in record.markers and (station := record.get_ref(*_WEATHER_REFS)):
            weather_points[station].append(_build_point(record, [], name_counts))
    for key, machine in machines.items():
        record = records[key]
        if machine.kind == "vav":
            upstream = machines.get(record.get_ref("airRef", "ahuRef", "equipRef"))
            machine.fed_by = upstream.name if upstream else ""
        elif site := records.get(record.get_ref("siteRef")):
            machine.points += weather_points[site.get_ref(*_WEATHER_REFS)]
    return list(machines.values())


def _decode_rows(text: str, suffix: str) -> list[dict[str, Any]]:
    encoding = {".json": "JSON", ".zinc": "Zinc", ".trio": "Trio"}[suffix]
    try:
        if suffix != ".json":
            return list(zinc.decode_grid(text).rows) if suffix == ".zinc" else trio.parse_trio(text)
        grid = json.loads(text)
    except (ValueError, LookupError, RecursionError) as error:
        raise InputError(f"it is not valid {encoding}: {error!s:.120}") from None
    rows = grid.get("rows") if isinstance(grid, dict) else grid
    if not isinstance(rows, list):
        raise InputError("it is not a Haystack grid: it has no list of `rows`")
    return [row for row in rows if isinstance(row, dict)]


def _to_record(row: dict[str, Any]) -> Record:
    """Convert decoded Zinc or Trio, or JSON with prefixes ("r:id"), `_kind` objects or Zinc literals."""
    record = Record()
    for tag, value in row.items():
        if isinstance(value, list) and value:  # several refs
            value = value[0]
        if isinstance(value, hs_py.Ref):
            record.refs[tag] = value.val, value.dis or ""
        elif tag == "id" or tag.endswith("Ref"):
            if isinstance(value, dict):
                record.refs[tag] = str(value.get("val", "")), str(value.get("dis") or "")
            elif isinstance(value, str):
                record_id, _, display_name = re.sub("^(r:|@)", "", value).partition(" ")
                record.refs[tag] = record_id, display_name.strip('"')
        elif value is hs_py.MARKER or value is True or value in _JSON_MARKERS:
            record.markers.add(tag.partition(".")[0])  # a spreadsheet renames a repeated column to zone.1
        elif isinstance(value, str):
            record.strings[tag] = value.removeprefix("s:")
    return record


def _build_machine(record: Record, records: dict[str, Record]) -> DeclaredEquipment | None:
    markers = record.markers
    if "point" in markers or not markers & (_AIR_HANDLER_TAGS | _TERMINAL_TAGS):
        return None
    is_rooftop = markers & _ROOFTOP_TAGS and not markers & _CHILLED_WATER_TAGS
    kind = "rtu" if is_rooftop else "ahu" if markers & _AIR_HANDLER_TAGS else "vav"
    site_refs = (
        item.refs["siteRef"] for item in (record, *_list_owners(record, records)) if "siteRef" in item.refs
    )
    site_ref = next(site_refs, ("", ""))
    site = records.get(site_ref[0]) or Record(refs={"id": site_ref})
    building = next(iter(site.list_names()), "")
    name = record.strings.get("navName") or record.list_names()[0].removeprefix(f"{building} ")
    return DeclaredEquipment(building, name, kind, find_timezone_by_city(site.strings.get("tz", "")) or "")


def _list_owners(point: Record, records: dict[str, Record]) -> list[Record]:
    """Return the equipment that contains `point`, from the innermost up to the first air handler or box."""
    owners: list[Record] = []
    record = point
    while len(owners) < MAX_NESTING_DEPTH and (owner := records.get(record.get_ref("equipRef"))):
        owners.append(record := owner)
        if owner.markers & (_AIR_HANDLER_TAGS | _TERMINAL_TAGS):
            break
    return owners


def _build_point(record: Record, owners: list[Record], name_counts: Counter[str]) -> DeclaredPoint:
    markers = record.markers.union(*(part.markers for part in owners[:-1]))
    tags = parse_terms(["setpoint" if tag == "sp" else tag for tag in markers - {"vav"}])
    tags = tags - {"weather"} if owners else tags | {"weather"}
    if "sensor" in markers and tags & {"valve", "damper"}:
        tags |= {"position"}
    names = record.list_names()
    description = record.strings.get("navName") or (names[0] if len(names) > 1 else "")
    for owner_name in (name for owner in owners[::-1] for name in owner.list_names()):
        description = description.removeprefix(f"{owner_name} ")
    names.sort(key=lambda name: name_counts[normalize_text(name)] > 1)  # a shared name is ambiguous
    units = record.strings.get("unit", "")
    return DeclaredPoint(tuple(names), description, tags, units, record.strings.get("kind") == "Bool")
