"""Alembic migrations of the results database. A file in versions/ is named for its revision: 0001_….py."""

from pathlib import Path

from sqlalchemy import Connection
lazy from alembic import command, config

FOLDER = Path(__file__).parent


def list_revisions() -> list[str]:
    """Every schema version, oldest first."""
    return sorted(path.name.partition("_")[0] for path in FOLDER.glob("versions/[0-9]*.py"))


def upgrade(connection: Connection) -> None:
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(settings, "head")
