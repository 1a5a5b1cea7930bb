"""Tests that identify a column's role from its header and a sample of its cells."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from portfolio.config.exports import ExportOptions
from portfolio.core.text import normalize_identifier, normalize_text
from portfolio.core.units import find_common_unit
from portfolio.ingest.sources.cell_values import STATE_WORDS, is_reading
from portfolio.ingest.sources.column_names import split_unit
from portfolio.ingest.sources.files.formats.table import Row
from portfolio.ingest.sources.files.layout.header_rows import (
    VALUE_HEADER,
    find_column_index,
    has_timestamp,
    is_time_header,
)
from portfolio.ingest.sources.files.timestamps.dates import NO_DATE, parse_date_code
from portfolio.ingest.sources.files.timestamps.parsing import (
    NO_OFFSET,
    OFFSET,
    SECOND,
    parse_time_of_day,
    parse_timestamp,
)
from portfolio.ingest.sources.quality import (
    OPC_GOOD,
    Quality,
    classify_quality,
    is_record_type,
    parse_bacnet_flags,
)

MAX_TESTED_CELLS = 30
MIN_LABEL_FILL_RATIO = 0.9

# Patterns for normalized headers.
_OWNER = (
    "equipment|equip|machine|ahu|airhandler|unit|device|asset|system|point|object|tag|sensor|trend|channel"
)
_TYPE = "num(eric|ber)?|float|double|real|analog|int(eger)?|long|bool(ean)?|digital|discrete|enum|state"
_TEXT = "str(ing)?|te?xt|char|display"
LABEL_HEADER = f"{_OWNER}|name|path|variable|metric|param|series|source|building|site|field|measurement|id$"
OWNER_HEADER = f"({_OWNER}|building|site|source|name|id)(name|id|no|number|ref|path|tag|)"
ID_HEADER = f"({_OWNER})(id|no|number|ref)|equipment|machine|ahu|unit|device"
EQUIPMENT_HEADER = "equip|machine|ahu|airhandler|unit|device|asset|building|site|measurement"
AVERAGE_HEADER = "(value)?(avg|average|mean)(value)?"
STATISTIC_HEADER = "(value)?(min|max)(imum)?(value)?|count|samples|std(dev)?"
TYPED_VALUE_HEADER = f"({_TYPE}|{_TEXT}|v)val(ue)?|val(ue)?({_TYPE}|{_TEXT})"
QUALITY_HEADER = r"(status|quality|flags?|reliability|dataintegrity)(tag|flags?|code|detail)?"
MISSING_VALUE_PATTERN = r"^(no |data |n/?a\b|nan$|null$|none$|missing|bad|error|comm|offline|down|[-#?*{])"


class TableSample:
    """A table's header and sampled cells, with the columns that have no role yet."""

    def __init__(self, header: Row, cells: list[Row], timestamps: Row) -> None:
        """`cells` has the non-empty cells of each column, and `timestamps` one cell for each row."""
        self.header, self.cells, self.timestamps = header, cells, timestamps
        self.keys = [normalize_identifier(split_unit(name)[0]) for name in header]
        self.unassigned = [index for index, name in enumerate(header) if name or cells[index]]

    def assign_columns(self, indexes: Iterable[int | None]) -> None:
        assigned = set(indexes)
        self.unassigned = [index for index in self.unassigned if index not in assigned]

    def match_headers(self, pattern: str) -> list[int]:
        """List the unassigned columns whose normalized header matches `pattern`."""
        return [index for index in self.unassigned if re.fullmatch(pattern, self.keys[index])]

    def holds_for_most(self, index: int, predicate: Callable[[str], object]) -> bool:
        cells = self.cells[index][:MAX_TESTED_CELLS]
        return 2 * sum(bool(predicate(cell)) for cell in cells) > len(cells)


def find_time_columns(
    sample: TableSample, time_index: int, options: ExportOptions, timezone: str
) -> list[tuple[int, ...]]:
    """List the timestamp columns, or a (date, time) pair. Some files have a time column for each point."""
    header = sample.header
    if options.time_column:
        return [
            tuple(find_column_index(header, options, "time_column", name) for name in options.time_column)
        ]
    named = [index for index, name in enumerate(header) if index != time_index and is_time_header(name)]
    if all(parse_timestamp(cell, timezone)[SECOND] == 0 for cell in sample.cells[time_index]):
        times = [
            index
            for index in range(len(header))
            if sample.holds_for_most(index, lambda cell: ":" in cell and parse_time_of_day(cell, timezone))
        ]
        times += [i for i in named if sample.holds_for_most(i, lambda cell: parse_date_code(cell) == NO_DATE)]
        if times:
            return [(time_index, min(times, key=lambda index: abs(index - time_index)))]
    others = (i for i in named if sample.holds_for_most(i, lambda cell: has_timestamp([cell], 0, timezone)))
    stems = {i: re.sub(r"\d", "", normalize_identifier(header[i])) for i in sorted([time_index, *others])}
    if len(repeated := [index for index, stem in stems.items() if stem == stems[time_index]]) > 1:
        return [(index,) for index in repeated]
    first_cells = {index: sample.cells[index][0] for index in stems}
    with_offset = (
        index
        for index, cell in first_cells.items()
        if ":" in cell and parse_timestamp(cell, timezone)[OFFSET] != NO_OFFSET
    )
    return [(next(with_offset, time_index),)]


