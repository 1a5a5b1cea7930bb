"""One machine's Zarr arrays.

All three are time × point, on a fixed grid that starts in 1970, and only chunks with data are stored.
NAME holds the samples; NAME.carry and NAME.held hold the inputs and results of `forward_fill`. Each chunk and
metadata file is replaced atomically. The manifest, in the attributes of NAME.carry, lists a chunk as pending
before it changes, so after an interrupted write the cube is readable and its checksums are recomputed.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import zarr
from pydantic import BaseModel, ConfigDict, Field
from zarr.codecs import BloscCodec, Crc32cCodec, TransposeCodec

from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.timeseries import BoolArray, FloatArray, Trend, get_day_bounds
from portfolio.storage.store import Store
from portfolio.storage.telemetry import forward_fill

FORMAT_VERSION = 1
GRID_END_SECONDS = 7_258_118_400  # 2200-01-01
CHUNK_SECONDS = 30 * 86400
MAX_CHUNK_VALUES = 2**20
MIN_CHUNK_WIDTH = 4  # leaves room for points that are mapped later
CARRY_SUFFIX, FILL_SUFFIX = ".carry", ".held"


class DamagedCubeError(InputError):
    """Stored bytes cannot be decoded."""


class CubeManifest(BaseModel):
    """What is known about a cube without reading its chunks. The aliases are the stored keys."""

    model_config = ConfigDict(serialize_by_alias=True)

    timezone: str = ""  # the building's, when the cube was last written
    checksums: dict[int, dict[date, int]] = Field({}, alias="digests")  # by chunk, then by local day
    pending_chunks: set[int] = Field(set(), alias="pending")  # checksums and fill values may be stale
    end_index: int = Field(0, alias="last")  # the time index after the last logged sample
    polled_points: list[str] | None = None  # whose samples show that the machine is up; None: its sensors
    notes: dict[str, Any] = {}  # by point, the state that one ingest leaves for the next


@dataclass(frozen=True)
class CubePatch:
    """New samples to merge into a cube. NaN never erases a stored value."""

    trend: Trend
    carry: dict[str, FloatArray] = field(default_factory=dict)  # by point
    erase: dict[str, list[tuple[int, int]]] = field(default_factory=dict)  # time ranges to clear first


def to_path_segment(name: str) -> str:
    """Return a single path segment that is unique to `name`."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        return name
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] + "~" + sha256(name.encode()).hexdigest()[:12]


def get_cube_path(machine: Equipment) -> str:
    """Return the name, within the store, of the directory of the machine's samples array."""
    return f"cubes/{to_path_segment(machine.building)}/{to_path_segment(machine.name)}"


def _to_zarr_location(store: Store, name: str) -> str | Path:
    """Zarr parses a string as a URL, and would truncate a directory name at a ? or a #."""
    return Path(store.url, name) if store.is_local else f"{store.url}/{name}"


