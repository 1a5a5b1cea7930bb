"""Jobs, models, evidence and results, with the analysts' views on Postgres."""

from pathlib import Path

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0001"
down_revision = None

INSTANT = sa.DateTime(timezone=True)
SAMPLES = sa.LargeBinary().with_variant(ARRAY(sa.REAL), "postgresql")


def upgrade() -> None:
    op.create_table(
        "building",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("last_night", sa.Date(), nullable=True),
        sa.PrimaryKeyConstraint("name", name=op.f("building_pkey")),
    )
    op.create_table(
        "evaluation",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("evaluated_at", INSTANT, nullable=False),
        sa.Column("labels", sa.Text(), nullable=False),
        sa.Column("scores", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("evaluation_pkey")),
    )
    op.create_table(
        "job",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("requested_by", sa.Text(), nullable=True),
        sa.Column("targets", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("first_day", sa.Date(), nullable=True),
        sa.Column("last_day", sa.Date(), nullable=True),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("run_after", INSTANT, nullable=False),
        sa.Column("started_at", INSTANT, nullable=True),
        sa.Column("finished_at", INSTANT, nullable=True),
        sa.Column("attempt", sa.Integer(), server_default="0", nullable=False),
        sa.Column("lease_until", INSTANT, nullable=True),
        sa.Column("done", sa.Integer(), server_default="0", nullable=False),
        sa.Column("total", sa.Integer(), server_default="0", nullable=False),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("message", sa.Text(), server_default="", nullable=False),
        sa.CheckConstraint(
            "(state = 'running') = (lease_until IS NOT NULL)", name=op.f("job_leased_while_running")
        ),
        sa.CheckConstraint(
            "kind IN ('ingest', 'train', 'night', 'run', 'backfill')", name=op.f("job_kind_known")
        ),
        sa.CheckConstraint("origin IN ('direct', 'queue', 'schedule')", name=op.f("job_origin_known")),
        sa.CheckConstraint(
            "state IN ('queued', 'running', 'done', 'failed', 'cancelled')", name=op.f("job_state_known")
        ),
        sa.CheckConstraint("first_day <= last_day", name=op.f("job_days_in_order")),
        sa.PrimaryKeyConstraint("id", name=op.f("job_pkey")),
    )
    op.create_index(
        "job_scheduled_once",
        "job",
        ["kind"],
        unique=True,
        postgresql_where=sa.text("state = 'queued' AND origin = 'schedule' AND attempt = 0"),
        sqlite_where=sa.text("state = 'queued' AND origin = 'schedule' AND attempt = 0"),
    )
    op.create_index(op.f("job_state_kind_idx"), "job", ["state", "kind"])
    op.create_table(
        "service",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("ticked_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("service_pkey")),
    )
    op.create_table(
        "building_day",
        sa.Column("building", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("healthy", sa.Integer(), nullable=False),
        sa.Column("faulty", sa.Integer(), nullable=False),
        sa.Column("off", sa.Integer(), nullable=False),
        sa.Column("not_assessed", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("memory", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["building"], ["building.name"], name=op.f("building_day_building_fkey")),
        sa.PrimaryKeyConstraint("building", "day", name=op.f("building_day_pkey")),
    )
    op.create_index(op.f("building_day_day_idx"), "building_day", ["day"])
    op.create_table(
        "machine",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("building", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("retired", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("trained_at", INSTANT, nullable=True),
        sa.Column("training_note", sa.Text(), server_default="", nullable=False),
        sa.Column("trained_on", sa.BigInteger(), nullable=True),
        sa.Column("caught_up_on", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["building"], ["building.name"], name=op.f("machine_building_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("machine_pkey")),
    )
    op.create_index(op.f("machine_building_idx"), "machine", ["building"])
    op.create_table(
        "unfolded",
        sa.Column("building", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.ForeignKeyConstraint(["building"], ["building.name"], name=op.f("unfolded_building_fkey")),
        sa.ForeignKeyConstraint(["job_id"], ["job.id"], name=op.f("unfolded_job_id_fkey")),
        sa.PrimaryKeyConstraint("building", "job_id", "day", name=op.f("unfolded_pkey")),
    )
    op.create_table(
        "fault",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("cleared_day", sa.Date(), nullable=True),
        sa.Column("merged_into", sa.Text(), nullable=True),
        sa.Column("building", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("machines", sa.JSON(), nullable=False),
        sa.Column("first_day", sa.Date(), nullable=False),
        sa.Column("last_day", sa.Date(), nullable=False),
        sa.Column("days_seen", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("component", sa.Text(), nullable=False),
        sa.Column("fault", sa.Text(), nullable=False),
        sa.Column("start_time", INSTANT, nullable=False),
        sa.Column("end_time", INSTANT, nullable=False),
        sa.Column("magnitude", sa.Double(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("alternative", sa.Text(), nullable=True),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("daily_cost", sa.Double(), nullable=True),
        sa.Column("degree_hours", sa.Double(), nullable=True),
        sa.Column("hours_off_setpoint", sa.Double(), nullable=True),
        sa.Column("total_cost", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "(state = 'cleared') = (cleared_day IS NOT NULL)", name=op.f("fault_cleared_on_a_day")
        ),
        sa.CheckConstraint(
            "kind IN ('sensor', 'mechanical', 'control', 'data')", name=op.f("fault_kind_known")
        ),
        sa.CheckConstraint("state IN ('open', 'cleared', 'withdrawn')", name=op.f("fault_state_known")),
        sa.CheckConstraint("confidence BETWEEN 0 AND 1", name=op.f("fault_confidence_is_a_probability")),
        sa.CheckConstraint("start_time <= end_time", name=op.f("fault_ends_after_start")),
        sa.ForeignKeyConstraint(["building"], ["building.name"], name=op.f("fault_building_fkey")),
        sa.ForeignKeyConstraint(["machine"], ["machine.id"], name=op.f("fault_machine_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("fault_pkey")),
    )
    op.create_index(op.f("fault_building_last_day_idx"), "fault", ["building", "last_day"])
    op.create_index(op.f("fault_state_building_idx"), "fault", ["state", "building"])
    op.create_table(
        "machine_day",
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("running_hours", sa.Double(), nullable=False),
        sa.Column("assessed_hours", sa.Double(), nullable=False),
        sa.Column("sensors_assessed", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "status IN ('healthy', 'faulty', 'off', 'not_assessed', 'failed')",
            name=op.f("machine_day_status_known"),
        ),
        sa.CheckConstraint(
            "running_hours >= 0 AND assessed_hours >= 0", name=op.f("machine_day_hours_not_negative")
        ),
        sa.ForeignKeyConstraint(["machine"], ["machine.id"], name=op.f("machine_day_machine_fkey")),
        sa.PrimaryKeyConstraint("machine", "day", name=op.f("machine_day_pkey")),
    )
    op.create_index(op.f("machine_day_day_status_machine_idx"), "machine_day", ["day", "status", "machine"])
    op.create_table(
        "model",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=True),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("trained_at", INSTANT, nullable=False),
        sa.Column("in_use", sa.Boolean(), nullable=False),
        sa.Column("baseline_days", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["job.id"], name=op.f("model_job_id_fkey")),
        sa.ForeignKeyConstraint(["machine"], ["machine.id"], name=op.f("model_machine_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("model_pkey")),
    )
    op.create_index(op.f("model_machine_idx"), "model", ["machine"])
    op.create_index(
        "model_one_in_use",
        "model",
        ["machine"],
        unique=True,
        postgresql_where=sa.text("in_use"),
        sqlite_where=sa.text("in_use"),
    )
    op.create_table(
        "evidence",
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Text(), nullable=True),
        sa.Column("classifier_id", sa.Text(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("body", sa.Text(), nullable=False),
        sa.CheckConstraint("(revision IS NULL) = (error IS NOT NULL)", name=op.f("evidence_read_or_failed")),
        sa.ForeignKeyConstraint(["classifier_id"], ["model.id"], name=op.f("evidence_classifier_id_fkey")),
        sa.ForeignKeyConstraint(["job_id"], ["job.id"], name=op.f("evidence_job_id_fkey")),
        sa.ForeignKeyConstraint(["machine"], ["machine.id"], name=op.f("evidence_machine_fkey")),
        sa.ForeignKeyConstraint(["model_id"], ["model.id"], name=op.f("evidence_model_id_fkey")),
        sa.PrimaryKeyConstraint("machine", "day", name=op.f("evidence_pkey")),
    )
    op.create_table(
        "fault_day",
        sa.Column("fault_id", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("building", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("machines", sa.JSON(), nullable=False),
        sa.Column("first_day", sa.Date(), nullable=False),
        sa.Column("last_day", sa.Date(), nullable=False),
        sa.Column("days_seen", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("component", sa.Text(), nullable=False),
        sa.Column("fault", sa.Text(), nullable=False),
        sa.Column("start_time", INSTANT, nullable=False),
        sa.Column("end_time", INSTANT, nullable=False),
        sa.Column("magnitude", sa.Double(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("alternative", sa.Text(), nullable=True),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("daily_cost", sa.Double(), nullable=True),
        sa.Column("degree_hours", sa.Double(), nullable=True),
        sa.Column("hours_off_setpoint", sa.Double(), nullable=True),
        sa.Column("total_cost", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "kind IN ('sensor', 'mechanical', 'control', 'data')", name=op.f("fault_day_kind_known")
        ),
        sa.CheckConstraint("confidence BETWEEN 0 AND 1", name=op.f("fault_day_confidence_is_a_probability")),
        sa.CheckConstraint("start_time <= end_time", name=op.f("fault_day_ends_after_start")),
        sa.ForeignKeyConstraint(["building"], ["building.name"], name=op.f("fault_day_building_fkey")),
        sa.ForeignKeyConstraint(["fault_id"], ["fault.id"], name=op.f("fault_day_fault_id_fkey")),
        sa.ForeignKeyConstraint(["machine"], ["machine.id"], name=op.f("fault_day_machine_fkey")),
        sa.PrimaryKeyConstraint("fault_id", "day", name=op.f("fault_day_pkey")),
    )
    op.create_index(op.f("fault_day_building_day_idx"), "fault_day", ["building", "day"])
    op.create_index(op.f("fault_day_day_idx"), "fault_day", ["day"])
    op.create_table(
        "fault_span",
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("fault_id", sa.Text(), nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("since_day", sa.Date(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("component", sa.Text(), nullable=False),
        sa.Column("fault", sa.Text(), nullable=False),
        sa.Column("start_time", INSTANT, nullable=False),
        sa.Column("end_time", INSTANT, nullable=False),
        sa.Column("magnitude", sa.Double(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("alternative", sa.Text(), nullable=True),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("evidence", sa.JSON(), nullable=False),
        sa.Column("presumed", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("uncertainty", sa.Double(), nullable=True),
        sa.Column("heating_kwh", sa.Double(), nullable=True),
        sa.Column("cooling_kwh", sa.Double(), nullable=True),
        sa.Column("fan_kwh", sa.Double(), nullable=True),
        sa.Column("cost", sa.Double(), nullable=True),
        sa.Column("hours_off_setpoint", sa.Double(), nullable=True),
        sa.Column("degree_hours", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "kind IN ('sensor', 'mechanical', 'control', 'data')", name=op.f("fault_span_kind_known")
        ),
        sa.CheckConstraint("confidence BETWEEN 0 AND 1", name=op.f("fault_span_confidence_is_a_probability")),
        sa.CheckConstraint("start_time <= end_time", name=op.f("fault_span_ends_after_start")),
        sa.ForeignKeyConstraint(["fault_id"], ["fault.id"], name=op.f("fault_span_fault_id_fkey")),
        sa.ForeignKeyConstraint(
            ["machine", "day"],
            ["machine_day.machine", "machine_day.day"],
            name=op.f("fault_span_machine_day_fkey"),
        ),
        sa.PrimaryKeyConstraint("machine", "day", "position", name=op.f("fault_span_pkey")),
    )
    op.create_index(
        op.f("fault_span_fault_id_machine_since_end_time_idx"),
        "fault_span",
        ["fault_id", "machine", "since", "end_time"],
    )
    op.create_table(
        "model_score",
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("point", sa.Text(), nullable=False),
        sa.Column("fdr", sa.Double(), nullable=True),
        sa.Column("far", sa.Double(), nullable=True),
        sa.Column("mae", sa.Double(), nullable=True),
        sa.Column("smallest_bias", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "fdr BETWEEN 0 AND 1 AND far BETWEEN 0 AND 1", name=op.f("model_score_rates_are_shares")
        ),
        sa.ForeignKeyConstraint(["model_id"], ["model.id"], name=op.f("model_score_model_id_fkey")),
        sa.PrimaryKeyConstraint("model_id", "point", name=op.f("model_score_pkey")),
    )
    op.create_table(
        "series_day",
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("point", sa.Text(), nullable=False),
        sa.Column("start_time", INSTANT, nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("measured", SAMPLES, nullable=False),
        sa.Column("expected", SAMPLES, nullable=False),
        sa.Column("band", SAMPLES, nullable=False),
        sa.CheckConstraint("step > 0", name=op.f("series_day_step_is_positive")),
        sa.ForeignKeyConstraint(
            ["machine", "day"], ["evidence.machine", "evidence.day"], name=op.f("series_day_machine_day_fkey")
        ),
        sa.PrimaryKeyConstraint("machine", "day", "point", name=op.f("series_day_pkey")),
    )
    op.create_table(
        "correction",
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("point", sa.Text(), nullable=False),
        sa.Column("corrected", SAMPLES, nullable=False),
        sa.Column("band", SAMPLES, nullable=False),
        sa.Column("method", SAMPLES, nullable=False),
        sa.ForeignKeyConstraint(
            ["machine", "day", "point"],
            ["series_day.machine", "series_day.day", "series_day.point"],
            name=op.f("correction_machine_day_point_fkey"),
        ),
        sa.PrimaryKeyConstraint("machine", "day", "point", name=op.f("correction_pkey")),
    )
    if op.get_bind().dialect.name == "postgresql":
        for name in ("0001_views.sql", "0001_functions.sql"):
            op.get_bind().connection.cursor().execute(Path(__file__).with_name(name).read_text("utf-8"))
