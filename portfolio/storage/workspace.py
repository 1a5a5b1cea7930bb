"""A directory with a portfolio.toml, and the database and store that belong to it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from sqlalchemy import URL, select

from portfolio.config.settings import load_settings
from portfolio.core.errors import InputError
from portfolio.storage.database import schema
from portfolio.storage.database.engine import Database, acquire_advisory_lock, open_database
from portfolio.storage.locks import create_file_lock
from portfolio.storage.store import Store, StoreUnavailableError
lazy from portfolio.config.loader import PortfolioConfig, load_config
lazy from portfolio.storage.ownership import check_no_pending_rename
lazy from portfolio.storage.results.evidence import NO_DATA_REVISION
lazy from portfolio.storage.telemetry.cube_store import CubeStore

SQLITE_FILE_NAME = "portfolio.db"


def build_sqlite_url(directory: Path) -> str:
    return URL.create("sqlite", database=str(directory / SQLITE_FILE_NAME)).render_as_string()


class Workspace:
    """Opens each part on first use. Keyword arguments are settings, and override the environment."""

    def __init__(self, directory: str | Path = ".", **settings: object) -> None:
        self.directory = Path(directory).expanduser().resolve()
        self.settings = load_settings(**settings)
        self.database_url = self.settings.database_url or build_sqlite_url(self.directory)
        store = Store(self.settings.store_url or "store")
        # The path must be absolute, because Dask workers have their own working directory.
        self.store = Store(self.directory / Path(store.url).expanduser()) if store.is_local else store
        self.store_url = self.store.url

    @cached_property
    def config(self) -> PortfolioConfig:
        return load_config(self.directory)

    @cached_property
    def cubes(self) -> CubeStore:
        return CubeStore(self.store_url, self._lock_cube, self._check_before_creating_cube)

    @cached_property
    def database(self) -> Database:
        if not self.settings.database_url and not (self.directory / "portfolio.toml").exists():
            raise InputError(f"{self.directory} has no portfolio.toml; run `portfolio init`, or use -C DIR")
        return open_database(self.database_url)

    def resolve_targets(self, names: str | Iterable[str] | None) -> list[str]:
        """Validate building and machine names against portfolio.toml, and return their canonical forms."""
        names = [names] if isinstance(names, str) else names or []
        return [name if name in self.config.buildings else self.config.get_machine(name).id for name in names]

    def check_store(self) -> None:
        """Raise StoreUnavailableError if the store is unreachable, or is empty although results exist."""
        self.store.check_reachable()
        if not self.store.exists("cubes") and self._has_analysed_data():
            raise StoreUnavailableError(
                f"the store at {self.store_url} has no cubes, but the database has results from them; mount "
                "it, correct PORTFOLIO_STORE_URL, restore a backup, or ingest again with --start-over; "
                "a second workspace needs its own PORTFOLIO_DATABASE_URL"
            )

    def _check_before_creating_cube(self) -> None:
        self.check_store()
        if self._has_database:  # during a rename, the cube may be missing only because it has been moved
            with self.database.read() as connection:
                check_no_pending_rename(connection)

    @property
    def _has_database(self) -> bool:
        return bool(self.settings.database_url) or (self.directory / SQLITE_FILE_NAME).exists()

    def _has_analysed_data(self) -> bool:
        if not self._has_database:
            return False
        query = select(1).where(schema.evidence.c.revision.is_distinct_from(NO_DATA_REVISION)).limit(1)
        with self.database.read() as connection:
            return connection.scalar(query) is not None

    @contextmanager
    def _lock_cube(self, name: str) -> Iterator[None]:
        """Exclude other writers: with a file lock on this host or a shared disk, and with Postgres."""
        is_sqlite = self.database_url.startswith("sqlite")
        with ExitStack() as stack:
            if self.store.is_local or is_sqlite:
                parent_directory = Path(self.store_url) if self.store.is_local else self.directory
                stack.enter_context(create_file_lock(parent_directory / "locks", name))
            if not is_sqlite:
                acquire_advisory_lock(stack.enter_context(self.database.write()), name)
            yield
