"""Ingest against pandas merely reading the same file, and at ten times the rows.

Imports are not timed. Each figure at a million rows is the best of five.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from portfolio.config.loader import parse_config
from portfolio.core.timeseries import LOOKBACK_SECONDS, get_day_bounds
from portfolio.ingest.pipeline import ingest
from portfolio.storage.telemetry.cube_store import CubeStore

TIMESTAMP_FORMATS = {"ISO": "%Y-%m-%d %H:%M:%S", "US": "%m/%d/%Y %H:%M"}
TEMPERATURES = [f"{location}_air_temp" for location in ("supply", "mixed", "return", "outdoor", "exhaust")]
TEMPERATURES += ["supply_air_temp_setpoint", *(f"zone_temp_{n}" for n in range(4))]
COMMANDS = ["supply_fan_speed", "outdoor_damper_command", "cooling_valve_command", "heating_valve_command"]
STATES = ["supply_fan_status", "occupied"]
UNITS = (
    dict.fromkeys(TEMPERATURES, "degF")
    | dict.fromkeys(COMMANDS, "percent")
    | dict.fromkeys(STATES, "fraction")
)
CONFIG = "\n".join(
    [
        '[buildings.b]\ntimezone = "Etc/GMT+6"\n[buildings.b.equipment.ahu]\nkind = "ahu"\nfiles = "*"',
        *(f'points.{point} = {{ column = "{point}", units = "{units}" }}' for point, units in UNITS.items()),
    ]
)
BLOCK_ROWS = 250_000


def write_export(path: Path, rows: int, time_format: str) -> None:
    """Write `rows` one-minute rows of a timestamp and 16 points to `path`."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(",".join(["time", *UNITS]).encode() + b"\n")
        for start in range(0, rows, BLOCK_ROWS):
            minutes = np.arange(start, min(start + BLOCK_ROWS, rows))
            wave = np.sin(minutes * 2 * np.pi / 1440)
            times = pa.array(np.datetime64("2005-01-01", "s") + minutes.astype("m8[m]"))
            columns = {"time": pc.strftime(times, time_format)}
            columns |= {p: (65 + 8 * wave + random.normal(size=len(wave))).round(2) for p in TEMPERATURES}
            columns |= {p: (50 + 40 * wave + random.normal(size=len(wave))).round(1) for p in COMMANDS}
            columns |= {p: (wave > 0).astype(int) for p in STATES}
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def measure_ingest(path: Path, time_format: str | None) -> tuple[float, float, float]:
    """Return CPU seconds, wall seconds and peak MB: of pandas given `time_format`, or else of an ingest."""
    with tempfile.TemporaryDirectory() as store:
        cpu, wall = time.process_time(), time.perf_counter()
        if time_format:
            pd.to_datetime(pd.read_csv(path)["time"], format=time_format)
        else:
            ingest(parse_config(CONFIG), CubeStore(store), [path])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return time.process_time() - cpu, time.perf_counter() - wall, peak


def measure_best_of(path: Path, time_formats: list[str | None], fresh: bool, repeats: int = 5) -> np.ndarray:
    """Return the best of `repeats` interleaved runs for each format; with `fresh`, in new processes."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1 if fresh else None) as pool:
        rounds = [
            [pool.submit(measure_ingest, path, one).result() for one in time_formats] for _ in range(repeats)
        ]
    return np.min(rounds, axis=0)


def measure_day_read(path: Path) -> float:
    """Return the CPU milliseconds to open a cube and read a day with its lookback."""
    config = parse_config(CONFIG)
    with tempfile.TemporaryDirectory() as store:
        ingest(config, CubeStore(store), [path])
        machine = config.machines[0]
        days = [get_day_bounds(day, machine.timezone) for day in CubeStore(store).list_days(machine)]
        cpu = time.process_time()
        for start, end in days:
            CubeStore(store).read(machine, start - LOOKBACK_SECONDS, end)
        return 1000 * (time.process_time() - cpu) / len(days)


def main(large: bool = True) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "export.csv")
        for name, time_format in TIMESTAMP_FORMATS.items():
            write_export(path, 10**6, time_format)
            for fresh in (False, True):
                pandas_result, result = measure_best_of(path, [time_format, None], fresh)
                print(
                    f"1M rows, {name} timestamps, {'fresh' if fresh else 'warm'} process: "
                    f"ingest {result[0]:.2f} s CPU, {result[1]:.2f} s wall; "
                    f"pandas {pandas_result[0]:.2f} s, {pandas_result[1]:.2f} s; "
                    f"ratio {result[0] / pandas_result[0]:.2f} CPU, "
                    f"{result[1] / pandas_result[1]:.2f} wall (target 1.5 at most)"
                )
        print(f"Peak memory at 1M rows: ingest {result[2]:.0f} MB, pandas {pandas_result[2]:.0f} MB")
        print(f"A day of one machine, from its cube: {measure_day_read(path):.1f} ms CPU")
        if large:
            write_export(path, 10**7, time_format)
            (tenfold,) = measure_best_of(path, [None], fresh=True, repeats=1)
            print(
                f"10M rows, {name} timestamps: ingest {tenfold[0]:.1f} s CPU, {tenfold[2]:.0f} MB; "
                f"{tenfold[0] / result[0]:.1f} times the time (target about 10, in bounded memory)"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the ten million rows")
    main(large=not parser.parse_args().quick)
