"""CSV and other delimited text. Arrow parses regular blocks of lines, and the `csv` module the others."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv

from portfolio.config.exports import ExportOptions
from portfolio.core.errors import InputError
from portfolio.core.text import detect_encoding
from portfolio.ingest.sources.batches import Batch
from portfolio.ingest.sources.files.discovery import InputFile, check_size
from portfolio.ingest.sources.files.formats.table import (
    HEAD_ROWS,
    MAX_COLUMNS,
    ColumnIndexes,
    Row,
    build_batch,
    trim_row,
)

MAX_LINE_LENGTH = 2**20
HEAD_LENGTH, BLOCK_LENGTH = 2**20, 4 * 2**20  # characters
SEPARATORS = "\t;|,"  # the first wins a tie, since commas also occur in numbers
SAMPLE_LINES = 100
DOS_END_OF_FILE = "\x1a"
TOO_MANY_CELLS = "with more cells than the header"
TRUNCATED = "cut off at the end of the file"
RARE_FORMAT_RATIO = 0.02
MIN_ROWS_FOR_MIXED_FORMATS = 20

_QUOTED_LINE = re.compile(r'(?m)^"((?:[^"\n]|"")*+)"$')


class DelimitedTable:
    sheet = ""
    has_unscaled_percent = False

    def __init__(
        self, file: InputFile, sample: bytes, options: ExportOptions, may_be_truncated: bool
    ) -> None:
        self._file, self._may_be_truncated = file, may_be_truncated
        self.skipped_rows: Counter[str] = Counter()
        # Padding at the end of a file is not part of its text.
        self._encoding = options.encoding or detect_encoding(sample.rstrip(b"\0\x1a"))
        if not self._encoding:
            raise InputError("the file is not a CSV, Excel or Parquet file")
        with self._open_text() as stream:
            lines = _read_block(stream, HEAD_LENGTH).removeprefix("\ufeff").split("\n")
        self._has_quoted_lines = _has_quoted_lines(lines)
        self.separator = options.separator or _detect_separator([*map(self._unquote_lines, lines)])
        lines = lines[: HEAD_ROWS + max(line.count(self.separator) for line in lines[-20:])]
        rows = list(self._parse_rows(self._clean_text("\n".join(lines))))
        self.head = [trim_row(cells) for cells, _ in rows]
        self._row_offsets = [0, *(line_count for _, line_count in rows)]  # in lines

    def iter_batches(self, first_row: int, width: int, columns: ColumnIndexes) -> Iterator[Batch]:
        compressed_size = self._file.path.stat().st_size if self._file.suffix == ".gz" else None
        size, previous_text = 0, ""
        with self._open_text() as stream:
            for _ in range(self._row_offsets[first_row]):
                stream.readline()
            while block := _read_block(stream, BLOCK_LENGTH):
                check_size(size := size + len(block), compressed_size=compressed_size)
                text = self._clean_text(block)
                if self._may_be_truncated and not block.endswith(("\n", DOS_END_OF_FILE)):
                    text = self._drop_truncated_line(text, previous_text)
                yield self._parse_with_arrow(text, width, columns) or self._parse_with_csv(
                    text, width, columns
                )
                previous_text = text

    @contextmanager
    def _open_text(self) -> Iterator[TextIO]:
        with self._file.open() as raw, io.TextIOWrapper(raw, self._encoding, errors="replace") as stream:
            yield stream

    def _create_reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)

    def _split_line(self, line: str) -> Row:
        return next(self._create_reader([line[: csv.field_size_limit()]]), [])

    def _unquote_lines(self, text: str) -> str:
        if not self._has_quoted_lines:
            return text
        return _QUOTED_LINE.sub(lambda line: line[1].replace('""', '"'), text)

    def _clean_text(self, text: str) -> str:
        """Undo Excel's ="1" escapes, and remove the commas from Niagara's unquoted {down,stale} flags."""
        text = self._unquote_lines(text.removesuffix(DOS_END_OF_FILE))
        if "=" in text:
            text = re.sub(rf'(?m)(^|{re.escape(self.separator)})=(?="[^"\n]*")', r"\1", text)
        if "{" in text:
            text = re.sub(r"\{[\w ]+,[\w ,]+\}", lambda flags: flags[0].replace(",", " "), text)
        return text

    def _drop_truncated_line(self, text: str, previous_text: str) -> str:
        """Remove the last line of `text`, which has no line break, if it looks cut off."""
        *earlier_lines, last_line = (previous_text + text).rsplit("\n", SAMPLE_LINES)
        earlier_rows = [self._split_line(line) for line in earlier_lines[1 - SAMPLE_LINES :] if line]
        if not last_line.strip() or not _is_truncated(self._split_line(last_line), earlier_rows):
            return text
        self.skipped_rows[TRUNCATED] += 1
        return text.removesuffix(last_line)

    def _parse_with_arrow(self, text: str, width: int, columns: ColumnIndexes) -> Batch | None:
        """Parse a block whose lines are rows of equal length. Return None for any other block."""
        data = text.encode()
        has_quotes = b'"' in data
        if has_quotes and f'{self.separator} "'.encode() in data:  # Arrow keeps a quote after a space
            return None
        names = [str(index) for index in range(len(self._split_line(text.partition("\n")[0])))]
        if not width <= len(names) <= MAX_COLUMNS:
            return None
        extra_names = names[width:]
        types = dict.fromkeys([names[index] for index in columns] + extra_names, pa.string())
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=MAX_LINE_LENGTH),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        has_multiline_cells = has_quotes and len(table) < data.count(b"\n")
        has_extra_cells = any(cell.strip() for name in extra_names for cell in table[name].unique().tolist())
        if has_multiline_cells or has_extra_cells:
            return None
        return {index: table[str(index)].combine_chunks() for index in columns}

    def _parse_with_csv(self, text: str, width: int, columns: ColumnIndexes) -> Batch:
        rows = [trim_row(cells) for cells, _ in self._parse_rows(text.removesuffix("\n"))]
        fitting_rows = [row for row in rows if len(row) <= width]
        self.skipped_rows[TOO_MANY_CELLS] += len(rows) - len(fitting_rows)
        return build_batch(fitting_rows, columns)

    def _parse_rows(self, text: str) -> Iterator[tuple[Row, int]]:
        """Yield each row of `text` with the number of lines consumed so far."""
        lines, line_count = text.split("\n"), 0
        _check_line_length(max(map(len, lines)))
        while line_count < len(lines):
            start = line_count
            remaining = (lines[index] + "\n" for index in range(start, len(lines)))
            reader = self._create_reader(remaining, strict=True)
            try:
                for cells in reader:
                    line_count = start + reader.line_num
                    yield cells, line_count
            except csv.Error:  # an unbalanced quote affects its own line only
                line_count += 1
                yield self._split_line(lines[line_count - 1]), line_count


def _read_block(stream: TextIO, length: int) -> str:
    """Read `length` characters, and the rest of the line in which they end."""
    block, line_end = stream.read(length), stream.readline(MAX_LINE_LENGTH)
    _check_line_length(len(line_end))
    return block + line_end


def _check_line_length(length: int) -> None:
    if length >= MAX_LINE_LENGTH:
        raise InputError(
            f"a line is over the limit of {MAX_LINE_LENGTH >> 20} MB; check that the file has one row a line"
        )


def _is_truncated(row: Row, earlier_rows: list[Row]) -> bool:
    """Return whether `row` has fewer cells than all `earlier_rows`, or a last cell that stops early.

    A cell stops early if its format (`9` for `1`) is rare in its column, and is the start of another format
    there (`99.99` for `15.91`).
    """
    if earlier_rows and len(row) < min(map(len, earlier_rows)):
        return True
    last_index = len(row) - 1
    cells = (earlier[last_index] for earlier in earlier_rows if len(earlier) > last_index)
    formats = Counter(re.sub(r"\d", "9", cell) for cell in cells)
    last_format = re.sub(r"\d", "9", row[-1])
    is_established = len(formats) == 1 or formats.total() >= MIN_ROWS_FOR_MIXED_FORMATS
    is_rare = formats[last_format] <= RARE_FORMAT_RATIO * formats.total()
    return is_established and is_rare and any(f != last_format and f.startswith(last_format) for f in formats)


def _has_quoted_lines(lines: list[str]) -> bool:
    """Return whether whole lines are in quotes, as when Excel saves a file that it opened as one column."""
    sample = [line for line in lines[-SAMPLE_LINES:] if line]
    quoted_count = sum(bool(_QUOTED_LINE.match(line) and set(line) & set(SEPARATORS)) for line in sample)
    return 2 * quoted_count > len(sample)


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that the most `lines` hold equally often.

    `csv.Sniffer` fails on title rows, and prefers the comma in files with decimal commas.
    """
    if stated := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE):
        return stated[1]
    last_lines = islice(filter(str.strip, reversed(lines)), SAMPLE_LINES)
    unquoted = [re.sub(r'"[^"]*"|\{[^}]*\}', "", line) for line in last_lines]
    scores = {
        separator: max(Counter(line.count(separator) for line in unquoted if separator in line).values())
        for separator in SEPARATORS
        if any(separator in line for line in unquoted)
    }
    # Scores within 20% are a tie, since titles and footers add a few lines to either side.
    return next((key for key, score in scores.items() if score >= 0.8 * max(scores.values())), ",")
