"""Fleets of any size for the performance benchmarks: copies of two simulated buildings, trained once."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tomlkit

from benchmarks.support.workspace import build_equipment_table, create_workspace, raise_on_failure
from portfolio.core.points import RETURN_AIR_TEMP
from portfolio.core.timeseries import Trend
from portfolio.simulate import Fault, Run, Unit, simulate
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import leases, queue
from portfolio.storage.jobs.kinds import JobKind, JobOrigin, JobState
from portfolio.storage.model_files import ModelFiles
from portfolio.storage.results import catalog, model_registry
from portfolio.storage.results.model_registry import ModelPeriod, ModelTimeline, TrainingSuccess
from portfolio.storage.telemetry.cube import CARRY_SUFFIX, FILL_SUFFIX, get_cube_path
from portfolio_models.sensors.serialization import EquipmentModel
from portfolio_workers import Portfolio
from portfolio_workers.pipeline.train import build_reference_inputs

FIRST_DAY = date(2016, 1, 4)
STEP_SECONDS = 60
BASELINE_DAYS, WEEK_COUNT = 14, 13
BUILDING_COUNT, MACHINES_PER_BUILDING = 2, 10
INJECTED_FAULTS = {"b0/ahu3": (RETURN_AIR_TEMP, "bias"), "b1/ahu6": ("heating_valve", "leaking")}


@dataclass(frozen=True)
class FleetTemplate:
    runs: list[Run]
    models: list[EquipmentModel]

    @classmethod
    def create(cls) -> FleetTemplate:
        """Simulate and train the machines. All run seven days a week, and one in ten has a fault."""
        onset = FIRST_DAY + timedelta(2 * BASELINE_DAYS)
        machine_ids = _list_machine_ids(BUILDING_COUNT * MACHINES_PER_BUILDING)
        faults = {name: (Fault(*fault, onset),) for name, fault in INJECTED_FAULTS.items()}
        units = [Unit(name, weekends=True, faults=faults.get(name, ())) for name in machine_ids]
        runs = simulate(units, FIRST_DAY, 7 * WEEK_COUNT, step=STEP_SECONDS)
        dates = [FIRST_DAY + timedelta(number) for number in range(BASELINE_DAYS)]
        entries = {run.machine.id: (run.machine, [run.trend], map(run.day, dates)) for run in runs}
        with create_workspace(entries) as portfolio:
            raise_on_failure(portfolio.train())
            with portfolio.database.read() as connection:
                timelines = model_registry.load_timelines(connection)
            files = [
                ModelFiles(portfolio.store_url, name).read(timelines[name].current.model_id)
                for name in machine_ids
            ]
        return cls(runs, list(map(EquipmentModel.from_bytes, files)))

    def build_trend(self, index: int, day_count: int) -> Trend:
        """Repeat the simulated weeks of machine `index` to cover `day_count` days."""
        trend, rows_per_day, rows_per_hour = (
            self.runs[index].trend,
            86400 // STEP_SECONDS,
            3600 // STEP_SECONDS,
        )
        # The simulated weeks lose an hour to daylight saving time.
        period = 7 * WEEK_COUNT * rows_per_day - rows_per_hour
        return replace(
            trend, values=trend.values[np.arange(day_count * rows_per_day + rows_per_hour) % period]
        )


@contextmanager
def create_fleet_workspace(
    template: FleetTemplate, machine_count: int, day_count: int, database_url: str | None
) -> Iterator[Path]:
    """Yield the directory of a trained workspace. No cube or model is shared, so none is cached."""
    machine_ids, example = _list_machine_ids(machine_count), template.runs[0].machine
    buildings: dict[str, dict] = {}
    for machine_id in machine_ids:
        building_name, name = machine_id.split("/")
        table = buildings.setdefault(building_name, {"timezone": example.timezone, "equipment": {}})
        table["equipment"][name] = {"template": "ahu"}
    config = {
        "templates": {"ahu": build_equipment_table(example, STEP_SECONDS, None)},
        "buildings": buildings,
    }
    with TemporaryDirectory() as directory:
        Path(directory, "portfolio.toml").write_text(tomlkit.dumps(config))
        portfolio = Portfolio(directory, database_url=database_url, store_url=None)
        _store_cubes(portfolio, template, day_count)
        _store_models(portfolio, template)
        yield Path(directory)
        portfolio.database.engine.dispose()


def _list_machine_ids(count: int) -> list[str]:
    return ["b{}/ahu{}".format(*divmod(index, MACHINES_PER_BUILDING)) for index in range(count)]


def _store_cubes(portfolio: Portfolio, template: FleetTemplate, day_count: int) -> None:
    machines, original_count = portfolio.config.machines, len(template.runs)
    for index, machine in enumerate(machines):
        if index < original_count:
            portfolio.cubes.write(machine, template.build_trend(index, day_count))
            continue
        original = machines[index % original_count]
        source, target = (f"{portfolio.store_url}/{get_cube_path(m)}" for m in (original, machine))
        for suffix in ("", CARRY_SUFFIX, FILL_SUFFIX):
            shutil.copytree(source + suffix, target + suffix, copy_function=os.link)


def _store_models(portfolio: Portfolio, template: FleetTemplate) -> None:
    with portfolio.database.write() as connection:
        job_id = queue.insert_job(connection, JobKind.TRAIN, JobOrigin.DIRECT)
        catalog.register_equipment(connection, portfolio.config.buildings.values(), job_id)
        for index, machine in enumerate(portfolio.config.machines):
            model = replace(template.models[index % len(template.models)], fingerprint=machine.id)
            model_id = ModelFiles(portfolio.store_url, machine.id).write(model.to_bytes())
            inputs = build_reference_inputs(machine, portfolio.cubes.get_revisions(machine), None, model.card)
            timeline = ModelTimeline((ModelPeriod(date.min, model_id, model_id, inputs),))
            outcome = TrainingSuccess(machine.id, "copied", 0, timeline, {model_id: model.card})
            model_registry.save_training_outcome(connection, outcome, job_id, get_utc_now())
        leases.start_job(connection, job_id, 60).finish(connection, JobState.DONE)
