"""Results written straight to the database, for tests of the pages that need an exact history."""

import hashlib
from datetime import UTC, datetime, time

from portfolio.storage.database import schema
from portfolio.storage.database.engine import upsert_rows
from portfolio.storage.results import follow_up
from portfolio.storage.workspace import Workspace
from tests.support.web_workspace import Browser
from tests.support.workspaces import get_day

TIMEZONES = {"east": "Pacific/Kiritimati", "west": "Pacific/Pago_Pago"}  # 25 hours apart: never one date
MACHINE_IDS = ("east/ahu1", "east/ahu10", "east/box1", "east/box2", "west/ahu1")
CONFIG = """
[templates.unit]
kind = "ahu"
points.supply_air_temp = { column = "SAT", units = "degC" }
points.return_air_temp = { column = "RAT", units = "degC" }

[buildings.east]
timezone = "Pacific/Kiritimati"
equipment.box1 = { template = "unit", fed_by = "ahu1" }
equipment.ahu1 = { template = "unit" }
equipment.ahu10 = { template = "unit" }
equipment.box2 = { template = "unit", fed_by = "ahu1" }

[buildings.west]
timezone = "Pacific/Pago_Pago"
equipment.ahu1 = { template = "unit" }
"""


class SyntheticResults:
    """Days are given as numbers, which `get_day` turns into dates."""

    def __init__(self, directory, database_url):
        self.config_path = directory / "portfolio.toml"
        self.config_path.write_text(CONFIG)
        self.workspace = Workspace(directory, database_url=database_url)
        self.browser = Browser(self.workspace)
        self.last_day_number = None
        self.write(schema.building, [{"name": name, "timezone": zone} for name, zone in TIMEZONES.items()])
        machines = [
            dict(zip(("building", "name"), each.split("/"), strict=True), id=each) for each in MACHINE_IDS
        ]
        self.write(schema.machine, [machine | {"kind": "ahu"} for machine in machines])

    def write(self, table, rows):
        with self.workspace.database.write() as connection:
            upsert_rows(connection, table, rows)

    def add_days(self, day_count, reasons=None):
        """Record days 0 to `day_count` - 1 as healthy, except for machines with an entry in `reasons`."""
        self.last_day_number, reasons = day_count - 1, reasons or {}
        days = [get_day(number) for number in range(day_count)]
        hours = {"running_hours": 10, "assessed_hours": 10, "sensors_assessed": 2}
        machine_days = [
            {"machine": machine_id, "day": day, "reason": reasons.get(machine_id, "")}
            | {"status": "not_assessed" if machine_id in reasons else "healthy", **hours}
            for machine_id in MACHINE_IDS
            for day in days
        ]
        self.write(schema.machine_day, machine_days)
        for building in TIMEZONES:
            statuses = [
                row["status"] for row in machine_days[::day_count] if row["machine"].startswith(building)
            ]
            counts = {status: statuses.count(status) for status in schema.STATUSES}
            self.write(
                schema.building_day,
                [{"building": building, "day": day, "memory": ""} | counts for day in days],
            )

    def add_fault(self, day_numbers, machines=("east/ahu1",), cost=10.0, evidence=(), **columns):
        """Record a fault detected on `day_numbers`, which clears on the next analysed day. Return its id."""
        fault_id = hashlib.sha256(repr((day_numbers, machines, columns)).encode()).hexdigest()[:16]
        first, last = min(day_numbers), max(day_numbers)
        diagnosis = {"kind": "mechanical", "component": "cooling_valve", "fault": "stuck", "confidence": 0.9}
        diagnosis |= {"why": "Supply air was 6.1 K colder than mixed air.", "action": "Stroke it."} | columns
        identity = {"building": machines[0].partition("/")[0], "machine": machines[0], "machines": machines}
        snapshots, spans = [], []
        for number in range(first, min(last + 1, self.last_day_number) + 1):
            day, detected = get_day(number), [each for each in day_numbers if each <= number]
            times = {"start_time": _get_noon(first), "end_time": _get_noon(detected[-1])}
            snapshots.append(
                {"fault_id": fault_id, "key": fault_id, "day": day, "is_open": number <= last}
                | {"first_day": get_day(first), "last_day": get_day(detected[-1]), "days_seen": len(detected)}
                | {"daily_cost": cost, "total_cost": cost and cost * len(detected)}
                | identity | diagnosis | times
            )  # fmt: skip
            spans += [
                {"fault_id": fault_id, "machine": machine_id, "day": day, "position": int(fault_id[:6], 16)}
                | {"since": _get_noon(number), "since_day": day, "evidence": evidence, "cost": cost}
                | diagnosis | {"start_time": _get_noon(number), "end_time": _get_noon(number)}
                for machine_id in machines
                if number in day_numbers
            ]  # fmt: skip
        latest = snapshots[-1]
        state = {"state": "open"} if latest["is_open"] else {"state": "cleared", "cleared_day": latest["day"]}
        fault = {name: value for name, value in latest.items() if name in schema.fault.c}
        self.write(schema.fault, [fault | state | {"id": fault_id}])
        self.write(schema.fault_day, snapshots)
        self.write(schema.fault_span, spans)
        return fault_id

    def withdraw_fault(self, fault_id):
        with self.workspace.database.write() as connection:
            for table in (schema.fault_span, schema.fault_day):
                connection.execute(table.delete().filter_by(fault_id=fault_id))
            connection.execute(
                schema.fault.update().filter_by(id=fault_id).values(state="withdrawn", cleared_day=None)
            )

    def take_step(self, fault_id, action, **fields):
        with self.workspace.database.write() as connection:
            follow_up.record_step(connection, fault_id, follow_up.Step(action=action, **fields), "manager")

    def record_repair(self, fault_id, day_number):
        self.take_step(fault_id, "repaired", day=get_day(day_number))


def _get_noon(day_number):
    return datetime.combine(get_day(day_number), time(12), UTC)
