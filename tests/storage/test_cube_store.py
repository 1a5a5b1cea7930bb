import itertools
import multiprocessing
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from portfolio.core.equipment import Building, Equipment, Point
from portfolio.core.errors import InputError
from portfolio.core.timeseries import Trend, get_day_bounds
from portfolio.storage.telemetry.cube import CubePatch, DamagedCubeError
from portfolio.storage.telemetry.cube_store import CubeStore

POINTS = {"air": Point("sensor", "temperature"), "fan": Point("status", "state")}
MACHINE = Equipment("b", "m", "generic", "America/Chicago", POINTS)
START, HOUR = get_day_bounds(date(2025, 1, 1), MACHINE.timezone)[0], 3600


def make_trend(first, values, step=HOUR):
    values = np.array(values, np.float32)
    return Trend(START + first * step, step, tuple(POINTS), np.column_stack([values, values]))


def read_values(cubes, count, machine=MACHINE, point="air"):
    return cubes.read(machine, START, START + count * HOUR)[point]


@pytest.fixture
def cubes(tmp_path):
    return CubeStore(tmp_path)


def test_nothing_stored_reads_as_none(cubes):
    assert (cubes.read(MACHINE, START, START + HOUR), cubes.list_days(MACHINE)) == (None, [])


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 1500), st.integers(1, 900), st.integers(2, 30)), min_size=1, max_size=4)
)
def test_writes_merge_and_revisions_follow_the_days_that_change(tmp_path_factory, writes):
    cubes, expected = CubeStore(tmp_path_factory.mktemp("store")), np.full(2400, np.nan)
    machine = replace(MACHINE, timezone="Etc/GMT+6")
    for first, count, gap_interval in writes:
        before, revisions = expected.copy(), cubes.get_revisions(machine)
        values = np.where(np.arange(count) % gap_interval, gap_interval, np.nan)
        cubes.write(machine, make_trend(first, values))
        np.copyto(expected[first : first + count], values, where=~np.isnan(values))
        np.testing.assert_array_equal(read_values(cubes, 2400, machine), expected)
        changed = {
            (day - date(2025, 1, 1)).days
            for day, _ in cubes.get_revisions(machine).items() - revisions.items()
        }
        assert changed == set(np.flatnonzero(np.nan_to_num(expected) != np.nan_to_num(before)) // 24)


def test_a_late_row_changes_the_revisions_of_the_days_that_it_is_filled_into(cubes):
    air = np.full(24 * 100, 20, np.float32)
    cubes.write(MACHINE, Trend(START, HOUR, ("air",), air[:, None]))
    before = cubes.get_revisions(MACHINE)
    with cubes.open_for_writing(MACHINE, HOUR) as cube:
        cube.write(
            [CubePatch(Trend(START + 30 * HOUR, HOUR, ("fan",), np.ones((1, 1))), {"fan": np.ones(1)})]
        )
    assert np.nansum(read_values(cubes, 9000, point="fan")) == len(air) - 30
    assert [day for day, revision in cubes.get_revisions(MACHINE).items() if revision == before[day]] == [
        date(2025, 1, 1)
    ]


def test_a_changed_timezone_is_refused_until_the_cube_starts_over(cubes):
    cubes.write(MACHINE, make_trend(22, [1]))
    moved = replace(MACHINE, timezone="UTC")
    for action in (lambda: cubes.write(moved, make_trend(22, [2])), lambda: cubes.get_revisions(moved)):
        with pytest.raises(InputError, match=r'timezone = "America/Chicago", not "UTC".*--start-over'):
            action()
    assert np.nansum(read_values(cubes, 24)) == 1
    assert (cubes.list_days(MACHINE), cubes.list_days(moved)) == ([date(2025, 1, 1)], [date(2025, 1, 2)])
    with cubes.open_for_writing(moved, HOUR, start_over=True) as cube:
        cube.write([CubePatch(make_trend(22, [2]))])
    assert list(cubes.get_revisions(moved)) == [date(2025, 1, 2)]


def test_another_name_for_the_same_timezone_is_accepted(cubes):
    cubes.write(MACHINE, make_trend(0, [1] * 5000))
    assert cubes.get_revisions(replace(MACHINE, timezone="US/Central")) == cubes.get_revisions(MACHINE)
    with pytest.raises(InputError, match="timezone"):  # the same in winter, but without daylight saving
        cubes.get_revisions(replace(MACHINE, timezone="Etc/GMT+6"))


def test_an_interrupted_move_is_completed_by_repeating_it(tmp_path, monkeypatch):
    renamed = replace(MACHINE, building="c", name="n")
    for failing_call in itertools.count():
        cubes, calls = CubeStore(tmp_path / str(failing_call)), itertools.count()
        cubes.write(MACHINE, make_trend(0, [1] * 1000))
        revisions = cubes.get_revisions(MACHINE)

        def fail_once(method, calls=calls, failing_call=failing_call):
            return lambda *arguments: 1 / 0 if next(calls) == failing_call else method(*arguments)

        with monkeypatch.context() as patch, suppress(ZeroDivisionError):
            for name in ("write_bytes", "delete_file"):
                patch.setattr(cubes.store, name, fail_once(getattr(cubes.store, name)))
            cubes.move(MACHINE, renamed)
            break
        cubes.move(MACHINE, renamed)
        assert cubes.get_revisions(renamed) == revisions
        assert set(read_values(cubes, 1000, renamed)) == {1}
        assert not (tmp_path / str(failing_call) / "cubes/b").exists()
    assert failing_call >= 8


def test_a_move_never_overwrites_another_cube(cubes):
    other = replace(MACHINE, name="other")
    cubes.write(MACHINE, make_trend(0, [1]))
    cubes.write(other, make_trend(0, [2]))
    with pytest.raises(InputError, match="b/other already has stored telemetry"):
        cubes.move(MACHINE, other)
    assert [read_values(cubes, 1, machine)[0] for machine in (MACHINE, other)] == [1, 2]


def test_any_name_stays_inside_the_store_and_apart_from_others(tmp_path):
    names = ["..", "zarr.json", "m", "m.held", "a b", "a-b", "空调" * 50, "c:\\x"]
    cubes = CubeStore(tmp_path / "store")
    machines = [replace(MACHINE, building="..", name=name) for name in names]
    for index, machine in enumerate(machines):
        cubes.write(machine, make_trend(0, [index]))
    assert [read_values(cubes, 1, machine)[0] for machine in machines] == list(range(len(names)))
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
    assert len(list((tmp_path / "store/cubes").iterdir())) == 1


def _write_until_killed(directory, rename_count):
    """Kill this process after `rename_count` renames, with the next file written but not renamed."""
    count, rename = itertools.count(), os.replace
    os.replace = lambda *paths: (
        os.kill(os.getpid(), signal.SIGKILL) if next(count) == rename_count else rename(*paths)
    )
    CubeStore(directory).write(MACHINE, make_trend(0, [2] * 1500))


def _write_to_a_full_disk(directory):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    with pytest.raises(InputError, match="cannot write the cube of b/m"):
        CubeStore(directory).write(MACHINE, make_trend(0, np.random.default_rng(0).random(1500)))


def run_in_child(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("existing", [True, False])
def test_a_kill_at_any_point_leaves_a_cube_whose_revisions_match_its_data(tmp_path, existing):
    for rename_count in itertools.count():
        cubes, reference = (
            CubeStore(tmp_path / str(rename_count)),
            CubeStore(tmp_path / f"reference{rename_count}"),
        )
        if existing:
            cubes.write(MACHINE, make_trend(0, [1] * 1000))
        if not run_in_child(_write_until_killed, tmp_path / str(rename_count), rename_count):
            break
        if surviving := cubes.read(MACHINE, START, START + 1500 * HOUR):
            assert not existing or set(surviving["air"][:1000]) <= {1, 2}
            reference.write(MACHINE, surviving)
        assert cubes.get_revisions(MACHINE) == reference.get_revisions(MACHINE)
        cubes.write(MACHINE, make_trend(0, [2] * 1500))
        assert set(read_values(cubes, 1500)) == {2}
    assert rename_count >= 5


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_full_disk_damages_nothing(cubes, tmp_path):
    cubes.write(MACHINE, make_trend(0, [1] * 1000))
    assert run_in_child(_write_to_a_full_disk, tmp_path) == 0
    assert not np.isnan(read_values(cubes, 1000)).any()
    assert not list(tmp_path.rglob("*.partial"))


def test_writers_of_one_machine_are_serialized(cubes, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: CubeStore(tmp_path).write(MACHINE, make_trend(24 * n, [n] * 24)), range(16)))
    assert read_values(cubes, 16 * 24).tolist() == np.repeat(range(16), 24).tolist()
    assert len(cubes.list_days(MACHINE)) == 16


def test_a_remote_store_is_written_only_under_the_callers_lock(tmp_path):
    url, lock_names = f"memory://{tmp_path.name}", []
    with pytest.raises(InputError, match="needs a lock"):
        CubeStore(url).write(MACHINE, make_trend(0, [1]))
    CubeStore(url, lambda name: nullcontext(lock_names.append(name))).write(MACHINE, make_trend(0, [1]))
    assert (lock_names, read_values(CubeStore(url), 1).tolist()) == (["cube b/m"], [1])


@pytest.mark.parametrize("target", ["m/c/*/0", "m/zarr.json"])
@pytest.mark.parametrize("corrupt", [lambda data: b"", lambda data: data[:20] + b"\xff" * 9 + data[29:]])
def test_damage_is_named_and_starting_over_repairs_it(cubes, tmp_path, target, corrupt):
    cubes.write(MACHINE, make_trend(0, [1, 2]))
    for path in (tmp_path / "cubes/b").glob(target):
        path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(DamagedCubeError, match=r"cube of b/m is damaged.*--start-over"):
        read_values(cubes, 2)
    with cubes.open_for_writing(MACHINE, HOUR, start_over=True) as cube:
        cube.write([CubePatch(make_trend(0, [3]))])
    assert np.nansum(read_values(cubes, 2)) == 3


def test_another_format_is_refused(cubes, tmp_path):
    cubes.write(MACHINE, make_trend(0, [1]))
    zarr.open_array(tmp_path / "cubes/b/m", mode="r+").update_attributes({"format": 2})
    with pytest.raises(InputError, match="has format 2"):
        read_values(cubes, 1)


def test_a_building_is_a_lazy_dataset(cubes):
    faster, unwritten = (
        replace(MACHINE, name="faster", points={"air": POINTS["air"]}),
        replace(MACHINE, name="unwritten"),
    )
    cubes.write(MACHINE, make_trend(0, range(2000)))
    cubes.write(faster, make_trend(0, [5, 6], step=1800))
    dataset = cubes.open_dataset(Building("b", MACHINE.timezone, (MACHINE, faster, unwritten)))
    assert dataset.air.chunks
    assert dataset.air.attrs["units"] == "degC"
    assert dataset.air.sel(equipment="m").dropna("time").values.tolist() == list(range(2000))
    assert dataset.air.sel(equipment="faster", time="2025-01-01T06:30").compute() == 6
    assert dataset.fan.count("time").to_series().to_dict() == {"m": 2000, "faster": 0}
