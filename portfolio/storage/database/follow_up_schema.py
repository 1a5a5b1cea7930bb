"""Tables that users write through the web app. They have no foreign key to results, so reruns keep them."""

from sqlalchemy import (
    JSON,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    false,
)

from portfolio.storage.database.column_types import UtcDateTime
from portfolio.storage.database.schema import (
    building,
    define_enum_check,
    define_primary_key,
    define_required_column,
    fault,
    machine,
    metadata,
)

follow_up = Table(  # the current state of the work on a fault
    "follow_up",
    metadata,
    define_primary_key("fault_id", Text),
    define_required_column("status", Text, server_default="open"),
    Column("assignee", Text, index=True),
    define_required_column("acknowledged", Boolean, server_default=false()),  # whatever `status` shows
    Column("snoozed_until", Date),  # the local day on which the fault is listed again
    Column("repaired_on", Date),  # the latest of its rows in `repair`
    define_enum_check("status", "open", "acknowledged", "repaired", "false_alarm"),
    CheckConstraint("(status = 'repaired') = (repaired_on IS NOT NULL)", name="repaired_on_a_day"),
)

repair = Table(
    "repair",
    metadata,
    define_primary_key("fault_id", Text),
    define_primary_key("repaired_on", Date),
    Index(None, "repaired_on"),
)

follow_up_event = Table(  # the append-only log of actions
    "follow_up_event",
    metadata,
    define_primary_key("id", Integer),
    define_required_column("fault_id", Text, index=True),
    define_required_column("at", UtcDateTime),
    define_required_column("actor", Text),
    define_required_column("action", Text),
    define_required_column("detail", Text),  # the assignee, a day, or the action undone
    define_required_column("note", Text),
)

verdict_day = Table(  # labelled days, copied because retraining on a false alarm removes its spans
    "verdict_day",
    metadata,
    define_primary_key("fault_id", Text),
    define_primary_key("machine", Text),
    define_primary_key("day", Date),
    define_required_column("kind", Text),
    define_required_column("component", Text),
    define_required_column("fault", Text),
    define_required_column("is_real", Boolean),  # repaired, rather than a false alarm
    define_required_column("joins_baseline", Boolean),
    CheckConstraint("NOT (is_real AND joins_baseline)", name="only_false_alarms_join"),
)

machine_setting = Table(  # overrides portfolio.toml
    "machine_setting",
    metadata,
    define_primary_key("machine", Text),
    define_required_column("sensitivity", Double),
    define_required_column("set_by", Text),
    define_required_column("set_at", UtcDateTime),
    CheckConstraint("sensitivity > 0", name="sensitivity_is_positive"),
)

account = Table(
    "account",
    metadata,
    define_primary_key("name", Text),
    define_required_column("role", Text),
    define_required_column("password_hash", Text),
    define_enum_check("role", "viewer", "editor"),
)

credential = Table(  # a signed-in browser, or an API token
    "credential",
    metadata,
    define_primary_key("token_hash", Text),
    define_required_column("account", ForeignKey("account.name", ondelete="CASCADE")),
    Column("expires_at", UtcDateTime),  # null: an API token
)

digest = Table(
    "digest",
    metadata,
    define_primary_key("recipient", Text),
    define_primary_key("day", Date),
    define_required_column("tried_at", UtcDateTime),
    Column("sent_at", UtcDateTime),  # when the last address accepted it
    Column("failed_at", UtcDateTime),  # null while an attempt is in progress
    Column("delivered_to", JSON(none_as_null=True)),  # hashes of the addresses that accepted it
)

# Indexes that only the pages use.
Index(None, fault.c.machine, fault.c.first_day)
Index(None, fault.c.last_day)
Index(None, fault.c.merged_into)
Index(None, fault.c.kind, fault.c.component, fault.c.fault)
Index(None, machine.c.retired)
Index(None, building.c.timezone)
