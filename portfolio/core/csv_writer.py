"""CSV that a spreadsheet can open safely."""

import csv
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, TextIO


def write_csv(stream: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    """Write dates as ISO 8601 and None as empty. Escape text that a spreadsheet would run as a formula."""
    cells = ([value if type(value) is float else _format_cell(value) for value in row] for row in rows)
    csv.writer(stream, lineterminator="\n").writerows(cells)


def _format_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return value.isoformat() if isinstance(value, date) else value
