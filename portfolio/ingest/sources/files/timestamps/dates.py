"""Parses dates in any common format, and infers whether a column has the day or the month first.

Until its whole column has been read, a date is held as a *date code*: days since 1970 if the format is
unambiguous, and otherwise a negative number that packs the date's three fields.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise

from portfolio.config.exports import DateOrder
from portfolio.core.errors import InputError
from portfolio.core.text import normalize_text

NO_DATE = -1
EPOCH = date(1970, 1, 1)
EXCEL_EPOCH = -25569  # 1899-12-30, in days since 1970
EXCEL_SERIAL_RANGE = (20_000, 80_000)  # 1954 to 2119
CENTURY_PIVOT = 69  # two-digit years from here on are in the 1900s, as in POSIX
DATE_ORDERS: tuple[DateOrder, ...] = ("day first", "month first", "year first")
MAX_INVALID_DATE_RATIO = 0.01
MONTH_NAME = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_MONTH_PREFIXES = (
    "jan|ene|gen feb|fév|fev mar|mär|mrz|mrt apr|avr|abr may|mai|mei|mag jun|juin|giu jul|juil|lug "
    "aug|aoû|ago sep|set oct|okt|ott|out nov dec|dez|déc|dic"
)
_IGNORED_WORDS = (
    r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|of|at|de)\b|(?<=\d)(?:st|nd|rd|th)\b|(?<=\d)t$|[年月日]"
)


class AmbiguousDatesError(InputError):
    """Nothing in a column shows whether the day or the month comes first."""


def to_date(epoch_day: int) -> date:
    return EPOCH + timedelta(epoch_day)


@lru_cache(maxsize=2**16)
def parse_date_code(text: str) -> int:
    """Return the date code of `text`, or `NO_DATE`."""
    text = re.sub(_IGNORED_WORDS, " ", normalize_text(text)).strip(" ,:_'")
    if compact := re.fullmatch(r"((?:19|20)\d\d)(\d\d)(\d\d)", text):
        return _to_epoch_day(*map(int, compact.groups()))
    if re.fullmatch(r"\d{5}(\.0*)?", text) and EXCEL_SERIAL_RANGE[0] < float(text) < EXCEL_SERIAL_RANGE[1]:
        return max(int(float(text)) + EXCEL_EPOCH, 0)
    fields = re.findall(r"\d+|[^\W\d_]+", text)
    numbers = [field for field in fields if field.isdecimal()]
    if len(fields) != 3 or len(numbers) < 2 or ":" in text or any(len(n) not in (1, 2, 4) for n in numbers):
        return NO_DATE
    if len(numbers) == 2:
        word = next(field for field in fields if not field.isdecimal())
        months = enumerate(_MONTH_PREFIXES.split(), 1)
        month = next((number for number, prefixes in months if re.match(prefixes, word)), 0)
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
        return _to_epoch_day(int(year), month, int(day)) if len(year) > 1 else NO_DATE
    first, second, third = map(int, numbers)
    if len(numbers[0]) == 4:
        return _to_epoch_day(first, second, third)
    if second > 99 or len(numbers[2]) == 1:
        return NO_DATE
    return -2 - (first * 10**6 + second * 10**4 + third)


def parse_dates(texts: Sequence[str]) -> list[date | None]:
    """Parse a column of dates in one order, ignoring times of day. A cell without a date gives None."""
    resolver = DateResolver()
    resolver.sequence = [parse_date_code(re.sub(r"[ T]\d\d?:\d\d.*", "", text.strip())) for text in texts]
    resolver.row_counts.update(resolver.sequence)
    days = resolver.resolve_codes(None, "write dates as 2026-03-31")
    return [None if days[code] == NO_DATE else to_date(days[code]) for code in resolver.sequence]


class DateResolver:
    """Collects the date codes of one column, and resolves them all in the same order."""

    def __init__(self) -> None:
        self.row_counts: Counter[int] = Counter()  # by code
        self.sequence: list[int] = []  # the first codes, in the order of the rows
        self.order: DateOrder | None = None  # set by `resolve_codes` if the format is ambiguous
        self.unswapped_row_count = 0

    def resolve_codes(self, stated_order: DateOrder | None, hint: str) -> dict[int, int]:
        """Map each code to its day since 1970. Error messages end with `hint`, on how to state the order."""
        ambiguous = [code for code in self.row_counts if code < NO_DATE]
        if not ambiguous:
            return {code: code for code in self.row_counts}
        self.order = order = stated_order or self._infer_order(ambiguous, hint)
        conflicting = [
            code
            for code in ambiguous
            if _resolve_code(code, order) == NO_DATE
            and any(_resolve_code(code, other) > 0 for other in ("day first", "month first"))
        ]
        tolerance = max(0 if stated_order else 1, MAX_INVALID_DATE_RATIO * self.row_counts.total())
        if sum(self.row_counts[code] for code in conflicting) > tolerance:
            reason = "as date_order says" if stated_order else "as other dates are"
            raise InputError(
                f"the date {_format_code(conflicting[0])} is not {order}, {reason}; "
                f"write all dates one way, or {hint}"
            )
        return self._undo_excel_swap({code: _resolve_code(code, order) for code in self.row_counts})

    def _infer_order(self, ambiguous: list[int], hint: str) -> DateOrder:
        """Eliminate orders by invalid dates, then by monotonicity, then by consecutive days."""
        # A two-digit field cannot be a year that lies more than a year ahead.
        horizon = (date.today() - EPOCH).days + 366 if _unpack_fields(ambiguous[0])[2] < 100 else math.inf
        valid_counts = {
            order: sum(self.row_counts[c] for c in ambiguous if 0 <= _resolve_code(c, order) < horizon)
            for order in DATE_ORDERS
        }
        tolerance = 1 if MAX_INVALID_DATE_RATIO * self.row_counts.total() > 1 else 0  # one mistyped row
        orders = [o for o in DATE_ORDERS if valid_counts[o] >= max(valid_counts.values()) - tolerance]
        orders = [o for o in orders if _is_monotonic([_resolve_code(c, o) for c in self.sequence])] or orders
        consecutive = {
            o: _count_consecutive_days(_resolve_code(c, o) for c in self.row_counts) for o in orders
        }
        orders = [order for order in orders if 2 * consecutive[order] >= max(consecutive.values())]
        orders = [order for order in orders if valid_counts[order] == max(valid_counts[o] for o in orders)]
        if "year first" in orders[1:] and len(self.row_counts) == 1:
            orders.remove("year first")  # too rare to justify refusing a one-day file
        for code in ambiguous:
            if len(days := {_resolve_code(code, order) for order in orders} - {NO_DATE}) > 1:
                candidates = " or ".join(f"{to_date(day):%d %B %Y}" for day in sorted(days))
                raise AmbiguousDatesError(f"the date {_format_code(code)} could be {candidates}; {hint}")
        return orders[0]

    def _undo_excel_swap(self, days: dict[int, int]) -> dict[int, int]:
        """Excel, set to the other order, swaps the dates that it can convert and leaves the rest as text."""
        converted = {code: to_date(code) for code in days if code >= 0}
        if not converted or any(day.day > 12 for day in converted.values()):
            return days
        swapped = days | {
            code: _to_epoch_day(day.year, day.day, day.month) for code, day in converted.items()
        }
        if _count_consecutive_days(swapped.values()) <= _count_consecutive_days(days.values()):
            return days
        self.unswapped_row_count = sum(self.row_counts[code] for code in converted)
        return swapped


def _to_epoch_day(year: int, month: int, day: int) -> int:
    """Return days since 1970, or `NO_DATE`. Earlier dates become day 0, which is skipped as an outlier."""
    if year < 100:
        year += 1900 if year >= CENTURY_PIVOT else 2000
    try:
        return max((date(year, month, day) - EPOCH).days, 0)
    except ValueError, OverflowError:
        return NO_DATE


def _unpack_fields(code: int) -> tuple[int, int, int]:
    packed = -2 - code
    return packed // 10**6, packed // 10**4 % 100, packed % 10**4


def _resolve_code(code: int, order: DateOrder) -> int:
    if code >= NO_DATE:
        return code
    first, second, third = _unpack_fields(code)
    if order == "year first":
        return _to_epoch_day(first, second, third)
    return (
        _to_epoch_day(third, second, first) if order == "day first" else _to_epoch_day(third, first, second)
    )


def _format_code(code: int) -> str:
    return "{}/{}/{:02}".format(*_unpack_fields(code))


def _count_consecutive_days(days: Iterable[int]) -> int:
    unique_days = set(days)
    return sum(day + 1 in unique_days for day in unique_days)


def _is_monotonic(days: list[int]) -> bool:
    return len({b > a for a, b in pairwise(day for day in days if day != NO_DATE) if a != b}) < 2
