"""Ensures that only one workspace writes to a database.

A workspace is identified by its store, not by its directory: a random id is kept in the store and in the
database. It moves with the workspace, is part of a backup, and is shared by all hosts of the service.
"""

import shlex
import uuid

from sqlalchemy import Connection, select

from portfolio.core.errors import InputError
from portfolio.storage.database import schema
from portfolio.storage.database.engine import acquire_advisory_lock
from portfolio.storage.results import catalog
lazy from portfolio.storage.workspace import Workspace, build_sqlite_url

STORE_ID_PATH = "cubes/store.id"
REMEDY = (
    "give this workspace its own PORTFOLIO_DATABASE_URL. If it is the same portfolio, check "
    "PORTFOLIO_STORE_URL and portfolio.toml, or run `portfolio adopt` to make it the database's workspace"
)


def claim_database(workspace: Workspace, force: bool = False) -> None:
    """Record `workspace` as the owner of its database.

    Raises:
        InputError: If a rename is unfinished, or if another workspace owns the database and `force` is False.
    """
    machine_ids, directory = {m.id for m in workspace.config.machines}, str(workspace.directory)
    is_private = workspace.database_url == build_sqlite_url(workspace.directory)
    with workspace.database.write() as connection:
        acquire_advisory_lock(connection, catalog.CATALOG_LOCK)
        check_no_pending_rename(connection)
        owner, store_id = connection.execute(select(schema.workspace)).first(), _read_store_id(workspace)
        if not (force or is_private):
            prefix = f"{workspace.database} belongs to another workspace"
            if owner and owner.store_id != store_id:
                raise InputError(f"{prefix}, last used from {owner.directory}, with another store; {REMEDY}")
            # Two workspaces may share a store through the environment.
            active_ids = catalog.get_equipment_ids(connection, retired=False)
            if (
                active_ids
                and active_ids.isdisjoint(machine_ids)
                and (not owner or owner.directory != directory)
            ):
                raise InputError(f"{prefix}, with other equipment such as {min(active_ids)}; {REMEDY}")
        # An empty store may be an unmounted one, and must not be given an id.
        if store_id is None and workspace.store.exists("cubes"):
            store_id = uuid.uuid4().hex
            workspace.store.write_bytes(STORE_ID_PATH, store_id.encode())
        if owner is None or tuple(owner) != (store_id, directory):
            connection.execute(schema.workspace.delete())
            if store_id:
                connection.execute(schema.workspace.insert().values(store_id=store_id, directory=directory))


def check_no_pending_rename(connection: Connection) -> None:
    """Raise InputError while a rename is unfinished, since names may then differ between the stores."""
    if pending := connection.execute(select(schema.pending_rename)).first():
        command = shlex.join(["portfolio", "rename", pending.old_name, pending.new_name])
        raise InputError(f"a rename is unfinished; wait for it, or complete it with `{command}`")


def _read_store_id(workspace: Workspace) -> str | None:
    try:
        return workspace.store.read_bytes(STORE_ID_PATH).decode(errors="replace")
    except FileNotFoundError:
        return None
