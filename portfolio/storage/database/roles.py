"""The Postgres role for analysts: it reads the views, and queues and cancels backfills."""

from psycopg import sql
from sqlalchemy import Connection, text

ANALYST_ROLE = "portfolio_analyst"
VIEWS = ("open_faults", "fault_intervals", "series", "coverage", "model_scores", "runs", "equipment")


def grant_analyst_role(connection: Connection, role: str = ANALYST_ROLE) -> None:
    """Create `role` if it is missing, and grant its privileges. It has no login of its own."""
    cursor, name = connection.connection.cursor(), sql.Identifier(role)
    if not connection.scalar(text("SELECT 1 FROM pg_roles WHERE rolname = :role"), {"role": role}):
        cursor.execute(sql.SQL("CREATE ROLE {} NOLOGIN").format(name))
    schema = sql.Identifier(connection.execute(text("SELECT current_schema()")).scalar_one())
    cursor.execute(sql.SQL("GRANT USAGE ON SCHEMA {} TO {}").format(schema, name))
    cursor.execute(sql.SQL(f"GRANT SELECT ON {', '.join(VIEWS)} TO {{}}").format(name))
    cursor.execute(sql.SQL("GRANT EXECUTE ON FUNCTION queue_backfill, cancel_backfill TO {}").format(name))
