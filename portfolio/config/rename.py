"""Renames a building or a machine in the text of portfolio.toml, keeping its comments and layout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AbstractTable, SingleKey, Table

from portfolio.config.loader import PortfolioConfig, parse_config
from portfolio.config.tables import CONFIG_FILE_NAME
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import normalize_text


@dataclass(frozen=True)
class Rename:
    """`old` and `new` are both building names, or both ids of machines in one building."""

    old: str
    new: str

    @property
    def is_building(self) -> bool:
        return "/" not in self.old

    @property
    def old_building(self) -> str:
        return self.old.partition("/")[0]

    @property
    def new_building(self) -> str:
        return self.new.partition("/")[0]

    def apply(self, name: str) -> str:
        """Return the new form of a building name or a machine id. Other names are returned unchanged."""
        is_affected = name == self.old or name.startswith(f"{self.old}/")
        return self.new + name.removeprefix(self.old) if is_affected else name

    def reverse(self) -> Rename:
        return Rename(self.new, self.old)


def rename_in_config(text: str, rename: Rename) -> str:
    """Return `text` with the key renamed, along with `fed_by` and the digests' `buildings`.

    A renamed machine gets `exported_as`, so that it is still found in exports that hold several machines.
    """
    config = parse_config(text)
    expected = [_rename_machine(machine, rename) for machine in config.machines]
    try:
        new_text = _edit_text(text.replace("\xa0", " "), config, rename)
    except TOMLKitError:
        new_text = text
    if new_text == text or list(parse_config(new_text).machines) != expected:
        raise InputError(
            f"cannot edit the layout of {CONFIG_FILE_NAME}; change {rename.old} to {rename.new} there "
            "yourself, then run this command again"
        )
    return new_text


def _rename_machine(machine: Equipment, rename: Rename) -> Equipment:
    building, _, name = rename.apply(machine.id).partition("/")
    fed_by = machine.fed_by and rename.apply(f"{machine.building}/{machine.fed_by}").partition("/")[2]
    return replace(machine, building=building, name=name, fed_by=fed_by)


def _edit_text(text: str, config: PortfolioConfig, rename: Rename) -> str:
    old_name, new_name = rename.old.rpartition("/")[2], rename.new.rpartition("/")[2]
    document = tomlkit.parse(text)
    parent_path = ["buildings"] if rename.is_building else ["buildings", rename.old_building, "equipment"]
    _rename_key(document, [*parent_path, old_name], new_name)
    document = tomlkit.parse(tomlkit.dumps(document))  # rebuilds the index of keys

    if rename.is_building:
        for digest in document.get(_find_key(document, "digest"), ()):
            key = _find_key(digest, "buildings")
            if isinstance(names := digest.get(key, ()), str):
                digest[key] = rename.apply(names)
            elif old_name in names:
                names[names.index(old_name)] = new_name
        return tomlkit.dumps(document)

    building = document[_find_key(document, "buildings")][rename.old_building]
    tables = building[_find_key(building, "equipment")]
    for machine in config.buildings[rename.old_building].machines:
        if machine.fed_by == old_name:  # set on the machine, since other buildings may share its template
            tables[machine.name][_find_key(tables[machine.name], "fed_by")] = new_name
    exported_as = config.source_configs[rename.old].exported_as
    if exported_as is None:
        tables[new_name]["exported_as"] = old_name
    elif exported_as == new_name:
        del tables[new_name][_find_key(tables[new_name], "exported_as")]
    return tomlkit.dumps(document)


def _find_key(table: Any, name: str) -> str:
    """Return the spelling of the setting `name` in `table`, since settings may be in any case."""
    return next((key for key in table if normalize_text(key) == name), name)


def _rename_key(container: Container, path: Sequence[str], new_name: str, is_setting: bool = True) -> None:
    """Rename the key at `path`, in which settings and names alternate, wherever the document writes it.

    tomlkit has no rename, and removing and adding a table would move it away from its comments.
    """
    for index, (key, item) in enumerate(container.body):
        if key is None or (normalize_text(key.key) if is_setting else key.key) != path[0]:
            continue
        assert isinstance(item, AbstractTable)
        if path[1:]:
            _rename_key(item.value, path[1:], new_name, not is_setting)
            continue
        spelling = key.as_string().replace(key.as_string().strip(), SingleKey(new_name).as_string())
        new_key = SingleKey(new_name, sep=key.sep, original=spelling)
        new_key._dotted = key.is_dotted()
        container.body[index] = new_key, item
        if isinstance(item, Table):
            item.invalidate_display_name()
