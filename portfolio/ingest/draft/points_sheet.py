"""Reads a spreadsheet with one row for each point."""

import re

from portfolio.config.exports import ExportOptions
from portfolio.core.errors import InputError
from portfolio.core.text import normalize_identifier
from portfolio.core.units import find_common_unit
from portfolio.ingest.draft.declared import DeclaredEquipment, DeclaredPoint
from portfolio.ingest.sources.files.discovery import InputFile
from portfolio.ingest.sources.files.formats.detection import open_tables
from portfolio.ingest.sources.files.layout.header_rows import VALUE_HEADER, is_time_header
from portfolio.ingest.sources.files.records import MAX_TITLE_ROWS, read_records

SHEET_COLUMNS = {
    "building": ["site", "building name"],
    "equipment": ["machine", "equip", "ahu", "equipment name"],
    "point": ["point name", "point type", "standard name"],
    "column": ["column name", "header", "bas name", "trend name", "source"],
    "units": ["unit", "uom"],
    "role": [],
    "file": [],
    "files": [],
    "kind": ["equipment type"],
    "timezone": ["tz"],
    "fed_by": ["served by"],
}
# Both match normalized cells.
_NO_UNITS = "|na|none|nounits|onoff|offon|01|10|bool(ean)?|binary|state|status|truefalse"
_KIND_PATTERNS = {"": "", "ahu": "ahu|airhandl.*", "rtu": "rtu|rooftop.*", "vav": "vav.*", "generic": ".*"}


def is_points_sheet(file: InputFile) -> bool:
    rows = (row for table in open_tables(file, ExportOptions()) for row in table.head[:MAX_TITLE_ROWS])
    return any(
        _has_header(row, "equipment") and _has_header(row, "point", "column") and not _is_export_header(row)
        for row in rows
    )


def read_points_sheet(file: InputFile) -> list[DeclaredEquipment]:
    """Read the sheet. An empty building or equipment cell repeats the one above, as merged cells do."""
    machines: dict[tuple[str, str], DeclaredEquipment] = {}
    building = name = ""
    for row_number, row in read_records(file, SHEET_COLUMNS, ["equipment"]).items():
        point, column, units = row["point"], row["column"], row["units"]
        building, name = row["building"] or building, row["equipment"] or name
        if not (point or column):
            continue
        if not name:
            raise InputError(f"row {row_number} names no equipment")
        if re.fullmatch(_NO_UNITS, normalize_identifier(units)) and not find_common_unit(units):
            units = ""
        machine = machines.setdefault((building, name), DeclaredEquipment(building, name))
        row["kind"] = next(
            k for k, p in _KIND_PATTERNS.items() if re.fullmatch(p, normalize_identifier(row["kind"]))
        )
        for key in ("kind", "timezone", "files", "fed_by"):
            setattr(machine, key, getattr(machine, key) or row[key])
        names = (column or ("" if row["file"] else point),)
        machine.points.append(
            DeclaredPoint(
                names, point or column, units=units, stated_name=point, role=row["role"], file=row["file"]
            )
        )
    return list(machines.values())


def _has_header(row: list[str], *columns: str) -> bool:
    headers = {normalize_identifier(name) for column in columns for name in (column, *SHEET_COLUMNS[column])}
    return not headers.isdisjoint(map(normalize_identifier, row))


def _is_export_header(row: list[str]) -> bool:
    return any(
        re.fullmatch(VALUE_HEADER, normalize_identifier(cell))
        or (is_time_header(cell) and not _has_header([cell], "timezone"))
        for cell in row
    )