def count_time_digits(sample: TableSample, index: int) -> int:
    """Return the digits in the times of day at `index` if they have no colons, or else 0."""
    cells = sample.cells[index]
    name = re.match("(local|utc)?(time|hour|hora|heure|uhrzeit|zeit)", sample.keys[index])
    if not (name and cells and all(re.fullmatch(r"\d{1,6}", cell) for cell in cells)):
        return 0
    longest = max(map(len, cells))
    if longest <= 2:
        return 2 if name[2].startswith("h") else 0
    return 4 if longest <= 4 else 6


def find_time_suffix_columns(sample: TableSample, timezone: str) -> tuple[int, ...]:
    """Return the column of AM and PM and the column of zones, where the table has them."""

    def has_offset(cell: str) -> bool:
        return (parse_time_of_day(f"12:00 {cell}", timezone) or (0, NO_OFFSET))[1] != NO_OFFSET

    meridiems = [
        index
        for index in sample.unassigned
        if sample.holds_for_most(index, lambda cell: normalize_identifier(cell) in ("am", "pm"))
    ]
    zones = [
        index
        for index in sample.match_headers("(time)?zone|tz|(utc|gmt|tz)offset")
        if sample.holds_for_most(index, has_offset)
        # An unknown zone makes its rows unreadable, where ignoring it would store them at wrong times.
        or (
            sample.keys[index] != "zone"
            and sample.holds_for_most(index, re.compile(r"[A-Z]{3,5}$|\w+/").match)
        )
    ]
    return (*meridiems[:1], *zones[:1])


def find_quality_columns(sample: TableSample, options: ExportOptions) -> dict[int | None, list[int]]:
    """Map each value column to its quality columns. Those under None apply to the main value column."""
    found: dict[int | None, list[int]] = defaultdict(list)
    found[None] = [index for index in sample.unassigned if sample.holds_for_most(index, is_record_type)]
    if options.quality_column:
        found[None].append(find_column_index(sample.header, options, "quality_column"))
        return found
    indexes_by_key = {sample.keys[index]: index for index in sample.unassigned}
    has_value_column = bool(sample.match_headers(f"{VALUE_HEADER}|{TYPED_VALUE_HEADER}"))
    indexes_by_name: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index in sample.unassigned:
        match = re.fullmatch(rf"(.*?)({QUALITY_HEADER})\d*", sample.keys[index])
        if match and match[1] != "trend":  # Niagara's trend flags describe the log, not the value
            is_expected = match[1] in ("", "value", "data", "opc") and has_value_column
            is_expected |= match[3] != "status" and (not match[1] or match[1] in indexes_by_key)
            if _is_quality_column(sample, index, match[3], is_expected):
                indexes_by_name[match[1], match[2]].append(index)
    for (prefix, _), indexes in indexes_by_name.items():
        for index in indexes:  # a repeated header, such as Status, follows each point's column
            found[index - 1 if len(indexes) > 1 else indexes_by_key.get(prefix)].append(index)
    # Niagara writes each status both as a number and as words, which are less ambiguous.
    worded = [i for i in found[None] if sample.keys[i].endswith("tag") and sample.cells[i]]
    sample.assign_columns(found[None])
    found[None] = worded or found[None]
    return found


def is_row_quality_column(sample: TableSample, index: int) -> bool:
    """Return whether a quality column applies to its whole row. "Status" may be the machine's own state."""
    is_bacnet = sample.holds_for_most(index, lambda cell: is_record_type(cell) or parse_bacnet_flags(cell))
    return is_bacnet or sample.keys[index] in ("quality", "qualitycode")


def _is_quality_column(sample: TableSample, index: int, name: str, is_expected: bool) -> bool:
    """A header such as "Fan Status" may also be a point. `is_expected` says that its name leaves no doubt."""

    def is_known_code(cell: str) -> bool:
        is_number = cell.isdigit() and not parse_bacnet_flags(cell)
        return not is_number and classify_quality(cell) is not Quality.UNKNOWN

    cells = sample.cells[index]
    states = {"0", "1", *STATE_WORDS}
    holds_states = set(cells) != {"0"} and all(normalize_identifier(cell) in states for cell in cells)
    holds_values = sample.holds_for_most(index, lambda cell: cell.count("{") and is_reading(cell))
    if not cells or (sample.holds_for_most(index, is_known_code) and not (holds_states or holds_values)):
        return True
    if name == "quality" and OPC_GOOD in cells and all(map(str.isdigit, cells)):
        return True
    return is_expected and not (name == "status" and holds_states)


