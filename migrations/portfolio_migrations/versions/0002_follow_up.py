"""Follow-through on faults, settings, accounts and digests."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INSTANT = sa.DateTime(timezone=True)


def _key(name: str, kind: sa.types.TypeEngine) -> sa.Column:
    return sa.Column(name, kind, primary_key=True)


def _required(kind: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _check(condition: str, name: str) -> sa.CheckConstraint:
    return sa.CheckConstraint(condition, name=op.f(name))


def upgrade() -> None:
    op.create_table(
        "follow_up",
        _key("fault_id", sa.Text()),
        sa.Column("status", sa.Text(), server_default="open", nullable=False),
        sa.Column("assignee", sa.Text()),
        sa.Column("snoozed_until", sa.Date()),
        sa.Column("repaired_on", sa.Date()),
        _check("status IN ('open', 'acknowledged', 'repaired', 'false_alarm')", "follow_up_status_known"),
        _check("(status = 'repaired') = (repaired_on IS NOT NULL)", "follow_up_repaired_on_a_day"),
    )
    op.create_table(
        "follow_up_event",
        _key("id", sa.Integer()),
        *_required(INSTANT, "at"),
        *_required(sa.Text(), "fault_id", "actor", "action", "detail", "note"),
    )
    op.create_table(
        "verdict_day",
        _key("fault_id", sa.Text()),
        _key("machine", sa.Text()),
        _key("day", sa.Date()),
        *_required(sa.Text(), "kind", "component", "fault"),
        *_required(sa.Boolean(), "is_real", "joins_baseline"),
        _check("NOT (is_real AND joins_baseline)", "verdict_day_only_false_alarms_join"),
    )
    op.create_table(
        "machine_setting",
        _key("machine", sa.Text()),
        *_required(sa.Double(), "sensitivity"),
        *_required(sa.Text(), "set_by"),
        *_required(INSTANT, "set_at"),
        _check("sensitivity > 0", "machine_setting_sensitivity_is_positive"),
    )
    op.create_table(
        "account",
        _key("name", sa.Text()),
        *_required(sa.Text(), "role", "password_hash"),
        _check("role IN ('viewer', 'editor')", "account_role_known"),
    )
    owner = sa.ForeignKey("account.name", name="credential_account_fkey", ondelete="CASCADE")
    op.create_table(
        "credential",
        _key("token_hash", sa.Text()),
        sa.Column("account", sa.Text(), owner, nullable=False),
        sa.Column("expires_at", INSTANT),
    )
    op.create_table(
        "digest",
        _key("recipient", sa.Text()),
        _key("day", sa.Date()),
        *_required(INSTANT, "tried_at"),
        sa.Column("sent_at", INSTANT),
    )
    for table, *columns in (
        ("follow_up", "repaired_on"),
        ("follow_up_event", "fault_id"),
        ("fault", "machine", "first_day"),
        ("fault", "last_day"),
        ("machine", "retired"),
    ):
        op.create_index(f"{table}_{'_'.join(columns)}_idx", table, columns)
