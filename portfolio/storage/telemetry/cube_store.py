"""Stored telemetry: one Zarr group per building, and one cube per machine."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
lazy import dask.array
lazy import xarray

from portfolio.core.equipment import Building, Equipment
from portfolio.core.errors import InputError
from portfolio.core.text import format_step
from portfolio.core.timeseries import FloatArray, Trend, get_day_bounds
from portfolio.core.units import STORED_UNITS
from portfolio.storage.locks import LockFactory, create_file_lock
from portfolio.storage.store import Store, StoreUnavailableError
from portfolio.storage.telemetry.cube import CARRY_SUFFIX, FILL_SUFFIX, Cube, CubePatch, get_cube_path


class CubeStore:
    def __init__(
        self,
        store_url: str | Path,
        lock: LockFactory | None = None,
        check_store: Callable[[], None] | None = None,
    ) -> None:
        """Open the cubes under `store_url`, a directory or an fsspec URL.

        Args:
            lock: Serializes the writers of a cube. Required for writing unless the store is a directory.
            check_store: Called before a machine's first cube is created; raises if the store is not mounted.
        """
        self.store, self._check_store = Store(store_url), check_store
        default_lock = partial(create_file_lock, Path(self.store.url, "locks"))
        self._lock = lock or (default_lock if self.store.is_local else None)

    def open(self, machine: Equipment) -> Cube | None:
        """Return the machine's cube for reading, or None if it was never written."""
        try:
            return Cube(self.store, machine)
        except FileNotFoundError:
            return None
        except StoreUnavailableError:
            raise
        except OSError as error:
            raise InputError(f"cannot read the cube of {machine.id} in {self.store.url}: {error}") from error

    def read(self, machine: Equipment, start: int, end: int) -> Trend | None:
        """Return forward-filled samples in [start, end), in epoch seconds, or None if there is no cube."""
        cube = self.open(machine)
        return cube.read(start, end) if cube else None

    def list_days(self, machine: Equipment) -> list[date]:
        """Return the local days that have data, in order."""
        cube = self.open(machine)
        return sorted(_sum_checksums(cube)) if cube else []

    def get_revisions(self, machine: Equipment) -> dict[date, int]:
        """Return, for each day with data in order, a 31-bit number that changes when that day's data does."""
        if not (cube := self.open(machine)):
            return {}
        validate_timezone(cube)
        checksums = _sum_checksums(cube)
        roles = zlib.crc32(repr([(name, point.role) for name, point in machine.points.items()]).encode())
        return {day: (checksums[day] + roles) % 2**31 for day in sorted(checksums)}

    def write(self, machine: Equipment, trend: Trend) -> None:
        """Merge `trend` into the machine's cube. NaN never erases a stored value."""
        with self.open_for_writing(machine, trend.step) as cube:
            cube.write([CubePatch(trend)] if len(trend) else [])

    @contextmanager
    def open_for_writing(self, machine: Equipment, step: int, start_over: bool = False) -> Iterator[Cube]:
        """Lock the machine's cube and yield it. Creates it if it is missing, or if `start_over` is set."""
        with self._lock_cube(machine):
            if start_over:
                self.store.check_reachable()
                cube = Cube.create(self.store, machine, step)
            else:
                cube = self._open_or_create(machine, step)
            yield cube

    def _open_or_create(self, machine: Equipment, step: int) -> Cube:
        try:
            cube = Cube(self.store, machine, "r+")
        except FileNotFoundError:
            if self._check_store:
                self._check_store()
            return Cube.create(self.store, machine, step)
        validate_step(cube, step)
        validate_timezone(cube)
        return cube

    @contextmanager
    def _lock_cube(self, machine: Equipment) -> Iterator[None]:
        if self._lock is None:
            raise InputError(f"writing to {self.store.url} needs a lock that all hosts share; use Postgres")
        try:
            with self._lock(f"cube {machine.id}"), self.store.translate_errors():
                yield
        except StoreUnavailableError:
            raise
        except OSError as error:
            raise InputError(
                f"cannot write the cube of {machine.id} in {self.store.url}: {error.strerror or error}; "
                "the stored data is intact, so correct that and ingest again"
            ) from error

    def move(self, old_machine: Equipment, new_machine: Equipment) -> None:
        """Move a cube to the name of `new_machine`. Calling it again completes an interrupted move."""
        old_path, new_path = get_cube_path(old_machine), get_cube_path(new_machine)
        if old_path.casefold() == new_path.casefold():  # they are one directory on macOS and Windows
            raise InputError(
                f"{old_machine.id} and {new_machine.id} differ only in case; rename through a third name"
            )
        with self._lock_cube(old_machine), self._lock_cube(new_machine):
            old_cube, new_cube = self.open(old_machine), self.open(new_machine)
            if old_cube and new_cube and old_cube.manifest != new_cube.manifest:
                raise InputError(f"{new_machine.id} already has stored telemetry; choose another name")
            arrays = [old_path + suffix for suffix in (CARRY_SUFFIX, FILL_SUFFIX, "")]
            names = [name for array in arrays for name in self.store.list_files(array)]
            # A cube exists when this file does, so it is copied last and deleted first.
            names.sort(key=lambda name: name == f"{old_path}/zarr.json")
            old_group, new_group = (path.rpartition("/")[0] for path in (old_path, new_path))
            if old_cube:
                self._copy_file(f"{old_group}/zarr.json", f"{new_group}/zarr.json")
                for name in names:
                    self._copy_file(name, new_path + name.removeprefix(old_path))
            for name in reversed(names):
                self.store.delete_file(name)
            for array in arrays:
                self.store.delete_empty_directories(array)
            if old_group != new_group and set(self.store.list_files(old_group)) <= {f"{old_group}/zarr.json"}:
                self.store.delete_file(f"{old_group}/zarr.json")
                self.store.delete_empty_directories(old_group)

    def _copy_file(self, source: str, target: str) -> None:
        self.store.write_bytes(target, self.store.read_bytes(source))

    def open_dataset(self, building: Building) -> xarray.Dataset:
        """Return a lazy dataset with one variable per point, over equipment × time (UTC).

        The time step is the greatest common divisor of the machines' steps; a machine with a longer step is
        NaN between its samples.
        """
        opened = (self.open(machine) for machine in building.machines)
        days_by_cube = {cube: days for cube in opened if cube and (days := _sum_checksums(cube))}
        if not (cubes := list(days_by_cube)):
            raise InputError(f"nothing is stored for {building.name}; run `portfolio ingest` first")
        step = int(np.gcd.reduce([cube.step for cube in cubes]))
        start = get_day_bounds(min(map(min, days_by_cube.values())), building.timezone)[0]
        end = get_day_bounds(max(map(max, days_by_cube.values())), building.timezone)[1]
        times = np.arange(-(-start // step) * step, end, step)
        quantities = {name: point.quantity for cube in cubes for name, point in cube.machine.points.items()}
        blocks = dask.array.arange(times[0], end, step, chunks=max(cube.chunk_length for cube in cubes))
        map_blocks = partial(
            blocks.map_blocks,
            new_axis=1,
            chunks=(blocks.chunks[0], (len(quantities),)),
            meta=np.empty((0, 0), np.float32),
        )
        values = dask.array.stack(
            [map_blocks(_read_block, self.store.url, cube.machine, tuple(quantities)) for cube in cubes]
        )
        return xarray.Dataset(
            {
                name: (
                    ("equipment", "time"),
                    values[:, :, index],
                    {"units": STORED_UNITS[quantity]} if quantity in STORED_UNITS else {},
                )
                for index, (name, quantity) in enumerate(quantities.items())
            },
            coords={"equipment": [cube.machine.name for cube in cubes], "time": times.astype("M8[s]")},
            attrs={"building": building.name, "timezone": building.timezone},
        )


def _read_block(times: np.ndarray, store_url: str, machine: Equipment, points: tuple[str, ...]) -> FloatArray:
    trend = Cube(Store(store_url), machine).read(int(times[0]), int(times[-1]) + 1)
    values = np.full((len(times), len(points)), np.nan, np.float32)
    values[np.searchsorted(times, trend.times)] = np.array([trend[point] for point in points]).T
    return values


def _sum_checksums(cube: Cube) -> Counter[date]:
    totals: Counter[date] = Counter()
    for checksums in cube.get_checksums().values():
        totals.update(checksums)
    return totals


def validate_step(cube: Cube, step: int) -> None:
    """Raise InputError unless the cube is stored at `step` seconds."""
    if step != cube.step:
        raise InputError(
            f"{cube.machine.id} is stored at a step of {format_step(cube.step)}, not {format_step(step)}; "
            "restore `step`, or ingest all its exports again with --start-over"
        )


def validate_timezone(cube: Cube) -> None:
    """Raise InputError if the building's timezone now gives any stored day another UTC offset.

    Local timestamps were converted with the old timezone, so new samples would overwrite their neighbours.
    """
    stored, configured = cube.manifest.timezone, cube.machine.timezone
    days = (day for checksums in cube.manifest.checksums.values() for day in checksums)
    if stored != configured and any(get_day_bounds(d, stored) != get_day_bounds(d, configured) for d in days):
        raise InputError(
            f'{cube.machine.id} was stored with timezone = "{stored}", not "{configured}"; restore '
            "`timezone`, or ingest all its exports again with --start-over"
        )