def find_unit_column(sample: TableSample) -> int | None:
    candidates = sample.match_headers("(eng|engineering|value)?units?|uom")
    return next(
        (i for i in candidates if not sample.cells[i] or any(map(find_common_unit, sample.cells[i]))), None
    )


def find_typed_value_columns(sample: TableSample) -> list[int]:
    """List a historian's value columns for each type, such as Value and StringValue, with text last."""
    plain, typed = sample.match_headers(VALUE_HEADER), sample.match_headers(TYPED_VALUE_HEADER)
    if plain:  # a column named only by its type must be empty wherever the plain one has a value
        free_rows = len(sample.timestamps) - len(sample.cells[plain[0]])
        typed += [i for i in sample.match_headers(f"{_TYPE}|{_TEXT}") if len(sample.cells[i]) <= free_rows]
    indexes = sorted({*plain, *typed}, key=lambda index: (bool(re.search(_TEXT, sample.keys[index])), index))
    return indexes if typed and 1 < len(indexes) == len({sample.keys[index] for index in indexes}) else []


def is_text_column(cells: Row) -> bool:
    """Return whether most distinct `cells` are not values. One of the names may well be "Occupied"."""
    texts = {c for c in cells[:MAX_TESTED_CELLS] if not re.search(MISSING_VALUE_PATTERN, normalize_text(c))}
    return 2 * sum(map(is_reading, texts)) < len(texts)


def find_value_and_label_columns(
    sample: TableSample, options: ExportOptions, typed_main: list[int]
) -> tuple[int | None, list[int]]:
    """Return the only value column, if there is just one, and the columns that label each row."""
    keys, cells, row_count = sample.keys, sample.cells, len(sample.timestamps)
    filled = [index for index in sample.unassigned if len(cells[index]) >= MIN_LABEL_FILL_RATIO * row_count]
    main = typed_main or sample.match_headers(VALUE_HEADER)
    texts = [
        i for i in filled if is_text_column(cells[i]) or _has_label_header(keys[i], cells[i], bool(main))
    ]
    texts = [index for index in texts if not re.search(QUALITY_HEADER, keys[index])]
    ids = [i for i in filled if re.fullmatch(ID_HEADER, keys[i]) and all(map(str.isdigit, cells[i]))]
    named = sorted([index for index in texts if re.search(LABEL_HEADER, keys[index])] + ids)
    numbers = [
        i for i in sample.unassigned if i not in texts + ids and keys[i] not in ("", "id", "no", "index")
    ]
    stated_keys = [key for key in ("machine_column", "point_column") if getattr(options, key)]
    stated = [find_column_index(sample.header, options, key) for key in stated_keys]
    if options.value_column:
        main = [find_column_index(sample.header, options, "value_column")]
    elif not main and len(numbers) == 1 and (stated or named or len(set(sample.timestamps)) < row_count):
        main = numbers
    elif not main and all(re.fullmatch(f"{AVERAGE_HEADER}|{STATISTIC_HEADER}", keys[i]) for i in numbers):
        main = [index for index in numbers if re.fullmatch(AVERAGE_HEADER, keys[index])]
    if len(main) == 1:
        return main[0], stated or _move_point_label_last(
            [i for i in named or texts if i != main[0]], keys, ids
        )
    # Without a telling header, a text column labels equipment only if its cells look like AHU-1.
    tags = [
        i for i in texts if all(re.fullmatch(r"[^\W\d_]\D{0,20}\d[\w.-]{0,9}", cell) for cell in cells[i])
    ]
    return None, stated or [index for index in named if re.fullmatch(OWNER_HEADER, keys[index])] or tags


def _has_label_header(key: str, cells: Row, is_long: bool) -> bool:
    """Labels such as 1A, or Occupied in a long file, look like values, so the header `key` decides."""
    has_numbers = any(re.fullmatch(r"[-+\d.,]+", cell) for cell in cells)
    holds_states = not is_long and all(normalize_identifier(cell) in STATE_WORDS for cell in cells)
    return bool(re.fullmatch(OWNER_HEADER, key)) and not has_numbers and not holds_states


def _move_point_label_last(labels: list[int], keys: list[str], ids: list[int]) -> list[int]:
    """Reorder `labels` so that the point's name comes last, even if the equipment's column follows it."""
    points = [index for index in labels if index not in ids and not re.match(EQUIPMENT_HEADER, keys[index])]
    if points and re.match(EQUIPMENT_HEADER, keys[labels[-1]]):
        return sorted(labels, key=lambda index: index == points[-1])
    return labels
