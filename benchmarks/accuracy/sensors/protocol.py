"""The sensor benchmarks' data, folds, injected faults and scores, for the product and the paper alike."""

import csv
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from portfolio.analysis.evaluation.fault_injection import inject_offset
from portfolio.analysis.running import compute_uptime, running_state
from portfolio.config.loader import load_config
from portfolio.core import points
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import LOOKBACK_SECONDS, BoolArray, DayWindow, FloatArray, get_day_bounds
from portfolio.ingest import ingest
from portfolio.storage.telemetry.cube_store import CubeStore

TEMPERATURES = (
    points.SUPPLY_AIR_TEMP,
    points.MIXED_AIR_TEMP,
    points.RETURN_AIR_TEMP,
    points.OUTDOOR_AIR_TEMP,
)
SHAPES = ("step", "ramp", "standing")
SETTLING_SECONDS, RAMP_SECONDS = 1800, 7200
MIN_SCORED_HOURS = 3  # of scored time in a day
FIELD_CONFIG = Path(__file__).parents[2] / "support" / "datasets" / "field.toml"


@dataclass(frozen=True)
class Split:
    """Days to train on, and days to score."""

    name: str
    machine: Equipment
    train: list[DayWindow]
    test: list[DayWindow]


@dataclass(frozen=True)
class Case:
    """A scored day with one fault injected. The arrays cover `day.without_lookback`."""

    day: DayWindow
    point: str
    scored: BoolArray  # the faulty samples that count
    truth: FloatArray


@dataclass
class DetectionCounts:
    samples: int = 0
    hits: int = 0
    errors: list[FloatArray] = field(default_factory=list)

    def add(self, scored: BoolArray, flagged: BoolArray, error: FloatArray | None = None) -> None:
        """`flagged`: in any sensor fault for FAR, in one that names the right sensor for FDR."""
        self.samples += int(scored.sum())
        self.hits += int((scored & flagged).sum())
        if error is not None:
            self.errors.append(abs(error[scored & flagged]))

    @property
    def rate(self) -> float:
        return self.hits / self.samples

    @property
    def recovery(self) -> float:
        errors = np.concatenate([[], *self.errors])
        return float(errors.mean()) if len(errors) else np.nan


def get_data_directory() -> Path:
    if not (directory := os.environ.get("PORTFOLIO_TEST_DATA")):
        raise SystemExit("set PORTFOLIO_TEST_DATA to the directory of public data")
    return Path(directory).resolve()


def load_days(config: Path, machine_id: str, pattern: str) -> tuple[Equipment, list[DayWindow]]:
    """Ingest the public files that match `pattern`, and return the machine's days."""
    with TemporaryDirectory() as directory:
        Path(directory, "portfolio.toml").write_bytes(config.read_bytes())
        portfolio_config, cubes = load_config(Path(directory)), CubeStore(directory)
        ingest(portfolio_config, cubes, sorted(get_data_directory().glob(pattern)), machine_id)
        machine, days = portfolio_config.get_machine(machine_id), []
        for day in cubes.list_days(machine):
            start, end = get_day_bounds(day, machine.timezone)
            days.append(DayWindow(day, start, end, cubes.read(machine, start - LOOKBACK_SECONDS, end)))
    return machine, days


def compute_scored_mask(machine: Equipment, day: DayWindow) -> BoolArray:
    """Mark the running samples after the first SETTLING_SECONDS."""
    running = running_state(machine, day.trend)
    return ((running == 1) & (compute_uptime(running, day.trend.step) >= SETTLING_SECONDS))[
        day.trend.index(day.start) :
    ]


def generate_healthy_records() -> Iterator[tuple[str, Equipment, list[DayWindow]]]:
    """Yield the name, the machine and the healthy running days of three air handlers."""
    lbnl = get_data_directory() / "lbnl-2020"
    with (lbnl / "labels.csv").open() as labels:
        healthy = {
            (r["equipment"], date.fromisoformat(r["day"]))
            for r in csv.DictReader(labels)
            if r["fault"] == "none"
        }
    for config, machine_id, file in (
        (lbnl / "portfolio.toml", "ers/mzvav-2-1", "lbnl-2020/MZVAV-2-1.csv"),
        (lbnl / "portfolio.toml", "ers-sim/mzvav-2-2", "lbnl-2020/MZVAV-2-2.csv"),
        (FIELD_CONFIG, "pnnl/ahu", "field/pnnl-ahu.csv"),
    ):
        machine, days = load_days(config, machine_id, file)
        days = [day for day in days if config == FIELD_CONFIG or (machine_id, day.date) in healthy]
        days = [
            day
            for day in days
            if compute_scored_mask(machine, day).sum() * day.trend.step >= MIN_SCORED_HOURS * 3600
        ]
        yield Path(file).stem, machine, days


def generate_ahu_splits() -> Iterator[Split]:
    """Split each healthy record into three folds, with day i in fold i mod 3."""
    for name, machine, days in generate_healthy_records():
        for fold in range(3):
            train = [day for i, day in enumerate(days) if i % 3 != fold]
            yield Split(name, machine, train, days[fold::3])


def build_rig_split() -> Split:
    """Split the refrigeration rig's 24 hours: the first three quarters are for training."""
    machine, days = load_days(FIELD_CONFIG, "lab/rig", "field/refrigeration-rig.csv")
    times = np.concatenate(
        [day.without_lookback.times[np.isfinite(day.without_lookback.values).any(axis=1)] for day in days]
    )
    split_time = int(times[len(times) * 3 // 4])

    def blank_samples(day: DayWindow, mask: BoolArray) -> DayWindow:
        return replace(
            day, trend=replace(day.trend, values=np.where(mask[:, None], np.nan, day.trend.values))
        )

    train = [blank_samples(day, day.trend.times >= split_time) for day in days if day.start < split_time]
    return Split(
        "rig",
        machine,
        train,
        [blank_samples(day, day.trend.times < split_time) for day in days if day.end > split_time],
    )


def generate_cases(split: Split, sensors: Sequence[str], shape: str, size: float) -> Iterator[Case]:
    """Add ±`size` to one sensor at a time. A standing offset covers the lookback too."""
    for sign in (1, -1):
        for point in sensors:
            for day in split.test:
                scored, times = (
                    compute_scored_mask(split.machine, day) & np.isfinite(day.without_lookback[point]),
                    day.trend.times,
                )
                running = day.without_lookback.times[running_state(split.machine, day.without_lookback) == 1]
                onset = running[len(running) // 3]
                fractions = {
                    "step": times >= onset,
                    "ramp": np.clip((times - onset) / RAMP_SECONDS, 0, 1),
                    "standing": times > 0,
                }
                is_complete = fractions[shape][day.trend.index(day.start) :] >= 1
                yield Case(
                    inject_offset(day, point, sign * size * fractions[shape]),
                    point,
                    scored & is_complete,
                    day.without_lookback[point],
                )
