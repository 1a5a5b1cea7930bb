"""The cursors of live sources: how far each machine has been pulled, and how its last pull ended."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import Connection, select

from portfolio.storage.database.engine import upsert_rows
from portfolio.storage.database.service_schema import source_cursor


@dataclass
class SourceCursor:
    machine: str
    fingerprint: str
    pulled_until: datetime | None = None
    attempted_at: datetime | None = None
    retry_at: datetime | None = None
    error: str | None = None


def load_cursors(connection: Connection) -> dict[str, SourceCursor]:
    """Return the cursors by machine id."""
    return {row.machine: SourceCursor(**row._asdict()) for row in connection.execute(select(source_cursor))}


def save_cursors(connection: Connection, cursors: Iterable[SourceCursor]) -> None:
    upsert_rows(connection, source_cursor, [asdict(cursor) for cursor in cursors])
