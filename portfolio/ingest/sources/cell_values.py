"""Parsing of value cells. An empty cell becomes NaN, and one without a valid value `INVALID_SAMPLE`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from portfolio.core.text import normalize_identifier, normalize_text
from portfolio.core.timeseries import FloatArray
from portfolio.core.units import Unit, find_common_unit
from portfolio.ingest.sources.batches import cast_to_text, factorize_cells
from portfolio.ingest.sources.quality import BAD_WORDS, OPC_GOOD, Quality, classify_quality, split_words
from portfolio.storage.telemetry.forward_fill import INVALID_SAMPLE

_ON_WORDS = (
    "on true yes active run running occupied occ enabled enable open start started bypass "
    "ein an wahr marche vrai"
)
_OFF_WORDS = (
    "off false no inactive stop stopped unoccupied unocc notoccupied notrunning disable disabled closed "
    "close standby aus falsch arrêt faux"
)
STATE_WORDS = dict.fromkeys(_ON_WORDS.split(), 1.0) | dict.fromkeys(_OFF_WORDS.split(), 0.0)
SENTINELS = (-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -32767, -32768, -888.88)
MAX_MAGNITUDE = 1e30  # loggers write the largest float for "no value"
MAX_REPORTED_CELLS = 20  # distinct invalid cells per batch; the rest are counted under OTHER_TEXT
OTHER_TEXT = "other text"

_NUMBER = r"[-+]?(?:\d(?:[\d.,']| \d{3})*|[.,]\d+)(?:[eE][-+]?\d+)?"
_CELL = rf"(?s)^[\s']*(?P<number>{_NUMBER})?\s*(?P<suffix>.*)$"
_ACCOUNTING_NEGATIVE = r"^\s*(?:\((\d[\d.,]*)\)|(\d[\d.,]*)-)\s*$"  # (7.2) and 7.2-
_STATE = "|".join(STATE_WORDS)
# In "On (1)" and "2 - Unoccupied", the word is read and the code is dropped.
_CODED_STATE = rf"(?i)^\s*(?:({_STATE}) ?\(\d\)|\d ?[-:=(] ?({_STATE})\)?)\s*$"
_ERROR_SUFFIX = r"err|n/?a|nan|nodata"  # after a number, these invalidate it
_GROUPED_NUMBER = r"^[-+]?[1-9]\d{{0,2}}([{0} ']\d{{3}})+([{1}]\d*)?$"


def detect_decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """Return the decimal mark of a sample of `cells`, or None. 1,234 and 1.234 are ambiguous."""
    votes: Counter[str] = Counter()
    for cell in cells:
        match = re.match(r"[-+]?(\d[\d.,]*)([.,])(\d+)(?![\d.,:/-])", cell)
        if match and match[2] not in match[1] and "e" not in cell[match.end() :][:1]:
            may_group_thousands = len(match[3]) == 3 and re.fullmatch(r"[1-9]\d{0,2}", match[1])
            votes[match[2]] += not may_group_thousands
    mark, count = max(votes.items(), key=lambda vote: vote[1], default=(None, 0))
    return mark if count else "," if separator == ";" and "," in votes else None


def is_reading(cell: str) -> bool:
    """Return whether `cell` is a number, with or without a unit, or a state word."""
    text = re.sub(_CODED_STATE, r"\1\2", re.sub(_ACCOUNTING_NEGATIVE, r"-\1\2", normalize_text(cell)))
    match = re.match(_CELL, text)
    suffix = re.sub(r"\{.*", "", match["suffix"]).strip() if match else ""
    if match and match["number"]:
        return not suffix or bool(find_common_unit(suffix) or re.fullmatch(r"[^\W\d_][^\d]{0,7}", suffix))
    return normalize_identifier(suffix) in STATE_WORDS


def coalesce_values(cells: pa.Array, other_cells: pa.Array) -> pa.Array:
    """Merge two columns for values of different types. In each row, the unused one is empty, null or 0."""
    cells, other_cells = cast_to_text(cells), cast_to_text(other_cells)
    is_null = pc.match_substring_regex(cells, r"(?i)^\s*(null|nan|none|n/?a|\\N|-)?\s*$")
    is_zero = pc.match_substring_regex(cells, r"^\s*0([.,]0*)?\s*$")
    texts, indexes = factorize_cells(pc.if_else(is_zero, other_cells, ""))
    replaces_zero = pa.array([is_reading(text) for text in texts.to_pylist()], pa.bool_()).take(indexes)
    replaces_null = pc.and_(is_null, pc.not_equal(other_cells, ""))
    return pc.if_else(pc.or_(replaces_null, replaces_zero), other_cells, cells)


@dataclass
class ValueParser:
    """Parses the cells of one series, and records their units and the reasons for invalid samples."""

    decimal_mark: str | None = None
    missing_values: tuple[float, ...] = ()
    good_quality: tuple[str, ...] = ()  # codes that the user declares good
    states: dict[str, float] = field(default_factory=dict)  # by normalized word or code
    on_value: float | None = 1.0  # the value of On and Open; None makes state words invalid
    has_opc_codes: bool = False
    unit: Unit | None = None  # of the parsed values: the header's, or else the first that a cell states
    cell_units: set[Unit] = field(default_factory=set)
    invalid_counts: Counter[str] = field(default_factory=Counter)  # by reason
    unknown_quality: set[str] = field(default_factory=set)
    ambiguous_cell: str | None = None  # such as 1,234

    def parse_cells(
        self, cells: pa.Array, quality_columns: Sequence[pa.Array] = (), row_unit: Unit | None = None
    ) -> FloatArray:
        """Return `cells` as float32 in `self.unit`. `row_unit` is what a column of units states for them."""
        values = None if self.states else self._parse_numeric_cells(cells)
        if values is None:
            texts, indexes = factorize_cells(cast_to_text(cells))
            values = self._parse_text_cells(texts, np.bincount(indexes, minlength=len(texts)), row_unit)
            values = values[indexes]
        else:
            values = self._convert_unit(self._reject_sentinels(values), row_unit)
        for codes in quality_columns:
            values = self._apply_quality(values, codes)
        return values

    def _apply_quality(self, values: FloatArray, codes: pa.Array) -> FloatArray:
        unique_codes, indexes = factorize_cells(cast_to_text(codes))
        texts = [text.strip() for text in unique_codes.to_pylist()]
        self.has_opc_codes |= OPC_GOOD in texts
        declared_good = set(map(normalize_text, self.good_quality))
        for index, text in enumerate(texts):
            quality = classify_quality(text, self.has_opc_codes)
            if quality is Quality.GOOD or normalize_text(text) in declared_good:
                continue
            if quality is Quality.EVENT:
                values = np.where(indexes == index, np.float32(np.nan), values)
                continue
            if quality is Quality.UNKNOWN:
                self.unknown_quality.add(text)
            reason = f"{'flagged' if quality is Quality.BAD else 'unknown quality'} {text!r:.30}"
            values = self._reject_rows(values, (indexes == index) & np.isfinite(values), reason)
        return values

    def _reject_sentinels(self, values: FloatArray, counts: np.ndarray | None = None) -> FloatArray:
        if self.missing_values or np.fmin.reduce(values, initial=0) < max(SENTINELS) + 1:
            for sentinel in np.array(SENTINELS + self.missing_values, np.float32):
                values = self._reject_rows(values, values == sentinel, f"placeholder {sentinel:g}", counts)
        return values

    def _reject_rows(
        self, values: FloatArray, mask: np.ndarray, reason: str, counts: np.ndarray | None = None
    ) -> FloatArray:
        """Invalidate `values` where `mask` is set. `counts` is the number of rows that each stands for."""
        if not mask.any():
            return values
        self.invalid_counts[reason] += int(mask.sum() if counts is None else counts[mask].sum())
        return np.where(mask, np.float32(INVALID_SAMPLE), values)

    def _convert_unit(self, values: FloatArray, unit: Unit | None) -> FloatArray:
        """Convert `values` from `unit` to `self.unit`. Validation refuses units that cannot be converted."""
        if unit is None or not np.isfinite(values).any():
            return values
        self.cell_units.add(unit)
        self.unit = self.unit or unit
        if unit == self.unit or unit.quantity != self.unit.quantity:
            return values
        converted = self.unit.from_stored(unit.to_stored(values.astype(float)))
        return np.where(np.isfinite(values), converted, values).astype(np.float32)

    def _parse_numeric_cells(self, cells: pa.Array) -> FloatArray | None:
        """Cast a column of only numbers and empty cells. Return None for any other column."""
        if pa.types.is_string(cells.type):
            if self.decimal_mark == ",":
                return None
            if not pc.min(lengths := pc.binary_length(cells)).as_py():
                cells = pc.if_else(pc.equal(lengths, 0), None, cells)
        elif not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
            return None
        try:
            cells[:100].cast(pa.float32(), safe=False)  # fail early: a failing cast scans the whole column
            values = cells.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None
        if values.min(initial=0) > -MAX_MAGNITUDE and values.max(initial=0) < MAX_MAGNITUDE:
            return values
        if np.count_nonzero(np.isnan(values)) > cells.null_count:
            return None  # a cell that says "NaN" is invalid, not empty
        return self._reject_rows(values, np.abs(values) >= MAX_MAGNITUDE, "infinite")

    def _parse_text_cells(self, texts: pa.Array, counts: np.ndarray, row_unit: Unit | None) -> FloatArray:
        """Parse the unique cells `texts`, each of which occurs `counts` times."""
        if not pc.all(pc.string_is_ascii(texts)).as_py():
            texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
        signed = pc.replace_substring_regex(texts, _ACCOUNTING_NEGATIVE, r"-\1\2")
        parts = pc.extract_regex(pc.replace_substring_regex(signed, _CODED_STATE, r"\1\2"), _CELL)
        numbers = self._map_state_codes(self._parse_numbers(parts.field("number")))
        has_number = pc.not_equal(parts.field("number"), "").to_numpy(zero_copy_only=False)
        suffixes, suffix_indexes = factorize_cells(parts.field("suffix"))
        # Each distinct suffix is parsed once after a number and once alone.
        forms, form_indexes = np.unique(2 * suffix_indexes + has_number, return_inverse=True)
        parsed = [self._parse_suffix(suffixes[form // 2].as_py(), bool(form % 2)) for form in forms.tolist()]
        addends = np.array([addend for addend, _ in parsed], np.float32)
        values: FloatArray = np.where(has_number, numbers, 0).astype(np.float32) + addends[form_indexes]
        values[np.abs(values) >= MAX_MAGNITUDE] = INVALID_SAMPLE
        self._count_invalid_cells(texts, counts, np.flatnonzero(values == INVALID_SAMPLE))
        values = self._reject_sentinels(values, counts)
        units = [unit or row_unit for _, unit in parsed]
        for unit in dict.fromkeys(filter(None, units)):
            mask = np.array([candidate == unit for candidate in units])[form_indexes]
            values[mask] = self._convert_unit(values[mask], unit)
        return values

    def _count_invalid_cells(self, texts: pa.Array, counts: np.ndarray, indexes: np.ndarray) -> None:
        for index in indexes[:MAX_REPORTED_CELLS].tolist():
            self.invalid_counts[f"{texts[index].as_py().strip()!r:.30}"] += int(counts[index])
        if len(indexes) > MAX_REPORTED_CELLS:
            self.invalid_counts[OTHER_TEXT] += int(counts[indexes[MAX_REPORTED_CELLS:]].sum())

    def _map_state_codes(self, numbers: FloatArray) -> FloatArray:
        mapped = numbers
        for code, value in self.states.items():
            if code.isdigit():  # compared with the original numbers, so that 1 and 2 can swap
                mapped = np.where(numbers == int(code), value, mapped)
        return mapped

    def _parse_suffix(self, suffix: str, follows_number: bool) -> tuple[float, Unit | None]:
        """Parse the text after a number, or in place of one, as an addend to the number and a unit."""
        text, _, flags = suffix.strip().partition("{")
        if flags and not (self._has_good_flags(flags) and (text or follows_number)):
            return INVALID_SAMPLE, None
        if not text:
            return 0.0 if follows_number else np.nan, None
        if not follows_number:
            word = normalize_identifier(text)
            is_state = self.on_value and word in STATE_WORDS
            default = (self.on_value or 0) * STATE_WORDS[word] if is_state else INVALID_SAMPLE
            return self.states.get(word, default), None
        if re.fullmatch(_ERROR_SUFFIX, normalize_text(text)):
            return INVALID_SAMPLE, None
        if unit := find_common_unit(text):
            return 0.0, unit
        is_unknown_unit = re.fullmatch(r"[^\W\d_°][^\d\s]{0,7}|°", text.strip())
        return 0.0 if is_unknown_unit and not split_words(text) & BAD_WORDS else INVALID_SAMPLE, None

    def _has_good_flags(self, flags: str) -> bool:
        """Check Niagara's flags within a cell, as in `55 °F {ok} @ 10`. `flags` follows the first brace."""
        code = flags.partition("}")[0]
        if normalize_text(code) in map(normalize_text, self.good_quality):
            return True
        if (quality := classify_quality(code)) is Quality.UNKNOWN:
            self.unknown_quality.add(code)
        return quality is Quality.GOOD

    def _parse_numbers(self, texts: pa.Array) -> FloatArray:
        decimal, thousands = (",", ".") if self.decimal_mark == "," else (".", ",")
        is_grouped = pc.match_substring_regex(texts, _GROUPED_NUMBER.format(thousands, decimal))
        if pc.any(is_grouped).as_py():
            if self.decimal_mark is None:
                ambiguous = texts.filter(pc.match_substring_regex(texts, r"^[-+]?[1-9]\d{0,2},\d{3}$"))
                self.ambiguous_cell = ambiguous[0].as_py() if len(ambiguous) else self.ambiguous_cell
            texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, f"[{thousands} ']", ""), texts)
        texts = pc.utf8_ltrim(pc.replace_substring(texts, ",", "."), "+")
        is_valid = pc.match_substring_regex(texts, r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        return pc.if_else(is_valid, texts, "inf").cast(pa.float32()).to_numpy()