class Cube:
    def __init__(self, store: Store, machine: Equipment, mode: Literal["r", "r+"] = "r") -> None:
        """Open an existing cube. Raises FileNotFoundError if the machine was never written."""
        self.machine, self._store, self._mode = machine, store, mode
        self._samples = self._open_array("")
        attributes: dict[str, Any] = dict(self._samples.attrs)
        if attributes.get("format") != FORMAT_VERSION:
            raise InputError(
                f"the cube of {machine.id} has format {attributes.get('format')}, and this version reads "
                f"{FORMAT_VERSION}; upgrade portfolio-fdd"
            )
        self.step: int = attributes["step"]
        self.points: list[str] = attributes["points"]
        self.uses_forward_fill: bool = attributes["holds"]
        self.chunk_length: int = self._samples.chunks[0]

    @classmethod
    def create(cls, store: Store, machine: Equipment, step: int) -> Cube:
        """Create an empty cube with `step` seconds between samples, replacing any existing one."""
        path = get_cube_path(machine)
        zarr.open_group(_to_zarr_location(store, path.rpartition("/")[0]), mode="a", zarr_format=3)
        width = max(len(machine.points), MIN_CHUNK_WIDTH)
        metadata = {"format": FORMAT_VERSION, "step": step, "points": list(machine.points), "holds": False}
        # A cube exists when its samples array does, so that array is deleted first and created last.
        store.delete_file(f"{path}/zarr.json")
        for suffix, attributes in ((CARRY_SUFFIX, {}), (FILL_SUFFIX, {}), ("", metadata)):
            zarr.create_array(
                _to_zarr_location(store, path + suffix),
                shape=(GRID_END_SECONDS // step, len(machine.points)),
                chunks=(min(CHUNK_SECONDS // step, MAX_CHUNK_VALUES // width), width),
                dtype="float32",
                fill_value=np.nan,
                filters=[TransposeCodec(order=(1, 0))],
                compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
                attributes=attributes,  # type: ignore[arg-type]
                overwrite=True,
            )
        return cls(store, machine, "r+")

    def _open_array(self, suffix: str) -> Any:
        location = _to_zarr_location(self._store, get_cube_path(self.machine) + suffix)
        try:
            with self._store.translate_errors():
                array = zarr.open_array(location, mode=self._mode, zarr_format=3)
        except FileNotFoundError:
            self._store.check_reachable()  # Zarr reports a missing bucket as a missing array
            if suffix:
                raise self._build_damage_error(f"{suffix} is missing") from None
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise self._build_damage_error(error) from None
        return array.with_config({"order": "F", "write_empty_chunks": True})

    def _build_damage_error(self, cause: object) -> DamagedCubeError:
        return DamagedCubeError(
            f"the cube of {self.machine.id} is damaged ({cause!s:.60}); restore {self._store.url}/"
            f"{get_cube_path(self.machine)} from a backup, or ingest its exports again with --start-over"
        )

    @cached_property
    def _carry(self) -> Any:
        return self._open_array(CARRY_SUFFIX)

    @cached_property
    def _fill_values(self) -> Any:
        return self._open_array(FILL_SUFFIX)

    @cached_property
    def manifest(self) -> CubeManifest:
        return CubeManifest.model_validate(dict(self._carry.attrs))

    @property
    def _is_polled(self) -> BoolArray:
        polled_points = self.manifest.polled_points
        return np.isin(self.points, self.machine.sensors if polled_points is None else polled_points)

    def _read_rows(self, array: Any, start_index: int, end_index: int) -> FloatArray:
        """Return rows [start_index, end_index) of `array`, with NaN for those outside the grid."""
        low, high = max(start_index, 0), min(end_index, array.shape[0])
        try:
            with self._store.translate_errors():
                values = array[low : max(low, high), : len(self.points)]
        except (ValueError, RuntimeError) as error:
            raise self._build_damage_error(error) from None
        if len(values) == end_index - start_index:
            return values
        padded = np.full((end_index - start_index, len(self.points)), np.nan, np.float32)
        padded[low - start_index :][: len(values)] = values
        return padded

    def _read_filled(self, start_index: int, end_index: int, samples: FloatArray | None = None) -> Trend:
        """Return the forward-filled rows. Pass `samples` if they are already in memory."""
        values = self._read_rows(self._samples, start_index, end_index) if samples is None else samples
        if self.uses_forward_fill:
            fill_values = self._read_rows(self._fill_values, start_index, end_index)
            values = forward_fill.apply_fill_values(values, fill_values, self._is_polled)
        return Trend(start_index * self.step, self.step, tuple(self.points), values)

    def read(self, start: int, end: int) -> Trend:
        """Return the machine's configured points at the grid times in [start, end), in epoch seconds."""
        start_index = -(-start // self.step)
        stored = self._read_filled(start_index, max(start_index, -(-end // self.step)))
        points = tuple(self.machine.points)
        if stored.points == points:
            return stored
        return Trend(stored.start, self.step, points, np.array([stored[point] for point in points]).T)

    def has_sample(self, point: str, epoch_seconds: int) -> bool:
        """Return whether a value of `point` was logged in the grid interval that contains the time."""
        index = epoch_seconds // self.step
        return point in self.points and not np.isnan(
            self._read_rows(self._samples, index, index + 1)[0, self.points.index(point)]
        )

    def get_checksums(self) -> dict[int, dict[date, int]]:
        """Return, by chunk, a checksum of its part of each local day that has data."""
        manifest, stale_chunks = self.manifest, set(self.manifest.pending_chunks)
        if manifest.timezone != self.machine.timezone:
            stale_chunks.update(manifest.checksums)
        return manifest.checksums | {chunk: self._compute_checksums(chunk) for chunk in stale_chunks}

    def _get_chunk_bounds(self, chunk: int) -> tuple[int, int]:
        return chunk * self.chunk_length, (chunk + 1) * self.chunk_length

    def _compute_checksums(self, chunk: int, samples: FloatArray | None = None) -> dict[date, int]:
        trend = self._read_filled(*self._get_chunk_bounds(chunk), samples)
        checksums = {}
        for day in _iterate_local_days(trend.start, trend.end, self.machine.timezone):
            values = trend.between(*get_day_bounds(day, self.machine.timezone)).values
            if len(values) and not (np.isnan(values[0]).all() and np.isnan(values).all()):
                checksums[day] = zlib.crc32(np.ascontiguousarray(values.T).data)
        return checksums

    def write(self, patches: Iterable[CubePatch]) -> int:
        """Merge `patches`, and return the count of stored values that changed. The caller holds the lock."""
        manifest, replaced_count = self.manifest, 0
        manifest.checksums, manifest.timezone = self.get_checksums(), self.machine.timezone
        for patch in patches:
            start_index = patch.trend.start // self.step
            end_index = start_index + len(patch.trend)
            chunks = range(start_index // self.chunk_length, (end_index - 1) // self.chunk_length + 1)
            manifest.pending_chunks.update(chunks)
            manifest.end_index = max(manifest.end_index, end_index)
            self._save_manifest()
            self._add_columns(patch)
            replaced_count += sum(self._merge_chunk(chunk, patch) for chunk in chunks)
        if self.uses_forward_fill and manifest.pending_chunks:
            self._update_fill_values(min(manifest.pending_chunks))
        manifest.pending_chunks.clear()
        self._save_manifest()
        return replaced_count

    def _save_manifest(self) -> None:
        attributes = self.manifest.model_dump(mode="json")
        if attributes != dict(self._carry.attrs):
            self._carry.update_attributes(attributes)

    def _add_columns(self, patch: CubePatch) -> None:
        points = list(dict.fromkeys([*self.points, *patch.trend.points]))
        uses_forward_fill = self.uses_forward_fill or bool(patch.carry)
        if (points, uses_forward_fill) != (self.points, self.uses_forward_fill):
            for array in (self._carry, self._fill_values, self._samples):
                array.resize((array.shape[0], len(points)))
            self._samples.update_attributes({"points": points, "holds": uses_forward_fill})
            self.points, self.uses_forward_fill = points, uses_forward_fill

    def _merge_chunk(self, chunk: int, patch: CubePatch) -> int:
        start_index, end_index = self._get_chunk_bounds(chunk)
        replaced_count = 0
        samples = self._read_rows(self._samples, start_index, end_index)
        carry = self._read_rows(self._carry, start_index, end_index) if self.uses_forward_fill else None
        grid = Trend(start_index * self.step, self.step, (), samples)
        patch_rows = slice(patch.trend.index(grid.start), patch.trend.index(grid.end))
        chunk_rows = slice(grid.index(patch.trend.start), grid.index(patch.trend.end))
        for point in patch.trend.points:
            column = self.points.index(point)
            for start, end in patch.erase.get(point, ()):
                rows = slice(max(grid.index(start), chunk_rows.start), min(grid.index(end), chunk_rows.stop))
                samples[rows, column] = np.nan
                if carry is not None:
                    carry[rows, column] = np.nan
                    if point in self.machine.sensors:  # an erased sample may have ended a fill
                        carry[rows, column][:1] = forward_fill.INVALID_SAMPLE
            stored, new = samples[chunk_rows, column], patch.trend[point][patch_rows]
            has_new_sample = ~np.isnan(new)
            if chunk in self.manifest.checksums:
                replaced_count += int(np.count_nonzero((stored < new) | (stored > new)))
            if carry is not None:
                new_carry = patch.carry[point][patch_rows] if point in patch.carry else None
                _merge_carry(carry[chunk_rows, column], new_carry, has_new_sample, stored)
            np.copyto(stored, new, where=has_new_sample)
        # Samples are written first, so that no carry is stored without the sample that ends its fill.
        self._samples[start_index:end_index, : len(self.points)] = samples
        if carry is not None:
            self._carry[start_index:end_index, : len(self.points)] = carry
        checksums = {} if self.uses_forward_fill else self._compute_checksums(chunk, samples)
        self.manifest.checksums[chunk] = checksums
        return replaced_count

    def _update_fill_values(self, first_chunk: int) -> None:
        """Recompute the fill values from `first_chunk` on, as one changed row can affect all later ones."""
        manifest, lookback_count = self.manifest, forward_fill.get_outage_sample_count(self.step)
        # A fill may have stopped only because the data ended, so restart at the previous chunk with data.
        first_chunk = max((chunk for chunk in manifest.checksums if chunk < first_chunk), default=first_chunk)
        chunks = range(first_chunk, (manifest.end_index - 1) // self.chunk_length + 1)
        manifest.pending_chunks.update(chunks)
        self._save_manifest()
        first_index = first_chunk * self.chunk_length
        initial_values = self._read_rows(self._fill_values, first_index - 1, first_index)[0]
        for chunk in chunks:
            start_index, end_index = self._get_chunk_bounds(chunk)
            if chunk not in manifest.checksums and np.isnan(initial_values).all():
                continue
            samples = self._read_rows(self._samples, start_index - lookback_count, end_index)
            carry = self._read_rows(self._carry, start_index - lookback_count, end_index)
            fill_values = forward_fill.compute_fill_values(
                samples, carry, self._is_polled, self.step, initial_values, lookback_count
            )
            fill_values[max(manifest.end_index - start_index, 0) :] = np.nan
            self._fill_values[start_index:end_index, : len(self.points)] = fill_values
            manifest.checksums[chunk] = self._compute_checksums(chunk, samples[lookback_count:])
            initial_values = fill_values[-1]


def _merge_carry(
    carry: FloatArray, new_carry: FloatArray | None, has_new_sample: BoolArray, stored_samples: FloatArray
) -> None:
    """Update `carry` in place. A new sample replaces it; an invalid row does so only where no sample is."""
    if new_carry is not None:
        np.copyto(carry, new_carry, where=~np.isnan(new_carry) & (has_new_sample | np.isnan(stored_samples)))
    carry[has_new_sample if new_carry is None else has_new_sample & np.isnan(new_carry)] = np.nan


def _iterate_local_days(start: int, end: int, timezone: str) -> Iterator[date]:
    first, last = (datetime.fromtimestamp(seconds, ZoneInfo(timezone)).date() for seconds in (start, end - 1))
    return (first + timedelta(offset) for offset in range((last - first).days + 1))
