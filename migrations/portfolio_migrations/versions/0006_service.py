"""The inbox's archived files, the cursors of live sources, and the job kind `pull`."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

OLD_KINDS = "kind IN ('ingest', 'train', 'night', 'run', 'backfill')"
NEW_KINDS = "kind IN ('ingest', 'pull', 'train', 'night', 'run', 'backfill')"


def upgrade() -> None:
    _allow_pull_jobs()
    op.create_table(
        "archived_file",
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("modified_ns", sa.BigInteger(), nullable=False),
        sa.Column("archived_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("path", name=op.f("archived_file_pkey")),
    )
    op.create_table(
        "source_cursor",
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("pulled_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("attempted_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("retry_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("machine", name=op.f("source_cursor_pkey")),
    )


def _allow_pull_jobs() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        op.drop_constraint(op.f("job_kind_known"), "job")
        op.create_check_constraint(op.f("job_kind_known"), "job", NEW_KINDS)
        return
    # Other tables refer to `job`, so it cannot be rebuilt while foreign keys are enforced. This is SQLite's
    # documented procedure for relaxing a CHECK; the tables created afterwards advance the schema version.
    connection.exec_driver_sql("PRAGMA writable_schema = ON")
    connection.execute(
        sa.text(
            "UPDATE sqlite_master SET sql = replace(sql, :old, :new) WHERE type = 'table' AND name = 'job'"
        ),
        {"old": OLD_KINDS, "new": NEW_KINDS},
    )
    connection.exec_driver_sql("PRAGMA writable_schema = RESET")
