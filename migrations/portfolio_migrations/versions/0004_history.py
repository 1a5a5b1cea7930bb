"""Model validity periods, stored labels, workspace ownership, renames and calibration scores."""

from collections import defaultdict
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

STATUSES = ("healthy", "faulty", "off", "not_assessed", "failed")

model = sa.table(
    "model",
    *map(sa.column, ("id", "machine", "job_id", "in_use")),
    sa.column("baseline_days", sa.JSON()),
)
evidence = sa.table("evidence", sa.column("machine"), sa.column("day", sa.Date()), sa.column("model_id"))


def upgrade() -> None:
    op.add_column("building", sa.Column("latest_day", sa.Date()))
    op.add_column("model_score", sa.Column("calibration_offset", sa.Double()))
    op.add_column("model_score", sa.Column("calibration_std", sa.Double()))
    op.add_column("model_score", sa.Column("calibration_note", sa.Text(), server_default="", nullable=False))
    model_period = op.create_table(
        "model_period",
        sa.Column("machine", sa.Text(), _refer_to("machine", "machine"), primary_key=True),
        sa.Column("first_day", sa.Date(), primary_key=True),
        sa.Column("model_id", sa.Text(), _refer_to("model", "model_id")),
        sa.Column("reference_id", sa.Text(), _refer_to("model", "reference_id")),
        sa.Column("reference_inputs", sa.Text()),
        sa.CheckConstraint(
            "(model_id IS NULL) = (reference_id IS NULL)", name=op.f("model_period_model_has_reference")
        ),
    )
    op.create_table(
        "label",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("component", sa.Text()),
        sa.Column("fault", sa.Text(), nullable=False),
    )
    op.create_index("label_machine_idx", "label", ["machine"])
    op.create_table(
        "workspace",
        sa.Column("store_id", sa.Text(), primary_key=True),
        sa.Column("directory", sa.Text(), nullable=False),
    )
    op.create_table(
        "pending_rename",
        sa.Column("old_name", sa.Text(), primary_key=True),
        sa.Column("new_name", sa.Text(), nullable=False),
        sa.Column("obsolete_model_ids", sa.JSON()),
    )
    op.bulk_insert(model_period, _derive_model_periods(op.get_bind()))
    _set_latest_days()
    _exclude_retired_from_counts()
    if op.get_bind().dialect.name == "postgresql":
        op.get_bind().connection.cursor().execute(
            Path(__file__).with_name("0004_views.sql").read_text("utf-8")
        )


def _refer_to(table: str, column: str) -> sa.ForeignKey:
    return sa.ForeignKey(f"{table}.id", name=f"model_period_{column}_fkey")


def _derive_model_periods(connection: sa.Connection) -> list[dict[str, Any]]:
    """Give each assessed day the model that assessed it, and all later days the model in use."""
    models_by_machine = defaultdict(list)
    query = sa.select(model).where(model.c.machine.is_not(None)).order_by(model.c.job_id)
    for row in connection.execute(query):
        models_by_machine[row.machine].append(row)
    rows = []
    for machine_id, models in models_by_machine.items():
        # Retraining kept the first day of a baseline, so the oldest model with that day is the reference.
        oldest_ids = {min(row.baseline_days): row.id for row in reversed(models)}
        reference_ids = {row.id: oldest_ids[min(row.baseline_days)] for row in models}
        query = sa.select(evidence.c.day, evidence.c.model_id).order_by(evidence.c.day)
        query = query.where(evidence.c.machine == machine_id, evidence.c.model_id.is_not(None))
        days = [tuple(row) for row in connection.execute(query)]
        in_use_id = next((row.id for row in models if row.in_use), None)
        days.append((days[-1][0] + timedelta(1) if days else date.min, in_use_id))
        for index, (model_id, group) in enumerate(groupby(days, key=lambda day: day[1])):
            first_day = next(group)[0] if index else date.min
            ids = {"model_id": model_id, "reference_id": reference_ids.get(model_id)}
            rows.append({"machine": machine_id, "first_day": first_day} | ids)
    return rows


def _set_latest_days() -> None:
    op.execute(
        "UPDATE building SET latest_day ="
        " (SELECT max(e.day) FROM evidence e JOIN machine m ON m.id = e.machine"
        " WHERE m.building = building.name AND e.revision > 0 AND e.day <= CURRENT_DATE)"
    )
    op.execute(
        "UPDATE building SET latest_day = last_night WHERE latest_day IS NULL OR latest_day < last_night"
    )


def _exclude_retired_from_counts() -> None:
    counts = ", ".join(
        f'"{status}" = (SELECT count(*) FROM machine_day d JOIN machine m ON m.id = d.machine'
        " WHERE m.building = building_day.building AND d.day = building_day.day AND NOT m.retired"
        f" AND d.status = '{status}')"
        for status in STATUSES
    )
    op.execute(
        f"UPDATE building_day SET {counts} WHERE building IN (SELECT building FROM machine WHERE retired)"
    )
