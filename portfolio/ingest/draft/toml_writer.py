"""A drafted machine, with the doubts about it, and its rendering as portfolio.toml."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from portfolio.core.text import format_name_list, normalize_text
from portfolio.core.units import Unit
from portfolio.ingest.draft.inventory import SeriesSummary

CHECK_MARK = "# check"
MAX_LISTED_NAMES, MAX_SLUG_LENGTH = 40, 80
STARTER_CONFIG = """\
# One table a building, and one a piece of equipment. `portfolio init FILE...` drafts them from exports.
#
# [buildings.library]
# timezone = "America/Chicago"
#
# [buildings.library.equipment.ahu1]
# kind = "ahu"
# files = "AHU1*"
#
# [buildings.library.equipment.ahu1.points]
# supply_air_temp = { column = "SAT", units = "degF" }
# cooling_valve_command = { column = "Clg Vlv", units = "percent" }
# supply_fan_status = { column = "SF Sts" }
"""


@dataclass
class DraftEntry:
    """A key's value, and the reasons to check it."""

    value: Any
    doubts: list[str] = field(default_factory=list)


@dataclass(eq=False)
class EquipmentDraft:
    building: str
    name: str
    keys: dict[str, DraftEntry] = field(default_factory=dict)
    points: dict[str, DraftEntry] = field(default_factory=dict)
    timezone: DraftEntry | None = None
    doubts: list[str] = field(default_factory=list)
    building_doubts: list[str] = field(default_factory=list)  # each is written once for the building
    unmapped_names: list[str] = field(default_factory=list)
    series: dict[str, SeriesSummary] = field(default_factory=dict)  # by point
    units: dict[str, Unit] = field(default_factory=dict)  # by point

    @property
    def kind(self) -> str:
        return self.keys["kind"].value


def make_slug(text: str, joiner: str = "-") -> str:
    return joiner.join(re.findall(r"[^\W_]+", normalize_text(text)))[:MAX_SLUG_LENGTH] or "unnamed"


def render_config(machines: list[EquipmentDraft], default_timezone: DraftEntry) -> str:
    """Return the text of portfolio.toml. Machines with identical points share a template."""
    point_maps = {machine: "\n".join(_format_entries(machine.points)) for machine in machines}
    repeated = (text for text, count in Counter(point_maps.values()).items() if count > 1)
    templates = {text: f"map{number}" for number, text in enumerate(repeated, 1)}
    tables = ["# Drafted by `portfolio init`. Review each marked line, then run `portfolio ingest`."]
    tables += [_format_table(["templates", name, "points"], [text]) for text, name in templates.items()]
    buildings = defaultdict(list)
    for machine in machines:
        buildings[machine.building].append(machine)
    for building, members in buildings.items():
        timezones = [machine.timezone for machine in members if machine.timezone]
        timezone = min([*timezones, default_timezone], key=lambda entry: bool(entry.doubts))
        lines = _format_entries({"timezone": timezone})
        lines += _format_doubts(doubt for machine in members for doubt in machine.building_doubts)
        tables.append(_format_table(["buildings", building], lines))
        for machine in members:
            path, template = (
                ["buildings", building, "equipment", machine.name],
                templates.get(point_maps[machine]),
            )
            lines = _format_entries(machine.keys | ({"template": DraftEntry(template)} if template else {}))
            lines += _format_doubts(machine.doubts)
            if names := dict.fromkeys(machine.unmapped_names):
                lines.append(f"# not mapped: {format_name_list(names, MAX_LISTED_NAMES)}")
            tables.append(_format_table(path, lines))
            if not template:
                tables.append(_format_table([*path, "points"], [point_maps[machine]]))
    return "\n\n".join(tables) + "\n"


def _format_table(path: list[str], lines: list[str]) -> str:
    return "\n".join([f"[{tomlkit.key(path).as_string()}]", *lines])


def _format_doubts(doubts: Iterable[str]) -> list[str]:
    return [f"{CHECK_MARK}: {doubt}" for doubt in dict.fromkeys(doubts)]


def _format_entries(entries: dict[str, DraftEntry]) -> list[str]:
    return [
        _format_pair(key, entry.value)
        + (f"  {CHECK_MARK}: {'; '.join(entry.doubts)}" if entry.doubts else "")
        for key, entry in entries.items()
    ]


def _format_pair(key: str, value: Any) -> str:
    if isinstance(value, dict):  # in the manual's style, with spaces inside the braces
        pairs = (_format_pair(k, v) for k, v in value.items() if v is not None and v is not False and v != "")
        return f"{tomlkit.key(key).as_string()} = {{ {', '.join(pairs)} }}"
    return f"{tomlkit.key(key).as_string()} = {tomlkit.item(value).as_string()}"
