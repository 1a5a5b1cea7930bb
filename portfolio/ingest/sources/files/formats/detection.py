"""Selects the reader for a file from its first bytes."""

from portfolio.config.exports import ExportOptions
from portfolio.core.errors import InputError
from portfolio.ingest.sources.files.discovery import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, InputFile
from portfolio.ingest.sources.files.formats.delimited import DelimitedTable
from portfolio.ingest.sources.files.formats.parquet import ParquetTable
from portfolio.ingest.sources.files.formats.table import Table, check_column_count
from portfolio.ingest.sources.files.formats.workbook import read_sheets

SAMPLE_BYTES = 2**18
PARQUET_MAGIC, ZIP_MAGIC, XLS_MAGIC = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def open_tables(file: InputFile, options: ExportOptions, may_be_truncated: bool = True) -> list[Table]:
    """Open one table per sheet of `file`. With `may_be_truncated`, a last line that looks cut is skipped."""
    with file.open() as stream:
        sample = stream.read(SAMPLE_BYTES)
    tables: list[Table]
    if file.suffix in PARQUET_SUFFIXES or sample.startswith(PARQUET_MAGIC):
        tables = [ParquetTable(file)]
    elif sample.startswith((ZIP_MAGIC, XLS_MAGIC)):
        tables = [*read_sheets(file, options.sheet)]
    elif file.suffix in WORKBOOK_SUFFIXES and sample.lstrip().startswith(b"<"):
        raise InputError("the file is a web page, not a workbook; open it and save it as .xlsx or .csv")
    else:
        tables = [DelimitedTable(file, sample, options, may_be_truncated)]
    for table in tables:
        check_column_count(max(map(len, table.head), default=0))
    return tables
