"""A workspace's portfolio.toml, as buildings and machines."""

import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from portfolio.config.equipment_builder import apply_template, build_equipment, resolve_fed_by
from portfolio.config.exports import ExportOptions, PointConfig
from portfolio.config.schema import ConfigDocument
from portfolio.config.tables import CONFIG_FILE_NAME, to_input_error
from portfolio.config.user_rules import attach_user_rules
from portfolio.core.equipment import Building, Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import decode_text, format_suggestion, normalize_text

MAX_BYTES = 64 * 2**20
_RAW_SECTIONS = ("web", "digest", "sources")


@dataclass(frozen=True)
class SourceConfig:
    """How a machine appears in the exports."""

    files: tuple[str, ...]
    exported_as: str | None
    exports: ExportOptions
    sources: dict[str, PointConfig]
    source: str | None = None  # the key in [sources] from which it is pulled


@dataclass(frozen=True)
class PortfolioConfig:
    buildings: dict[str, Building]
    source_configs: dict[str, SourceConfig] = field(default_factory=dict)  # by machine id
    sections: dict[str, Any] = field(default_factory=dict)  # web, digest and sources, as written

    @cached_property
    def machines(self) -> tuple[Equipment, ...]:
        return tuple(machine for building in self.buildings.values() for machine in building.machines)

    @cached_property
    def _by_id(self) -> dict[str, Equipment]:
        return {normalize_text(machine.id): machine for machine in self.machines}

    def get_machine(self, name: str) -> Equipment:
        """Return the machine with the id `name`, written "building/equipment" in any case."""
        if machine := self._by_id.get(normalize_text(name)):
            return machine
        ids = [machine.id for machine in self.machines]
        same_name_ids = [item for item in ids if normalize_text(item).endswith("/" + normalize_text(name))]
        raise InputError(
            f"no equipment {name!r} in {CONFIG_FILE_NAME}; {format_suggestion(name, same_name_ids or ids)}"
        )

    def get_building(self, name: str) -> Building:
        if name not in self.buildings:
            raise InputError(
                f"no building {name!r} in {CONFIG_FILE_NAME}; {format_suggestion(name, self.buildings)}"
            )
        return self.buildings[name]


def load_config(directory: Path) -> PortfolioConfig:
    path = Path(directory) / CONFIG_FILE_NAME
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(
            f"no {CONFIG_FILE_NAME} in {directory}; run `portfolio init` there, or pass -C DIR"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(
            f"{CONFIG_FILE_NAME} is over the limit of {MAX_BYTES >> 20} MB; share points through templates"
        )
    return parse_config(decode_text(data))


def parse_config(text: str) -> PortfolioConfig:
    document = _parse_document(text)
    all_machines: list[Equipment] = []
    source_configs = {}
    for building_name, building in document.buildings.items():
        machines = []
        for name, table in building.equipment.items():
            try:
                table = apply_template(table, document)
                machines.append(build_equipment(building_name, building, name, table))
            except ValueError as error:
                key = f"buildings.{building_name}.equipment.{name}"
                raise InputError(f"{CONFIG_FILE_NAME}: {key}.{error}") from None
            exports = table.exports.with_defaults(building.exports)
            source_configs[machines[-1].id] = SourceConfig(
                table.files, table.exported_as, exports, table.points, table.source
            )
        all_machines += resolve_fed_by(machines)
    by_building: dict[str, list[Equipment]] = {name: [] for name in document.buildings}
    for machine in attach_user_rules(document.rules, all_machines):
        by_building[machine.building].append(machine)
    buildings = {
        name: Building(name, building.timezone, tuple(by_building[name]))
        for name, building in document.buildings.items()
    }
    sections = {key: value for key in _RAW_SECTIONS if (value := getattr(document, key)) is not None}
    config = PortfolioConfig(buildings, source_configs, sections)
    for machine in config.machines:
        if (other := config.get_machine(machine.id)) is not machine:
            raise InputError(
                f"{CONFIG_FILE_NAME}: {machine.id} and {other.id} differ only in case; rename one"
            )
    return config


def _parse_document(text: str) -> ConfigDocument:
    try:
        return ConfigDocument.model_validate(tomllib.loads(text.replace("\xa0", " ")))
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        raise InputError(f"{CONFIG_FILE_NAME} is not valid TOML: {error}: {line!r:.100}") from None
    except RecursionError:
        raise InputError(f"{CONFIG_FILE_NAME} is nested too deeply") from None
    except ValidationError as error:
        raise to_input_error(error) from None
