"""Training and the two stages, through the Python API, on both databases."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import numpy as np
import pytest

from portfolio.core.errors import InputError
from portfolio.simulate import Fault, Unit
from portfolio.storage.database import schema
from portfolio.storage.results import follow_up
from portfolio_workers import Portfolio
from portfolio_workers.pipeline import planning, track_faults
from tests.support.workspaces import (
    create_workspace,
    get_day,
    make_stuck_sensor_faults,
    read_results,
    read_rows,
    read_statuses,
    simulate_runs,
    store_trend,
)

RUNS = simulate_runs(
    "a/healthy", Unit("a/stuck", faults=make_stuck_sensor_faults(get_day(2), get_day(8))), "b/healthy"
)


@pytest.fixture
def portfolio(tmp_path, database_url):
    with create_workspace(tmp_path / "site", RUNS, database_url=database_url) as opened:
        yield opened


def test_a_backfill_covers_every_day_and_a_rerun_duplicates_nothing(portfolio):
    assert not portfolio.backfill().failures
    first = read_results(portfolio)
    assert len(portfolio.coverage()) == 30
    [interval] = portfolio.faults().itertuples()
    assert (interval.equipment, interval.component, interval.fault) == ("stuck", "return_air_temp", "stuck")
    assert (interval.start.date(), interval.end.date()) == (get_day(2), get_day(8))
    portfolio.backfill()
    portfolio.run(get_day(4))
    assert read_results(portfolio) == first


def test_nights_in_any_order_agree_with_a_backfill(portfolio, tmp_path):
    expected = create_workspace(tmp_path / "expected", RUNS)
    expected.backfill()
    for number in range(10):
        portfolio.run(get_day(number))
    assert read_results(portfolio) == read_results(expected)

    with create_workspace(tmp_path / "shuffled", RUNS) as shuffled:
        for number in (7, 3, 9, 0, 5, 1, 8, 2, 6, 4):
            shuffled.run(get_day(number))
    assert shuffled.faults().drop(columns="fault_id").equals(expected.faults().drop(columns="fault_id"))
    assert shuffled.coverage().equals(expected.coverage())


def test_two_concurrent_backfills_give_the_results_of_one(portfolio, database_url, tmp_path):
    expected = create_workspace(tmp_path / "expected", RUNS)
    expected.backfill()
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(
            lambda _: Portfolio(portfolio.directory, database_url=database_url).backfill(), "12"
        )
        assert [outcome.failures for outcome in outcomes] == [{}, {}]
    assert read_results(portfolio) == read_results(expected)


def test_a_fault_keeps_its_id_and_its_assignee_when_its_first_day_moves(portfolio):
    portfolio.backfill(get_day(4), get_day(9))
    [before] = portfolio.faults().itertuples()
    with portfolio.database.write() as connection:
        follow_up.record_step(
            connection, before.fault_id, follow_up.Step(action="assign", assignee="night shift"), "me"
        )
    portfolio.backfill()
    [after] = portfolio.faults().itertuples()
    assert after.start < before.start
    assert after.fault_id == before.fault_id


def test_two_faults_that_are_merged_keep_their_follow_up(tmp_path):
    healthy, faulty = (
        simulate_runs("a/x", days=38)[0],
        simulate_runs(Unit("a/x", faults=make_stuck_sensor_faults(get_day(1))), days=38)[0],
    )
    with create_workspace(tmp_path, [faulty]) as portfolio:
        store_trend(portfolio, healthy, get_day(3), get_day(35))  # a sooner recurrence would keep the id
        portfolio.backfill()
        earlier, later = portfolio.faults().query("fault == 'stuck'").fault_id
        with portfolio.database.write() as connection:
            follow_up.record_step(
                connection, later, follow_up.Step(action="assign", assignee="night shift"), "me"
            )
        store_trend(portfolio, faulty)
        portfolio.backfill()
    assert list(portfolio.faults().query("fault == 'stuck'").fault_id) == [earlier]
    faults = {
        row.id: (row.state, row.merged_into)
        for row in read_rows(portfolio, schema.fault)
        if row.fault == "stuck"
    }
    assert faults == {earlier: ("open", None), later: ("withdrawn", earlier)}
    assert {row.fault_id: row.assignee for row in read_rows(portfolio, follow_up.follow_up)}[
        earlier
    ] == "night shift"


def test_a_listing_gives_whole_intervals_that_touch_its_days(portfolio):
    portfolio.backfill()
    assert portfolio.faults(get_day(4), get_day(4)).equals(portfolio.faults())
    assert portfolio.faults(last=get_day(1)).empty
    assert portfolio.faults(first=get_day(8)).empty
    assert portfolio.faults(equipment="b").empty
    assert len(portfolio.coverage(get_day(1), get_day(2), ["b", "a/stuck"])) == 4


def test_days_without_data_are_not_assessed_and_make_one_fault(portfolio):
    portfolio.backfill(last=get_day(19), equipment="b")
    assert {read_statuses(portfolio, "b")[get_day(number)] for number in range(10, 20)} == {"not_assessed"}
    assert list(portfolio.faults().fault) == ["no_data"]


def test_run_takes_each_buildings_last_complete_day_and_never_the_future(tmp_path):
    runs = simulate_runs(
        Unit("east/x", timezone="Pacific/Kiritimati"), Unit("west/x", timezone="Etc/GMT+12"), days=1
    )
    with create_workspace(tmp_path, runs) as portfolio:
        before = datetime.now(UTC)
        portfolio.run()
        portfolio.run(date.max)
    east, west = portfolio.coverage().day
    assert east > west
    assert west in {
        planning.get_last_complete_day("Etc/GMT+12", time) for time in (before, datetime.now(UTC))
    }


def test_a_trained_model_corrects_a_biased_sensor_and_nothing_else(tmp_path, database_url):
    [run] = simulate_runs(Unit("a/x", faults=(Fault("return_air_temp", "bias", get_day(8), magnitude=3.0),)))
    with create_workspace(
        tmp_path / "site", [run], (get_day(0), get_day(6)), database_url=database_url
    ) as portfolio:
        assert not portfolio.train().failures
        portfolio.backfill()
    series = portfolio.series("a/x")
    changed = series[series.corrected != series.measured]
    assert set(changed.point) == {"return_air_temp"}
    assert changed.time.min().date() == get_day(8)
    assert np.median(changed.measured - changed.corrected) == pytest.approx(3, abs=0.3)
    scores = portfolio.scores()
    assert set(scores.point) == set(run.machine.sensors)
    assert {row.model_id for row in read_rows(portfolio, schema.machine_day)} == set(scores.model_id)


def test_a_sensitivity_set_in_the_web_app_applies_over_the_file(portfolio, monkeypatch):
    with portfolio.database.write() as connection:
        follow_up.set_sensitivity(connection, "a/stuck", 2.0, "me")
    sensitivities, update_faults = {}, track_faults.update_building_faults

    def record_sensitivities(building, *arguments):
        sensitivities.update({machine.id: machine.sensitivity for machine in building.machines})
        return update_faults(building, *arguments)

    monkeypatch.setattr(track_faults, "update_building_faults", record_sensitivities)
    portfolio.run(get_day(0))
    assert sensitivities == {"a/healthy": 1.0, "a/stuck": 2.0, "b/healthy": 1.0}


def test_a_workspace_created_again_in_the_same_directory_starts_empty(tmp_path):
    create_workspace(tmp_path / "site", RUNS).run(get_day(0))
    shutil.rmtree(tmp_path / "site")
    again = create_workspace(tmp_path / "site", RUNS)
    again.run(get_day(1))
    assert list(read_statuses(again)) == [get_day(1)]


def test_special_characters_in_names_and_directories_are_preserved(tmp_path, database_url):
    name = "St. Mary's 100%/AHU :1 \\ %(é)s"
    settings = {} if database_url.startswith("sqlite") else {"database_url": database_url}
    portfolio = create_workspace(
        tmp_path / "50%25 off? #1",
        simulate_runs(Unit(name, faults=make_stuck_sensor_faults()), days=2),
        **settings,
    )
    assert not portfolio.run(get_day(0)).failures | portfolio.run(get_day(1), name).failures
    [fault] = portfolio.faults(equipment=name).itertuples()
    assert f"{fault.building}/{fault.equipment}" == name
    assert [path.name for path in tmp_path.iterdir()] == [portfolio.directory.name]


def test_the_cube_is_lazy(tmp_path):
    cube = create_workspace(tmp_path, RUNS).cube("a")
    assert cube.supply_air_temp.chunks
    mean = cube.supply_air_temp.sel(equipment="healthy").mean().compute()
    assert float(mean) == pytest.approx(RUNS[0].trend["supply_air_temp"].mean(), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"first": get_day(3), "last": get_day(2)}, "after"),
        ({"first": "0001-01-01"}, "before 1990"),
        ({"first": "3/4/2026"}, "YYYY-MM-DD"),
        ({"equipment": "a/stuk"}, "a/stuck"),
    ],
)
def test_a_bad_request_is_refused_by_name(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        create_workspace(tmp_path, RUNS, last=None).backfill(**arguments)


def test_a_script_without_a_main_guard_runs_once_on_worker_processes_and_loopback(tmp_path):
    create_workspace(tmp_path, RUNS)
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from portfolio_workers import Portfolio\n"
        "hosts = set()\n"
        "watched = ('socket.bind', 'socket.connect')\n"
        "sys.addaudithook(lambda event, args: event in watched and hosts.add(args[1][0]))\n"
        f"print(Portfolio({str(tmp_path)!r}, workers=2).backfill().failures, hosts, 'torch' in sys.modules)\n"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("{} {'127.0.0.1'} False\n", "")
