"""The result tables. Analysts read the views over them, which the migrations define.

Stage 1 writes `evidence` and `series_day`. Stage 2 derives coverage and faults from those, per building.
Days are local days, and end times are exclusive. `rename.py` relies on the column names `machine`, `building`
and `model_id` meaning the same in every table.
"""

from typing import Any, get_args

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
    text,
)

from portfolio.core.findings import Impact, Kind, Status
from portfolio.storage.database.column_types import Float32Array, UtcDateTime
from portfolio.storage.jobs.kinds import JobKind, JobOrigin, JobState

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
        "ix": "%(table_name)s_%(column_0_N_name)s_idx",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "ck": "%(table_name)s_%(constraint_name)s",
    }
)
STATUSES: tuple[Status, ...] = get_args(Status)


def define_primary_key(name: str, *details: Any) -> Column[Any]:
    return Column(name, *details, primary_key=True)


def define_required_column(name: str, *details: Any, **options: Any) -> Column[Any]:
    return Column(name, *details, nullable=False, **options)


def define_enum_check(name: str, *values: str) -> CheckConstraint:
    return CheckConstraint(f"{name} IN ({', '.join(map(repr, values))})", name=f"{name}_known")


def _define_partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


def _define_foreign_key(table: str, *columns: str) -> ForeignKeyConstraint:
    return ForeignKeyConstraint(columns, [f"{table}.{column}" for column in columns])


def _define_diagnosis_columns() -> list[Any]:
    return [
        define_required_column("kind", Text),
        define_required_column("component", Text),
        define_required_column("fault", Text),
        define_required_column("start_time", UtcDateTime),
        define_required_column("end_time", UtcDateTime),
        Column("magnitude", Double),
        define_required_column("confidence", Double),
        Column("alternative", Text),
        define_required_column("why", Text),
        define_required_column("action", Text),
        define_enum_check("kind", *get_args(Kind)),
        CheckConstraint("start_time <= end_time", name="ends_after_start"),
        CheckConstraint("confidence BETWEEN 0 AND 1", name="confidence_is_a_probability"),
    ]


def _define_snapshot_columns() -> list[Any]:
    """Return the columns of a fault's state after one day. The diagnosis is that of its latest finding."""
    return [
        define_required_column("building", ForeignKey("building.name")),
        # Stage 2's identifier, which may change with `first_day`.
        define_required_column("key", Text),
        define_required_column("machine", ForeignKey("machine.id")),  # the first active one of `machines`
        define_required_column("machines", JSON),
        define_required_column("first_day", Date),
        define_required_column("last_day", Date),  # the last day on which it was detected
        define_required_column("days_seen", Integer),
        *_define_diagnosis_columns(),
        Column("daily_cost", Double),  # on its last day, over all its machines
        Column("degree_hours", Double),  # likewise
        Column("hours_off_setpoint", Double),  # likewise
        Column("total_cost", Double),
    ]


job = Table(
    "job",
    metadata,
    define_primary_key("id", Integer),
    define_required_column("kind", Text),
    define_required_column("state", Text),
    # Direct: run by the process that made it. The service runs the others.
    define_required_column("origin", Text),
    Column("requested_by", Text),
    Column("targets", JSON(none_as_null=True)),  # buildings or machines; null is all
    Column("first_day", Date),
    Column("last_day", Date),
    define_required_column("created_at", UtcDateTime),
    define_required_column("run_after", UtcDateTime),
    Column("started_at", UtcDateTime),
    Column("finished_at", UtcDateTime),
    # Only the latest attempt may write results.
    define_required_column("attempt", Integer, server_default="0"),
    Column("lease_until", UtcDateTime),
    define_required_column("done", Integer, server_default="0"),
    define_required_column("total", Integer, server_default="0"),
    define_required_column("failures", Integer, server_default="0"),  # machines or files
    define_required_column("message", Text, server_default=""),
    define_enum_check("kind", *map(str, JobKind)),
    define_enum_check("state", *map(str, JobState)),
    define_enum_check("origin", *map(str, JobOrigin)),
    CheckConstraint("first_day <= last_day", name="days_in_order"),
    CheckConstraint("(state = 'running') = (lease_until IS NOT NULL)", name="leased_while_running"),
    Index(None, "state", "kind"),
    _define_partial_index(
        "job_scheduled_once",
        "kind",
        where="state = 'queued' AND origin = 'schedule' AND attempt = 0",
        unique=True,
    ),
)

