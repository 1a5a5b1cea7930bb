"""The fault kinds `performance` and `opportunity`; rule results and renamed fields in the stored JSON."""

import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Document = dict[str, Any]
BATCH_SIZE = 2000
OLD_KINDS = "kind IN ('sensor', 'mechanical', 'control', 'data')"
NEW_KINDS = "kind IN ('sensor', 'mechanical', 'control', 'data', 'performance', 'opportunity')"
PLANT_BY_VALVE = {"cooling_valve": "chilled_water", "heating_valve": "hot_water"}
# The rules that replace the released detectors, with their fault types.
RULES = {
    "schedule": ["schedule late_setback", "schedule early_setback", "schedule unoccupied_running"],
    "simultaneous_heating_cooling": ["heating_valve simultaneous_heating_cooling"],
    "hunting": [f"{part} hunting" for part in (*PLANT_BY_VALVE, "outdoor_damper", "supply_fan")],
    "fan_signal": ["supply_fan_status contradicted", "supply_fan_speed contradicted"],
}


def upgrade() -> None:
    _allow_new_kinds()
    _rewrite_documents("evidence", "machine", "body", _upgrade_evidence)
    _rewrite_documents("building_day", "building", "memory", _upgrade_state)


def _allow_new_kinds() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        for table in ("fault", "fault_day", "fault_span"):
            op.drop_constraint(op.f(f"{table}_kind_known"), table)
            op.create_check_constraint(op.f(f"{table}_kind_known"), table, NEW_KINDS)
        return
    # SQLite cannot alter a constraint, and other tables refer to these. Its manual for ALTER TABLE
    # gives this procedure for a change that leaves the rows valid.
    version = connection.scalar(sa.text("PRAGMA schema_version"))
    connection.exec_driver_sql("PRAGMA writable_schema = ON")
    connection.exec_driver_sql("UPDATE sqlite_master SET sql = replace(sql, ?, ?)", (OLD_KINDS, NEW_KINDS))
    connection.exec_driver_sql(f"PRAGMA schema_version = {version + 1}")
    connection.exec_driver_sql("PRAGMA writable_schema = RESET")


def _rewrite_documents(name: str, key: str, column: str, convert: Callable[[Document], Document]) -> None:
    table = sa.table(name, sa.column(key, sa.Text), sa.column("day", sa.Date), sa.column(column, sa.Text))
    primary_key, connection = sa.tuple_(table.c[key], table.c.day), op.get_bind()
    update = table.update().where(
        table.c[key] == sa.bindparam("row_key"), table.c.day == sa.bindparam("row_day")
    )
    query = first_query = sa.select(table).order_by(table.c[key], table.c.day).limit(BATCH_SIZE)
    while rows := connection.execute(query).all():
        updates = [
            {
                "row_key": row_key,
                "row_day": day,
                column: json.dumps(convert(json.loads(text)), separators=(",", ":")),
            }
            for row_key, day, text in rows
        ]
        connection.execute(update, updates)
        query = first_query.where(primary_key > (rows[-1][0], rows[-1][1]))


def _rename(document: Document, **new_names: str) -> Document:
    return {new_names.get(name, name): value for name, value in document.items()}


def _upgrade_evidence(evidence: Document) -> Document:
    equations = evidence["weighing"]
    equations["suspects"] = [
        _rename(
            item, prior="prior_log_odds", unit="fault_scale", low="lower_threshold", high="upper_threshold"
        )
        for item in equations["suspects"]
    ]
    equations["changes"] = [
        _rename(
            item,
            suspect="hypothesis_index",
            complete="ramp_end",
            sudden="is_step",
            alone="is_isolated",
            valve="saturated_valve",
        )
        for item in equations["changes"]
    ]
    evidence["weighing"] = _rename(
        equations, suspects="hypotheses", changes="change_points", parts="actuator_log_likelihoods"
    )
    evidence["symptoms"] = [
        _rename(item, condition="number", sentence="description", implicates="possible_causes")
        for item in evidence["symptoms"]
    ]
    evidence["rule_results"] = _extract_rule_results(evidence)
    if diagnosis := evidence["diagnosis"]:
        evidence["diagnosis"] = _rename(
            diagnosis,
            healthy="healthy_probability",
            blind="undetectable_ranges",
            exposed="observable_sensors",
        )
    return _rename(
        evidence,
        span="data_interval",
        watch="steady_state_interval",
        limits="skip_reason",
        reporting="reporting_sensors",
        assessed="assessed_sensors",
        bridges="gap_forecasts",
        weighing="normal_equations",
        outdoor="hourly_outdoor_temp",
        weather="hourly_weather_temp",
    )


def _extract_rule_results(evidence: Document) -> Document:
    """Remove the findings of the released detectors from `evidence`, and return them as rule results."""
    findings = evidence.pop("control") + [
        one for one in evidence["screened"] if one["fault"] == "contradicted"
    ]
    evidence["screened"] = [one for one in evidence["screened"] if one["fault"] != "contradicted"]
    running_seconds = round(evidence["running_hours"] * 3600)
    results = {}
    for name, fault_types in RULES.items():
        own_findings = [one for one in findings if f"{one['component']} {one['fault']}" in fault_types]
        if own_findings or running_seconds:
            applicable_seconds = dict.fromkeys(fault_types, running_seconds)
            results[name] = {"findings": own_findings, "applicable_seconds": applicable_seconds}
    candidates = evidence.pop("mechanical")
    if diagnosis := evidence["diagnosis"]:
        fault_types = [f"{part} {fault}" for part in diagnosis["blind"] for fault in ("stuck", "leaking")]
        fault_types += [
            f"{plant} unavailable" for part, plant in PLANT_BY_VALVE.items() if part in diagnosis["blind"]
        ]
        applicable_seconds = dict.fromkeys(fault_types, round(evidence["assessed_hours"] * 3600))
        results["classifier"] = {"findings": candidates, "applicable_seconds": applicable_seconds}
    return results


def _upgrade_state(state: Document) -> Document:
    return {
        "machines": {name: _upgrade_equipment_state(item) for name, item in state.get("machines", {}).items()}
    }


def _upgrade_equipment_state(state: Document) -> Document:
    state["faults"] = {
        signature: _rename(
            fault,
            last_shown="last_detected_date",
            days_shown="detected_day_count",
            days_presumed="presumed_day_count",
            quiet_days="undetected_day_count",
        )
        for signature, fault in state["faults"].items()
    }
    state["offsets"] = {
        name: _rename(offset, sd="std", belief="log_odds", proven="confirmed_by_step")
        for name, offset in state["offsets"].items()
    }
    state["usual_outdoor"] = _rename(state["usual_outdoor"], days="day_count")
    return _rename(
        state,
        last_heard="last_data_date",
        reported="reported_sensors",
        recent="recent_estimates",
        usual_outdoor="outdoor_siting_offset",
    )
