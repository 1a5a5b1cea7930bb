"""Groups exported series into machines and sites, by the names of columns, files and directories."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations, takewhile

from portfolio.core.text import normalize_identifier
from portfolio.ingest.draft.inventory import SeriesSummary, mask_dates, mask_period
from portfolio.ingest.draft.point_names import match_point_name
from portfolio.ingest.draft.toml_writer import make_slug
from portfolio.ingest.draft.vocabulary import parse_name
from portfolio.ingest.sources.files.discovery import InputFile
from portfolio.ingest.sources.files.routing import COPY_NUMBER_PATTERN

ROOFTOP_TYPE = r"rtu|roof ?top"
AIR_HANDLER_TYPE = rf"ahu|ah|{ROOFTOP_TYPE}|mau|doas|acu|air ?handler"
TERMINAL_TYPE = r"vav|vvt|cav|fpb"
_NUMBER = r"(?:[-_ ]?[A-Za-z]{0,2}\d+(?:[-_]\d+)*[A-Z]?|-[A-Z])(?![a-z\d])"
AIR_HANDLER_TAG = rf"(?<![A-Za-z])(?i:{AIR_HANDLER_TYPE}){_NUMBER}"  # AHU-1, RTU 2B, AHU_5_1, AHUR5
TERMINAL_TAG = rf"(?<![A-Za-z])(?i:{TERMINAL_TYPE})(?:{_NUMBER}|[_ ][A-Z](?![A-Za-z\d]))"
OTHER_TAG = rf"(?<![A-Za-z])(?i:fcu){_NUMBER}"
_TAG = f"{AIR_HANDLER_TAG}|{TERMINAL_TAG}|{OTHER_TAG}"
_LEADING_TAG = r"^[A-Za-z]{1,8}[-_ ]?\d+[A-Za-z]?(?=[-_ .])"  # of a file that holds one point: S-7_DA-T
_TYPE_WORD = rf"(?i)(?<![a-z])({AIR_HANDLER_TYPE}|{TERMINAL_TYPE}|fcu|chiller|boiler)s?(?![a-z])"
_GENERIC_WORD = (
    r"(trend|export|log|report|file|download|histor|data|csv|raw|bas|bms|hvac|all|floor|level)[a-z]{0,3}"
)


@dataclass(frozen=True)
class NamedSeries:
    series: SeriesSummary
    point_name: str  # without the part that names the machine
    tag: str | None = None  # the machine that the series itself names
    prefix: str = ""  # the text before the first tag, such as a building's name
    upstream: str | None = None  # the air handler in a box's name: AHU1.VAV3.ZN-T


@dataclass
class SeriesGroup:
    """The series of one machine."""

    site: str  # empty if no name gives one
    name: str
    own: list[NamedSeries] = field(default_factory=list)
    shared: list[NamedSeries] = field(default_factory=list)  # of its files, but of no machine


def mark_numbered_copies(all_series: list[SeriesSummary]) -> list[SeriesSummary]:
    """X (1).csv continues X.csv if X names a point or a machine. Trend (1).csv may hold anything."""
    keys = [(s.file.parts[-2], re.sub(COPY_NUMBER_PATTERN, "", s.file.stem)) for s in all_series]
    stems = defaultdict(set)
    for series, key in zip(all_series, keys, strict=True):
        stems[key].add(series.file.stem)
    return [
        replace(series, has_copies=True)
        if len(stems[key]) > 1
        and (re.search(_TAG, key[1]) or (series.is_named_by_file and match_point_name(key[1])))
        else series
        for series, key in zip(all_series, keys, strict=True)
    ]


def group_series(all_series: list[SeriesSummary], is_one_site: bool) -> list[SeriesGroup]:
    """Group `all_series` by machine. With `is_one_site`, only machines of the same name are kept apart."""
    label_counts = Counter(label for series in all_series for label in series.labels)
    name_counts = Counter(series.name for series in all_series)
    # A label identifies a machine if it has several points, or if its point has several labels.
    items = [
        _split_tag(s, [label for label in s.labels if label_counts[label] > 1 or name_counts[s.name] > 1])
        for s in all_series
    ]
    tagged_files = {
        item.series.file
        for item in items
        if item.tag and not re.search(f"{TERMINAL_TAG}|{OTHER_TAG}", item.tag)
    }
    shared: dict[InputFile, list[NamedSeries]] = defaultdict(list)
    for item in items:
        if not item.tag and item.series.file in tagged_files:
            shared[item.series.file].append(item)
    items = [item for item in items if item.tag or item.series.file not in tagged_files]
    directories = group_directories_by_pattern(all_series)
    label_indexes = _find_building_label_indexes(items)
    site_sources = [
        source
        for source in (_get_directory_site, _get_column_site, _get_file_site)
        if _are_sites_distinct(items, source, is_one_site)
    ]
    groups: dict[tuple[str, str], SeriesGroup] = {}
    for item in items:
        series, name = item.series, _get_machine_name(item)
        site = next(filter(None, (source(item) for source in site_sources)), "")
        if (index := label_indexes.get((series.file, len(series.labels)))) is not None:
            site = make_slug(series.labels[index])
        if _get_file_site in site_sources:
            name = _remove_site(name)
        is_name_repeated = len(directories[series.pattern]) > 1
        depth: int = not item.tag and (
            _is_in_own_directory(series) or (series.is_named_by_file and is_name_repeated)
        )
        if _get_directory_site in site_sources and _get_directory_site(item):
            needs_site = is_name_repeated or _is_in_own_directory(series)
            depth = needs_site * (1 + bool(re.search(_TAG, series.file.parts[-2])))
        group = groups.setdefault((site, _to_key(name)), SeriesGroup(site, make_slug(name)))
        group.own.append(replace(item, series=replace(series, directory_depth=int(depth))))
    for group in groups.values():
        files = dict.fromkeys(item.series.file for item in group.own)
        group.own = _remove_common_prefix(group.own)
        group.shared = _remove_common_prefix([item for file in files for item in shared.get(file, ())])
    return list(groups.values())


def group_directories_by_pattern(all_series: list[SeriesSummary]) -> dict[str, set[str]]:
    """Return, for each file pattern, the directories that match it, ignoring dates in their names."""
    directories = defaultdict(set)
    for series in all_series:
        directories[series.pattern].add(mask_dates(series.file.parts[-2]))
    return directories


def _to_key(name: str) -> str:
    return normalize_identifier(make_slug(name))


def _split_tag(series: SeriesSummary, labels: list[str]) -> NamedSeries:
    name = series.name
    tags = list(re.finditer(_TAG, name))
    if not tags and (stacked := [label for label in labels if name not in label]):
        label_tags = [match[0] for label in stacked if (match := re.search(_TAG, label))]
        return NamedSeries(series, name, (label_tags or stacked)[-1])
    if tags := tags or list(re.finditer(_LEADING_TAG, name) if series.is_named_by_file else ()):
        point_name = name[tags[-1].end() :].strip(" .:/_-")
        prefix = name[: tags[0].start()] if point_name else ""
        is_fed = re.match(AIR_HANDLER_TAG, tags[0][0]) and re.match(TERMINAL_TAG, tags[-1][0])
        point_name = point_name or name[: tags[-1].start()]
        return NamedSeries(series, point_name, tags[-1][0], prefix, tags[0][0] if is_fed else None)
    label_tags = [match[0] for label in series.labels if (match := re.search(_TAG, label))]
    return NamedSeries(series, name, label_tags[0] if label_tags else None)


def _is_in_own_directory(series: SeriesSummary) -> bool:
    return bool(re.search(_TAG, series.file.parts[-2]) and not re.search(_TAG, series.stem))


def _get_machine_name(item: NamedSeries) -> str:
    if item.tag:
        return f"{item.upstream} {item.tag}" if item.upstream else item.tag
    if item.series.is_named_by_file or _is_in_own_directory(item.series):
        return mask_dates(item.series.file.parts[-2])
    return mask_period(item.series.stem)


def _to_site_name(text: str) -> str:
    """Return `text` as a slug, or "" if it has only dates, numbers and words that any site could use."""
    words = [
        word for word in make_slug(mask_period(text)).split("-") if not re.fullmatch(_GENERIC_WORD, word)
    ]
    is_name = any(len(word) > 1 and not word.isdigit() for word in words) and words != ["unnamed"]
    return "-".join(words) if is_name and not re.search(_TYPE_WORD, text) else ""


def _get_directory_site(item: NamedSeries) -> str:
    parts = item.series.file.parts
    if re.search(_TAG, parts[-2]):
        return _to_site_name(parts[-3]) if len(parts) > 2 else ""
    return "" if item.series.is_named_by_file and not item.tag else _to_site_name(parts[-2])


def _get_column_site(item: NamedSeries) -> str:
    return _to_site_name(item.prefix)


def _get_file_site(item: NamedSeries) -> str:
    match = re.search(_TYPE_WORD, item.series.stem)
    return _to_site_name(item.series.stem[: match.start()]) if match else ""


def _remove_site(name: str) -> str:
    return name[match.start() :] if (match := re.search(_TYPE_WORD, name)) else name


def _are_sites_distinct(
    items: list[NamedSeries], get_site: Callable[[NamedSeries], str], is_one_site: bool
) -> bool:
    """Return whether `get_site` names separate sites, rather than parts or periods of one site's data."""
    sites = [get_site(item) for item in items]
    if len(set(sites) - {""}) < 2:
        return False
    machines: dict[str, dict[str, dict[str, SeriesSummary]]] = defaultdict(lambda: defaultdict(dict))
    for item, site in zip(items, sites, strict=True):
        machines[_to_key(_remove_site(_get_machine_name(item)))][site][item.point_name] = item.series
    repeated = [pair for by_site in machines.values() for pair in combinations(list(by_site.values())[:3], 2)]
    # One machine cannot have two values of a point at one time.
    if any(
        first[name].overlaps(second[name]) for first, second in repeated for name in first.keys() & second
    ):
        return get_site is not _get_file_site or not is_one_site
    # File names repeat a machine's name across sites; other names may split one machine's points.
    return not is_one_site and (get_site is _get_file_site or not repeated)


def _find_building_label_indexes(items: list[NamedSeries]) -> dict[tuple[InputFile, int], int]:
    """For each file with one machine's point twice, return the index of the label in which the two differ."""
    first_labels: dict[tuple[InputFile, int, str, str], tuple[str, ...]] = {}
    indexes = {}
    for item in items:
        file, labels = item.series.file, item.series.labels
        if item.tag in labels[1:]:
            other = first_labels.setdefault((file, len(labels), str(item.tag), item.series.name), labels)
            if differing := [index for index, label in enumerate(labels) if label != other[index]]:
                indexes[file, len(labels)] = differing[0]
    return indexes


def _remove_common_prefix(items: list[NamedSeries]) -> list[NamedSeries]:
    """Remove a prefix that three or more names share, such as the building's, unless it describes a point."""
    names = {item.point_name for item in items}
    segments = zip(*(re.findall(r"[^ .:/_-]*[ .:/_-]", name) for name in names), strict=False)
    prefix = "".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, segments))
    reading = parse_name(prefix)[0]
    if len(names) < 3 or (reading.words and not reading.penalty):
        return items
    return [replace(item, point_name=item.point_name.removeprefix(prefix)) for item in items]