service = Table(  # one row, once the service has run
    "service",
    metadata,
    define_primary_key("name", Text),
    define_required_column("ticked_at", UtcDateTime),
)

building = Table(
    "building",
    metadata,
    define_primary_key("name", Text),
    define_required_column("timezone", Text),
    Column("last_night", Date),  # the last day that a nightly job completed
    Column("latest_day", Date),  # the last day with data, or reported as last night; pages open on it
)

machine = Table(
    "machine",
    metadata,
    define_primary_key("id", Text),  # "building/name"
    define_required_column("building", ForeignKey("building.name"), index=True),
    define_required_column("name", Text),
    define_required_column("kind", Text),
    define_required_column("retired", Boolean, server_default=false()),  # no longer in portfolio.toml
    Column("trained_at", UtcDateTime),  # the last attempt, even if it gave no model
    define_required_column("training_note", Text, server_default=""),
    Column("trained_on", BigInteger),  # a checksum of the data's revisions at that attempt
    Column("caught_up_on", BigInteger),  # the same checksum, up to the building's `last_night`
)

model = Table(
    "model",
    metadata,
    define_primary_key("id", Text),  # a hash of the file and its owner
    Column("machine", ForeignKey("machine.id"), index=True),  # null: a fine-tuned classifier
    define_required_column("job_id", ForeignKey("job.id")),
    define_required_column("trained_at", UtcDateTime),
    define_required_column("in_use", Boolean),
    define_required_column("baseline_days", JSON),
    _define_partial_index("model_one_in_use", "machine", where="in_use", unique=True),
)

model_score = Table(
    "model_score",
    metadata,
    define_primary_key("model_id", ForeignKey("model.id")),
    define_primary_key("point", Text),
    *(Column(name, Double) for name in ("fdr", "far", "mae", "smallest_bias")),
    *(Column(name, Double) for name in ("calibration_offset", "calibration_std")),
    define_required_column("calibration_note", Text, server_default=""),
    CheckConstraint("fdr BETWEEN 0 AND 1 AND far BETWEEN 0 AND 1", name="rates_are_shares"),
)

model_period = Table(  # the model that assesses a machine from `first_day` until its next period
    "model_period",
    metadata,
    define_primary_key("machine", ForeignKey("machine.id")),
    define_primary_key("first_day", Date),  # `date.min` for the first period
    Column("model_id", ForeignKey("model.id")),  # null: no model
    Column("reference_id", ForeignKey("model.id")),  # the model that this one was retrained from, or itself
    Column("reference_inputs", Text),  # `ReferenceInputs` as JSON; null if trained before schema 0004
    CheckConstraint("(model_id IS NULL) = (reference_id IS NULL)", name="model_has_reference"),
)

label = Table(  # from `train --labels`
    "label",
    metadata,
    define_primary_key("id", Integer),
    define_required_column("machine", Text, index=True),
    define_required_column("day", Date),
    Column("component", Text),  # null: a healthy day
    define_required_column("fault", Text),
)

workspace = Table(  # one row: the workspace that may write results
    "workspace",
    metadata,
    define_primary_key("store_id", Text),
    define_required_column("directory", Text),  # of the last job
)

pending_rename = Table(  # at most one row, from the start of `portfolio rename` until it completes
    "pending_rename",
    metadata,
    define_primary_key("old_name", Text),
    define_required_column("new_name", Text),
    Column("obsolete_model_ids", JSON(none_as_null=True)),  # null until the rows have been renamed
)

evaluation = Table(
    "evaluation",
    metadata,
    define_primary_key("id", Integer),
    define_required_column("evaluated_at", UtcDateTime),
    define_required_column("labels", Text),  # the file's name
    define_required_column("scores", JSON),
)

