"""The tables that track the service's inputs: the inbox and the live sources."""

from sqlalchemy import BigInteger, Column, Table, Text

from portfolio.storage.database.column_types import UtcDateTime
from portfolio.storage.database.schema import define_primary_key, define_required_column, metadata

# Recently archived inbox files. One that changes afterwards was still being uploaded.
archived_file = Table(
    "archived_file",
    metadata,
    define_primary_key("path", Text),  # relative to the inbox, percent-encoded
    define_required_column("size", BigInteger),
    define_required_column("modified_ns", BigInteger),
    define_required_column("archived_at", UtcDateTime),
)

# How far each machine has been pulled. There is no foreign key: a machine without a row is pulled again.
source_cursor = Table(
    "source_cursor",
    metadata,
    define_primary_key("machine", Text),
    define_required_column("fingerprint", Text),  # of the source's name and start, and the point mapping
    Column("pulled_until", UtcDateTime),  # null until a page has been stored
    Column("attempted_at", UtcDateTime),  # the start of the last pull that ended, successfully or not
    Column("retry_at", UtcDateTime),  # set if the source was unavailable then
    Column("error", Text),  # why that pull failed
)
