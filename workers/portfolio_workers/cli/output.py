"""Listings as a table, CSV or JSON, streamed to stdout."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from enum import StrEnum
from itertools import chain, islice
from typing import Annotated, Any

import typer

from portfolio.core.csv_writer import write_csv

WIDTH_SAMPLE_ROW_COUNT = 2000  # a table's widths come from its first rows


class OutputFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[OutputFormat, typer.Option("--format", case_sensitive=False)]
Rows = Iterable[Sequence[Any]]


def print_listing(columns: Sequence[str], rows: Rows, output_format: OutputFormat) -> None:
    {OutputFormat.table: _print_table, OutputFormat.csv: _print_csv, OutputFormat.json: _print_json}[
        output_format
    ](columns, rows)
    sys.stdout.flush()


def _print_json(columns: Sequence[str], rows: Rows) -> None:
    encode = json.JSONEncoder(default=lambda value: value.isoformat(), ensure_ascii=False).encode
    sys.stdout.write("[")
    for index, row in enumerate(rows):
        sys.stdout.write((",\n" if index else "\n") + encode(dict(zip(columns, row, strict=True))))
    sys.stdout.write("\n]\n")


def _print_csv(columns: Sequence[str], rows: Rows) -> None:
    write_csv(sys.stdout, chain([columns], rows))


def _print_table(columns: Sequence[str], rows: Rows) -> None:
    lines = ([_format_cell(value) for value in row] for row in chain([columns], rows))
    first_lines = list(islice(lines, WIDTH_SAMPLE_ROW_COUNT))
    widths = [max(map(len, column)) for column in zip(*first_lines, strict=True)]
    for line in chain(first_lines, lines):
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return str(round(value, 3))
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    text = value.isoformat() if isinstance(value, date) else "" if value is None else str(value)
    return text if text.isprintable() else repr(text)
