"""Runs the open-source rule engines CAMBER and open-fdd on the product's trends.

They need pandas 2, so they run in `.venv-peers`, which the first call creates.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from portfolio.analysis.evaluation.label_metrics import MIN_FLAGGED_SECONDS
from portfolio.core import points as p
from portfolio.core.timeseries import BoolArray, FloatArray, Trend
from portfolio.equipment.components.points import AHU_POINTS

# "camber" is CAMBER's Guideline 36 engine alone; "camber-rules" is its library of air handler rules.
Peer = Literal["camber", "camber-rules", "open-fdd"]
PEERS_DIRECTORY = Path(__file__).parent
VIRTUALENV_DIRECTORY = PEERS_DIRECTORY.parents[2] / ".venv-peers"
PYTHON = "python3.14"  # pandas 2 has no build for a later one
DRIVER_PATH = PEERS_DIRECTORY / "driver.py"
REQUIREMENTS_PATH = PEERS_DIRECTORY / "requirements.txt"

# Each point's column name for each `Peer`.
PEER_COLUMNS = {
    p.SUPPLY_AIR_TEMP: ("SAT", "supply_air_temp", "discharge-air-temp"),
    p.MIXED_AIR_TEMP: ("MAT", "mixed_air_temp", "mixed-air-temp"),
    p.RETURN_AIR_TEMP: ("RAT", "return_air_temp", "return-air-temp"),
    p.OUTDOOR_AIR_TEMP: ("OAT", "oat", "outside-air-temp"),
    p.SUPPLY_AIR_TEMP_SETPOINT: ("SATSP", "supply_air_temp_sp", "discharge-air-temp-sp"),
    p.SUPPLY_FAN_STATUS: ("FAN_STATUS", "supply_fan_status", "fan-status"),
    p.SUPPLY_FAN_SPEED: ("FS", "supply_fan_speed", "fan-cmd"),
    p.OUTDOOR_DAMPER_COMMAND: ("OA_Damper", "oa_damper", "outside-air-damper"),
    p.COOLING_VALVE_COMMAND: ("CC", "cool_valve", "cooling-valve"),
    p.HEATING_VALVE_COMMAND: ("HC", "heat_valve", "heating-valve"),
    p.DUCT_STATIC_PRESSURE: ("DSP", "duct_static", "duct-static-pressure"),
    p.DUCT_STATIC_PRESSURE_SETPOINT: ("DSPSP", "duct_static_sp", "duct-static-pressure-sp"),
    p.SUPPLY_AIR_FLOW: ("AIRFLOW", "airflow", "vav-total-airflow"),
    p.OCCUPIED: ("MODE", "occupancy", "occupied"),
}
# Scale and offset from stored units to °F, inches of water, cfm and percent.
PEER_UNIT_CONVERSIONS = {
    "temperature": (1.8, 32),
    "pressure": (1 / 249.09, 0),
    "flow": (2118.88, 0),
    "fraction": (100, 0),
}


@dataclass(frozen=True)
class PeerResult:
    masks: list[dict[str, BoolArray]]  # for each trend, the samples that each rule flagged
    seconds: float  # CPU time in the peer's own call, with the frames already in memory


def flag_days(peer: Peer, days: Sequence[Trend]) -> list[bool]:
    """Return, for each of one machine's `days`, whether the peer's default rules flag half an hour of it.

    The days are passed in one frame, because CAMBER learns the damper's minimum position from its input.
    """
    result = run_peer(peer, days, joined=True, **({"keep_masks": True} if peer == "camber" else {}))
    flagged_counts = [np.count_nonzero(np.any(list(masks.values()), axis=0)) for masks in result.masks]
    return [
        bool(count * day.step >= MIN_FLAGGED_SECONDS) for day, count in zip(days, flagged_counts, strict=True)
    ]


def measure_cpu_seconds(peer: Peer, trends: Sequence[Trend]) -> float:
    """Return the CPU time of the peer's default call, made once for each trend."""
    return run_peer(peer, trends).seconds


def run_peer(peer: Peer, trends: Sequence[Trend], joined: bool = False, **options: Any) -> PeerResult:
    """Call the peer with `options`, once for each trend, or once for all of them if `joined`."""
    frames = [_build_peer_columns(peer, trend) for trend in trends]
    shapes = [(trend.start, trend.step, list(frame)) for trend, frame in zip(trends, frames, strict=True)]
    arrays: dict[str, Any] = {
        str(index): np.column_stack(list(frame.values())) for index, frame in enumerate(frames)
    }
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("request.json", "input.npz", "output.npz")]
        request_path, input_path, output_path = paths
        request_path.write_text(json.dumps({"frames": shapes, "joined": joined, "options": options}))
        np.savez(input_path, **arrays)
        subprocess.run([_ensure_peer_environment(), "-P", DRIVER_PATH, peer, *paths], check=True)
        with np.load(output_path) as saved:
            output = dict(saved)
    result = PeerResult([{} for _ in trends], float(output.pop("seconds")))
    for key, mask in output.items():
        index, _, rule = key.partition("/")
        result.masks[int(index)][rule] = mask
    return result


def to_peer_units(point: str, values: FloatArray) -> FloatArray:
    scale, offset = PEER_UNIT_CONVERSIONS.get(AHU_POINTS[point].quantity, (1, 0))
    return values.astype(float) * scale + offset


def _build_peer_columns(peer: Peer, trend: Trend) -> dict[str, FloatArray]:
    """Rename and convert the standard points. Any other column is passed unchanged."""
    columns = {name: trend[name].astype(float) for name in trend.points if name not in AHU_POINTS}
    for point in trend.points:
        if point in PEER_COLUMNS:
            columns[PEER_COLUMNS[point][get_args(Peer).index(peer)]] = to_peer_units(point, trend[point])
    return columns


def _ensure_peer_environment() -> Path:
    """Install the peers unless their pinned versions are present, and return their Python executable."""
    python = VIRTUALENV_DIRECTORY / "bin" / "python"
    installed_path = VIRTUALENV_DIRECTORY / REQUIREMENTS_PATH.name
    if not installed_path.exists() or installed_path.read_text() != REQUIREMENTS_PATH.read_text():
        print(f"Installing the peers in {VIRTUALENV_DIRECTORY}", file=sys.stderr)
        subprocess.run([PYTHON, "-m", "venv", "--clear", VIRTUALENV_DIRECTORY], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS_PATH], check=True)
        installed_path.write_text(REQUIREMENTS_PATH.read_text())
    return python
