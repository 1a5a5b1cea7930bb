from datetime import datetime

import pandas as pd
import pytest

from portfolio.config.loader import parse_config
from portfolio.ingest import ingest
from portfolio.ingest.export import iter_stored_rows
from portfolio.storage.telemetry.cube_store import CubeStore

POINTS = {
    "sat": 'supply_air_temp = { column = "SAT", units = "degC" }',
    "rat": 'return_air_temp = { column = "RAT", units = "degC" }',
    "valve": 'cooling_valve_command = { column = "Valve", units = "percent" }',
    "fan": 'supply_fan_status = { column = "Fan" }',
}
SHORT_NAMES = {line.split()[0]: name for name, line in POINTS.items()}


class IngestHarness:
    """Writes exports to a directory, ingests them and reads back what was stored."""

    def __init__(self, directory):
        self.directory, self.cubes = directory, CubeStore(directory / "store")
        self.map_points("sat")

    def map_points(self, *points, timezone="UTC", keys="", kind="ahu", machines=("ahu1",)):
        """Configure `machines` with `points`, each a key of `POINTS` or a line of TOML."""
        lines = "\n".join(POINTS.get(point, point) for point in points)
        tables = (
            f'[buildings.b.equipment.{name}]\nkind = "{kind}"\nfiles = "*"\n{keys}\n'
            f"[buildings.b.equipment.{name}.points]\n{lines}\n"
            for name in machines
        )
        self.set_config(f'[buildings.b]\ntimezone = "{timezone}"\n' + "".join(tables))

    def set_config(self, text):
        self.config = parse_config(text)
        self.machine = self.config.machines[0]

    def write_file(self, content, name="export.csv"):
        """Write `content`, which is bytes, text or a list of lines."""
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        text = "\n".join(content) + "\n" if isinstance(content, list) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def ingest_paths(self, *paths, **options):
        return str(ingest(self.config, self.cubes, paths, **options))

    def ingest_content(self, content, name="export.csv", **options):
        return self.ingest_paths(self.write_file(content, name), **options)

    def read_frame(self, name=None):
        """Read the stored values of the machine `name` by UTC time, with the columns in `SHORT_NAMES`."""
        machine = self.config.get_machine(name) if name else self.machine
        frame = pd.DataFrame(iter_stored_rows(self.cubes, machine), columns=["time", *machine.points])
        frame.index = pd.to_datetime(frame.pop("time"), utc=True).dt.tz_localize(None)
        return frame.astype(float).rename(columns=SHORT_NAMES)

    def read_values(self, point="sat", name=None, time_format="%H:%M"):
        values = self.read_frame(name)[point].dropna()
        return {f"{time:{time_format}}": round(value, 3) for time, value in values.items()}

    def read_cube_files(self):
        paths = (self.directory / "store/cubes").rglob("*")
        return {path: path.read_bytes() for path in paths if path.is_file()}

    @staticmethod
    def make_times(count, step="5min", start=datetime(2025, 1, 14)):
        return pd.date_range(start, periods=count, freq=step)


@pytest.fixture
def harness(tmp_path):
    return IngestHarness(tmp_path)
