"""Parquet files."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile

from portfolio.core.errors import InputError
from portfolio.ingest.sources.batches import Batch
from portfolio.ingest.sources.files.discovery import InputFile, check_size
from portfolio.ingest.sources.files.formats.table import (
    BATCH_CELLS,
    HEAD_ROWS,
    ColumnIndexes,
    Row,
    check_column_count,
    format_rows,
)

MAX_PARQUET_CELLS = 10**9


class ParquetTable:
    sheet = separator = ""
    has_unscaled_percent = False

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self.skipped_rows: Counter[str] = Counter()
        self.head: list[Row] = [[]]
        for batch in islice(self._read_batches(None, HEAD_ROWS), 1):
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            self.head += format_rows(list(rows))

    def iter_batches(self, first_row: int, width: int, columns: ColumnIndexes) -> Iterator[Batch]:
        for batch in self._read_batches(columns, BATCH_CELLS // len(columns)):
            yield {index: batch[self.head[0][index]] for index in columns}

    def _read_batches(self, columns: ColumnIndexes | None, batch_size: int) -> Iterator[pa.RecordBatch]:
        try:
            with self._file.open() as stream:
                parquet = ParquetFile(stream, pre_buffer=False)
                metadata, self.head[0] = parquet.metadata, parquet.schema_arrow.names
                check_column_count(metadata.num_columns)
                if metadata.num_rows * metadata.num_columns > MAX_PARQUET_CELLS:
                    raise InputError(
                        f"the file is over the limit of {MAX_PARQUET_CELLS:,} cells; export a shorter period"
                    )
                row_groups = map(metadata.row_group, range(metadata.num_row_groups))
                check_size(sum(group.total_byte_size for group in row_groups))
                names = None if columns is None else [self.head[0][index] for index in columns]
                yield from parquet.iter_batches(batch_size, columns=names, use_threads=False)
        except pa.ArrowException as error:
            raise InputError(f"the file cannot be read as Parquet: {error}") from None
