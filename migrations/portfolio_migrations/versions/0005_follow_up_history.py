"""Every repair of a fault, acknowledgements that outlast other actions, and digest delivery by address."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "repair",
        sa.Column("fault_id", sa.Text(), primary_key=True),
        sa.Column("repaired_on", sa.Date(), primary_key=True),
    )
    op.execute("INSERT INTO repair SELECT fault_id, repaired_on FROM follow_up WHERE repaired_on IS NOT NULL")
    op.drop_index("follow_up_repaired_on_idx")
    op.add_column(
        "follow_up", sa.Column("acknowledged", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    op.execute("UPDATE follow_up SET acknowledged = (status = 'acknowledged')")
    op.add_column("digest", sa.Column("failed_at", sa.DateTime(timezone=True)))
    op.add_column("digest", sa.Column("delivered_to", sa.JSON()))
    op.execute("UPDATE digest SET failed_at = tried_at WHERE sent_at IS NULL")
    for table, *columns in (
        ("repair", "repaired_on"),
        ("follow_up", "assignee"),
        ("fault", "merged_into"),
        ("fault", "kind", "component", "fault"),
        ("building", "timezone"),
    ):
        op.create_index(f"{table}_{'_'.join(columns)}_idx", table, columns)
