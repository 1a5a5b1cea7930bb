"""Matches the series of a file or live source to the points that portfolio.toml maps."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from portfolio.config.exports import PointConfig
from portfolio.config.loader import PortfolioConfig
from portfolio.core.equipment import Equipment, Point
from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list, format_suggestion, normalize_identifier, normalize_text
from portfolio.core.units import PERCENT, PERCENT_CLOSED
from portfolio.ingest.sources.column_names import list_name_keys, list_suffix_keys, split_unit
from portfolio.ingest.sources.series import RawSeries

MAX_SUGGESTION_CANDIDATES = 2000

LookupKey = tuple[str, str]  # the kind of match, and the normalized name


@dataclass(frozen=True)
class EquipmentMatch:
    """The points of a machine that a file or source may hold."""

    machine: Equipment
    points: dict[str, PointConfig]
    aliases: frozenset[str]  # normalized names that the data may use for the machine


def build_equipment_match(config: PortfolioConfig, machine: Equipment) -> EquipmentMatch:
    """Return a match for all the points of `machine`."""
    source = config.source_configs[machine.id]
    names = [source.exported_as] if source.exported_as else [machine.name, machine.id]
    return EquipmentMatch(machine, source.sources, frozenset(map(normalize_identifier, names)))


class SeriesMatcher:
    """Indexes series as they are read, and then finds the one for each mapped point."""

    def __init__(self, matches: list[EquipmentMatch], all_aliases: set[str], file_stem: str = "") -> None:
        """`all_aliases` has the aliases of every machine in the portfolio."""
        self._all_aliases, self._file_stem = all_aliases, file_stem
        self._series: dict[LookupKey, list[RawSeries]] = defaultdict(list)
        self._series_by_label: dict[LookupKey, dict[str, list[RawSeries]]] = defaultdict(dict)
        self._points = {
            key: (match.machine.points[name], config)
            for match in matches
            for name, config in match.points.items()
            for key in _list_point_keys(config, match)
        }

    def select_series(self, series: RawSeries) -> bool:
        """Index `series` and configure its parser if a point may map it. Return whether one may."""
        keys = sorted(set(_iter_series_keys(series, self._file_stem)) & self._points.keys())
        for key in keys:
            self._series[key].append(series)
            for label in series.labels:
                self._series_by_label[key].setdefault(normalize_identifier(label), []).append(series)
            _configure_parser(series, *self._points[key])
        return bool(keys)

    def list_candidates(self, match: EquipmentMatch, point: str) -> list[RawSeries]:
        """List the series whose name is closest to the `column` of `point`."""
        key = self._find_key(match, point)
        return self._series[key] if key else []

    def find_series(self, match: EquipmentMatch, point: str) -> RawSeries | None:
        """Return the series for `point`. Raises InputError if several fit."""
        if not (key := self._find_key(match, point)):
            return None
        candidates, by_label = self._series[key], self._series_by_label[key]
        if key[0] == "joined" and len(candidates) == 1:
            return candidates[0]
        own = list(dict.fromkeys(s for alias in sorted(match.aliases) for s in by_label.get(alias, ())))
        if len(own) > 1:  # the same name in several buildings
            own = [
                s for s in own if s in by_label.get(normalize_identifier(match.machine.building), ())
            ] or own
        if not own and not self._all_aliases.isdisjoint(by_label):
            return None  # the labels name other machines of the portfolio
        if len(candidates := own or candidates) == 1:
            return candidates[0]
        labels = list(dict.fromkeys(" ".join(x for x in s.labels if x != s.name) for s in candidates))
        if not own and len(labels) > 1:
            raise InputError(
                f"{candidates[0].name!r} occurs for {format_name_list(labels)}; say which is "
                f"{match.machine.id} with exported_as = {labels[0]!r}, or give the equipment that name"
            )
        raise InputError(
            f"{format_name_list(series.name for series in candidates)} could each be {point} of "
            f"{match.machine.id}; give the whole name as `column`, or rename one in the file"
        )

    def _find_key(self, match: EquipmentMatch, point: str) -> LookupKey | None:
        return next(
            (key for key in _list_point_keys(match.points[point], match) if key in self._series), None
        )


def format_missing_column(config: PointConfig, series: list[RawSeries]) -> str:
    """Explain why none of `series` matches the point with `config`."""
    names = list(dict.fromkeys(item.name for item in series))
    if config.column is None:
        return f"the file has several columns; choose one of {format_name_list(names)} as `column`"
    if any(normalize_text(config.column) == normalize_text(name) for name in names):
        return f"column {config.column!r} holds only the rows of other equipment; check exported_as"
    return (
        f"no column {config.column!r}; {format_suggestion(config.column, names[:MAX_SUGGESTION_CANDIDATES])}"
    )


def _configure_parser(series: RawSeries, point: Point, config: PointConfig) -> None:
    """Set the values of state words: On and Open mean 100% for a command, and nothing for a measurement."""
    parser = series.parser
    parser.states |= {normalize_identifier(word): value for word, value in config.states.items()}
    is_rescaled = config.signal_range or parser.unit == PERCENT_CLOSED or point.units == PERCENT_CLOSED.name
    if is_rescaled or point.quantity in ("temperature", "pressure", "flow"):
        parser.on_value = None
    else:
        parser.on_value = 100 if point.units == PERCENT.name or parser.unit == PERCENT else 1


def _iter_series_keys(series: RawSeries, file_stem: str) -> Iterator[LookupKey]:
    for name in series.names:
        yield "exact", normalize_text(name)
        yield from (("plain", key) for key in list_name_keys(name))
        yield from (("suffix", key) for key in list_suffix_keys(name))
    for label in series.labels:
        yield from (("plain", key) for key in list_name_keys(label) if series.name != label)
    for first, second in permutations({*series.names, *series.labels}, 2):
        yield from (("joined", normalize_identifier(first) + key) for key in list_name_keys(second))
    if series.is_only_series:
        yield from (("file", key) for key in list_name_keys(file_stem) | list_suffix_keys(file_stem))
        yield "file", ""


def _list_point_keys(config: PointConfig, match: EquipmentMatch) -> list[LookupKey]:
    """List the keys that find a point's series, from the strictest to the loosest."""
    if config.column is None:
        return [("file", "")]
    whole, unitless = normalize_identifier(config.column), normalize_identifier(split_unit(config.column)[0])
    keys = [("exact", normalize_text(config.column))]
    keys += [(kind, name) for kind in ("plain", "joined") for name in (whole, unitless)]
    # A template's "SAT" finds "Campus.AHU1.SAT" for the machine ahu1, and for no other.
    keys += [(kind, alias + unitless) for kind in ("plain", "suffix") for alias in sorted(match.aliases)]
    if re.search(r"[./\\:]", config.column.strip("./\\:")):
        keys.append(("suffix", unitless))
    return [key for key in (*keys, ("file", unitless)) if key[1]]
