"""Finds the machines whose `files` or `file` patterns match a file."""

import re
from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase

from portfolio.config.loader import PortfolioConfig
from portfolio.core.equipment import Equipment
from portfolio.core.text import normalize_text
from portfolio.ingest.sources.files.discovery import InputFile
from portfolio.ingest.sources.matching import EquipmentMatch, build_equipment_match

COPY_PLACEHOLDER = "(#)"  # in a pattern, matches nothing or the number that a browser adds to a download
COPY_NUMBER_PATTERN = r" ?\(\d{1,3}\)(?=(\.\w+)*$)"
MAX_PATTERN_DEPTH = 4  # path segments


class FileRouter:
    """Indexes machines by the literal prefix of their patterns, so that a lookup is fast among thousands."""

    def __init__(self, config: PortfolioConfig) -> None:
        self._config = config
        self._machines_by_prefix: dict[str, dict[str, Equipment]] = defaultdict(dict)
        for machine in config.machines:
            source = config.source_configs[machine.id]
            for pattern in (*source.files, *(point.file for point in source.sources.values() if point.file)):
                self._machines_by_prefix[_get_literal_prefix(pattern)][machine.id] = machine

    def match_file(self, file: InputFile, machine: Equipment | None = None) -> list[EquipmentMatch]:
        """List the machines that take `file`. If `machine` is given, it does whatever its `files` say."""
        paths = _list_path_variants(file)
        if machine:
            return self._match_points(machine, paths, takes_file=True)
        prefixes = {path[:length] for path in paths for length in range(len(path) + 1)}
        machines = {k: m for prefix in prefixes for k, m in self._machines_by_prefix.get(prefix, {}).items()}
        patterns = {
            key: [
                pattern
                for pattern in self._config.source_configs[key].files
                if _matches_pattern(pattern, paths)
            ]
            for key in machines
        }
        # AHU1* does not take AHU12.csv if another machine's pattern matches the whole number.
        owners = {key for key, own in patterns.items() if not all(_splits_number(p, paths) for p in own)}
        owners = owners or {key for key, own in patterns.items() if own}
        return [
            m for key in sorted(machines) for m in self._match_points(machines[key], paths, key in owners)
        ]

    def _match_points(self, machine: Equipment, paths: list[str], takes_file: bool) -> list[EquipmentMatch]:
        match = build_equipment_match(self._config, machine)
        points = {
            n: p
            for n, p in match.points.items()
            if (_matches_pattern(p.file, paths) if p.file else takes_file)
        }
        if self._config.source_configs[machine.id].files and not takes_file:
            # A point's pattern that starts with a wildcard, such as *SAT*, applies only within `files`.
            points = {name: point for name, point in points.items() if _get_literal_prefix(point.file or "")}
        return [replace(match, points=points)] if points else []


def _list_path_variants(file: InputFile) -> list[str]:
    """List what a pattern is matched against: the trailing path segments, the stem and the zip's name."""
    tails = ["/".join(file.parts[-depth:]) for depth in range(1, MAX_PATTERN_DEPTH + 1)]
    return [normalize_text(path) for path in (*tails, file.stem, *([file.path.name] if file.member else []))]


def _normalize_pattern(pattern: str) -> str:
    return normalize_text(pattern).replace("\\", "/").removeprefix("./")


def _get_literal_prefix(pattern: str) -> str:
    return re.split(r"[*?\[]|\(#\)", _normalize_pattern(pattern))[0]


def _matches_pattern(pattern: str, paths: list[str]) -> bool:
    if COPY_PLACEHOLDER in pattern:
        pattern = pattern.replace(COPY_PLACEHOLDER, "")
        paths = [re.sub(COPY_NUMBER_PATTERN, "", path) for path in paths]
    pattern = _normalize_pattern(pattern)
    same_depth = (path for path in paths if path.count("/") == pattern.count("/"))
    return any(path == pattern or fnmatchcase(path, pattern) for path in same_depth)


def _splits_number(pattern: str, paths: list[str]) -> bool:
    """Return whether the literal prefix of `pattern` ends inside a number, as AHU1* does in AHU12.csv."""
    prefix = _get_literal_prefix(pattern)
    return prefix[-1:].isdigit() and any(re.match(re.escape(prefix) + r"\d", path) for path in paths)
