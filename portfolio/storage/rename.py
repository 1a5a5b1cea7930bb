"""Renames a building or a machine in the store, the database and portfolio.toml.

The three cannot change in one transaction. So the rename is first recorded in `pending_rename`, which stops
all jobs, and each later step can be repeated. Running the same rename again completes an interrupted one.
"""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, select

from portfolio.config.loader import load_config
from portfolio.config.rename import Rename, rename_in_config
from portfolio.config.tables import CONFIG_FILE_NAME, Name
from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import decode_text, format_suggestion, normalize_text
from portfolio.storage import ownership
from portfolio.storage.database import schema
from portfolio.storage.database.engine import acquire_advisory_lock
from portfolio.storage.jobs import leases
from portfolio.storage.jobs.kinds import JobState
from portfolio.storage.model_files import DamagedModelError, ModelFiles, get_model_path
from portfolio.storage.results import catalog, renaming
from portfolio.storage.workspace import Workspace


def rename_with_history(workspace: Workspace, old_name: str, new_name: str) -> Rename:
    """Rename the building or machine `old_name`. A machine's `new_name` may leave out the building."""
    config_path = (workspace.directory / CONFIG_FILE_NAME).resolve()
    config = load_config(workspace.directory)
    configured_names = {*config.buildings, *(machine.id for machine in config.machines)}
    with workspace.database.read() as connection:
        pending = connection.execute(select(schema.pending_rename)).first()
        stored_ids = catalog.get_equipment_ids(connection)
    names = configured_names | stored_ids | {machine_id.partition("/")[0] for machine_id in stored_ids}
    rename = _parse_rename(old_name, new_name, names | ({pending.old_name} if pending else set()))
    is_resumed = pending is not None and rename == Rename(pending.old_name, pending.new_name)
    # On resuming, or after an edit by hand, some machines are known only by their new ids.
    known_ids = {rename.reverse().apply(name) for name in names if "/" in name}
    machine_ids = sorted(name for name in known_ids if rename.apply(name) != name)

    if not is_resumed:
        workspace.check_store()
        ownership.claim_database(workspace)
        _check_new_name_is_free(workspace, rename, configured_names, machine_ids)
    staged_path = _stage_config(config_path, rename) if rename.old in configured_names else None
    try:
        if not is_resumed:
            with workspace.database.write() as connection:
                _begin_rename(connection, rename)
        for machine_id in machine_ids:
            workspace.cubes.move(_identify_cube(machine_id), _identify_cube(rename.apply(machine_id)))
        obsolete_model_ids = _rename_models_and_rows(workspace, rename, machine_ids)
        if staged_path:
            staged_path.replace(config_path)
    finally:
        if staged_path:
            staged_path.unlink(missing_ok=True)
    for model_id in obsolete_model_ids:
        workspace.store.delete_file(get_model_path(model_id))
    with workspace.database.write() as connection:
        connection.execute(schema.pending_rename.delete())
    return rename


def _parse_rename(old_name: str, new_name: str, names: Collection[str]) -> Rename:
    matches = (name for name in sorted(names) if normalize_text(name) == normalize_text(old_name))
    if (old := old_name if old_name in names else next(matches, None)) is None:
        raise InputError(
            f"there is no building or machine {old_name!r}; {format_suggestion(old_name, names)}"
        )
    building, separator, _ = old.partition("/")
    if separator and "/" in new_name:
        new_building, _, new_name = new_name.partition("/")
        if normalize_text(new_building) != normalize_text(building):
            raise InputError(f"{old} cannot move to another building; its new name must be in {building}")
    try:
        TypeAdapter(Name).validate_python(new_name)
    except ValidationError as error:
        raise InputError(f"cannot use {new_name!r}: {error.errors()[0]['ctx']['error']}") from None
    new = f"{building}/{new_name}" if separator else new_name
    if normalize_text(new) == normalize_text(old):  # they are one directory on macOS and Windows
        raise InputError(f"{old} and {new} differ at most in case; rename through a third name")
    return Rename(old, new)


def _check_new_name_is_free(
    workspace: Workspace, rename: Rename, configured_names: Collection[str], machine_ids: Collection[str]
) -> None:
    """The new name may exist without data, as it does after portfolio.toml was edited by hand."""
    new_ids = [rename.apply(machine_id) for machine_id in machine_ids]
    if rename.old in configured_names and rename.new in configured_names:
        raise InputError(f"{CONFIG_FILE_NAME} already has {rename.new}; choose another name")
    with workspace.database.read() as connection:
        has_results = renaming.has_analysed_data(connection, new_ids)
    if has_results or any(workspace.cubes.open(_identify_cube(machine_id)) for machine_id in new_ids):
        raise InputError(f"{rename.new} already has stored data; choose another name, or rename it first")


def _stage_config(path: Path, rename: Rename) -> Path:
    """Write the edited portfolio.toml beside the current one, so that any error comes before any change."""
    text = rename_in_config(decode_text(path.read_bytes()), rename)
    staged_path = path.with_name(f".{path.name}.renamed")
    try:
        staged_path.touch()
        shutil.copymode(path, staged_path)
        staged_path.write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"cannot replace {path}: {error.strerror}") from None
    return staged_path


def _begin_rename(connection: Connection, rename: Rename) -> None:
    # A job that starts later takes this lock in `claim_database`, and then sees the pending rename.
    acquire_advisory_lock(connection, catalog.CATALOG_LOCK)
    ownership.check_no_pending_rename(connection)
    leases.expire_leases(connection)
    if job_id := connection.scalar(select(schema.job.c.id).where(schema.job.c.state == JobState.RUNNING)):
        raise InputError(f"job {job_id} is running; wait for it, or run `portfolio jobs cancel {job_id}`")
    connection.execute(schema.pending_rename.insert().values(old_name=rename.old, new_name=rename.new))


def _rename_models_and_rows(workspace: Workspace, rename: Rename, machine_ids: Collection[str]) -> list[str]:
    """Return the ids of the replaced model files. A model id is a hash that includes the machine id."""
    with workspace.database.write() as connection:
        acquire_advisory_lock(connection, catalog.CATALOG_LOCK)
        obsolete_ids: list[str] | None = connection.scalar(select(schema.pending_rename.c.obsolete_model_ids))
        if obsolete_ids is not None:
            return obsolete_ids
        new_model_ids: dict[str, dict[str, str]] = {machine_id: {} for machine_id in machine_ids}
        for machine_id, new_ids in new_model_ids.items():
            old_files = ModelFiles(workspace.store_url, machine_id)
            new_files = ModelFiles(workspace.store_url, rename.apply(machine_id))
            for model_id in connection.scalars(select(schema.model.c.id).filter_by(machine=machine_id)).all():
                with suppress(DamagedModelError):  # it stays damaged until the next training
                    new_ids[model_id] = new_files.write(old_files.read(model_id))
        renaming.rename_rows(connection, rename, new_model_ids)
        obsolete_ids = [model_id for new_ids in new_model_ids.values() for model_id in new_ids]
        connection.execute(schema.pending_rename.update().values(obsolete_model_ids=obsolete_ids))
        return obsolete_ids


def _identify_cube(machine_id: str) -> Equipment:
    """Return enough of an `Equipment` to locate its cube. A retired machine has no configuration."""
    building, _, name = machine_id.partition("/")
    return Equipment(building, name, "generic", "UTC", {})