evidence = Table(
    "evidence",
    metadata,
    define_primary_key("machine", ForeignKey("machine.id")),
    define_primary_key("day", Date),
    define_required_column("job_id", ForeignKey("job.id")),
    Column("model_id", ForeignKey("model.id")),  # null: assessed without a model
    Column("classifier_id", ForeignKey("model.id")),  # null: the shipped one
    Column("revision", BigInteger),  # of the data that was read; null after a failure
    Column("error", Text),  # why the last attempt failed; `body` is then from the one before, if any
    define_required_column("body", Text),
    CheckConstraint("(revision IS NULL) = (error IS NOT NULL)", name="read_or_failed"),
)

unfolded = Table(  # evidence that stage 2 has not processed yet
    "unfolded",
    metadata,
    define_primary_key("building", ForeignKey("building.name")),
    define_primary_key("job_id", ForeignKey("job.id")),
    define_primary_key("day", Date),  # this day and those after it
)

series_day = Table(
    "series_day",
    metadata,
    define_primary_key("machine", Text),
    define_primary_key("day", Date),
    define_primary_key("point", Text),
    define_required_column("start_time", UtcDateTime),
    define_required_column("step", Integer),
    *(define_required_column(name, Float32Array) for name in ("measured", "expected", "band")),
    _define_foreign_key("evidence", "machine", "day"),
    CheckConstraint("step > 0", name="step_is_positive"),
)

correction = Table(  # only for the sensor-days with a sensor fault
    "correction",
    metadata,
    define_primary_key("machine", Text),
    define_primary_key("day", Date),
    define_primary_key("point", Text),
    *(define_required_column(name, Float32Array) for name in ("corrected", "band", "method")),
    _define_foreign_key("series_day", "machine", "day", "point"),
)

machine_day = Table(
    "machine_day",
    metadata,
    define_primary_key("machine", ForeignKey("machine.id")),
    define_primary_key("day", Date),
    define_required_column("status", Text),
    define_required_column("reason", Text),
    define_required_column("running_hours", Double),
    define_required_column("assessed_hours", Double),
    define_required_column("sensors_assessed", Integer),
    Column("model_id", Text),
    define_enum_check("status", *STATUSES),
    CheckConstraint("running_hours >= 0 AND assessed_hours >= 0", name="hours_not_negative"),
    Index(None, "day", "status", "machine"),
)

building_day = Table(
    "building_day",
    metadata,
    define_primary_key("building", ForeignKey("building.name")),
    define_primary_key("day", Date),
    *(define_required_column(status, Integer) for status in STATUSES),  # counts of active machines
    define_required_column("memory", Text),  # `BuildingState` as JSON; stage 2 resumes from it
    Index(None, "day"),
)

fault = Table(  # never deleted, so that follow-up outlives any rerun
    "fault",
    metadata,
    define_primary_key("id", Text),
    define_required_column("state", Text),  # withdrawn: a rerun no longer finds it
    Column("cleared_day", Date),
    Column("merged_into", Text),  # the fault that replaced a withdrawn one
    *_define_snapshot_columns(),
    define_enum_check("state", "open", "cleared", "withdrawn"),
    CheckConstraint("(state = 'cleared') = (cleared_day IS NOT NULL)", name="cleared_on_a_day"),
    Index(None, "building", "last_day"),
    Index(None, "state", "building"),
)

fault_day = Table(  # one row per day, from a fault's first day to the day on which it clears
    "fault_day",
    metadata,
    define_primary_key("fault_id", ForeignKey("fault.id")),
    define_primary_key("day", Date),
    define_required_column("is_open", Boolean),  # at the day's end. It is new when day = first_day.
    *_define_snapshot_columns(),
    Index(None, "building", "day"),
    Index(None, "day"),
)

fault_span = Table(  # a finding: the part of a fault interval within one day
    "fault_span",
    metadata,
    define_primary_key("machine", Text),
    define_primary_key("day", Date),
    define_primary_key("position", Integer),
    define_required_column("fault_id", ForeignKey("fault.id")),
    define_required_column("since", UtcDateTime),  # the start of the whole interval
    define_required_column("since_day", Date),
    *_define_diagnosis_columns(),
    define_required_column("evidence", JSON),
    # The fault was not detectable on this day.
    define_required_column("presumed", Boolean, server_default=false()),
    Column("uncertainty", Double),
    *(Column(name, Double) for name in Impact.model_fields),
    _define_foreign_key("machine_day", "machine", "day"),
    Index(None, "fault_id", "machine", "since", "end_time"),
)
