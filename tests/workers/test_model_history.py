"""Retraining, edits to the configuration and corrected data leave past results as they should be."""

from datetime import date

import pytest

from portfolio.simulate import Fault, Unit
from portfolio.storage.database import schema
from portfolio.storage.jobs import queue
from portfolio.storage.results import follow_up
from portfolio_workers import Portfolio
from portfolio_workers.demo import write_export
from portfolio_workers.jobs import training
from portfolio_workers.pipeline import train
from tests.support.workspaces import (
    create_workspace,
    edit_config,
    get_day,
    get_morning_after,
    read_results,
    read_rows,
    read_statuses,
    record_step,
    simulate_runs,
    store_trend,
)

pytestmark = pytest.mark.slow

BASELINE = get_day(0), get_day(6)
[BIASED_RUN] = simulate_runs(
    Unit("a/x", faults=(Fault("return_air_temp", "bias", get_day(8), get_day(17), 3.0),)), days=21
)
[HEALTHY_RUN] = simulate_runs("a/x", days=18)


def get_table(document):
    return document["buildings"]["a"]["equipment"]["x"]


def set_baseline(first, last):
    return lambda document: get_table(document).update(baseline=[[str(get_day(first)), str(get_day(last))]])


def get_model_ids(portfolio):
    return {row.model_id for row in read_rows(portfolio, schema.machine_day)}


def get_current_baseline(portfolio):
    [model] = [row for row in read_rows(portfolio, schema.model) if row.in_use and row.machine]
    return set(map(date.fromisoformat, model.baseline_days))


def analyse_biased_run(directory, **settings):
    portfolio = create_workspace(directory, [BIASED_RUN], BASELINE, retrain_days=0, **settings)
    assert not portfolio.catch_up(get_morning_after(get_day(20))).failures
    [fault_id] = portfolio.faults().query("component == 'return_air_temp'").fault_id.unique()
    return portfolio, fault_id


@pytest.mark.parametrize(
    ("fault", "last_clean_day"),
    [
        (Fault("return_air_temp", "drift", get_day(-61), get_day(89), 3.5), get_day(-62)),
        (Fault("heating_valve", "leaking", get_day(-56), magnitude=0.15), get_day(-57)),
    ],
    ids=["drift", "leak"],
)
def test_retraining_reports_a_slow_fault_as_no_retraining_does(tmp_path, fault, last_clean_day):
    baseline = get_day(-91), get_day(-64)  # in January, so that a heating leak has an effect
    runs = simulate_runs(Unit("a/x", faults=(fault,)), first=baseline[0], days=84)
    fixed = create_workspace(tmp_path / "fixed", runs, baseline)
    fixed.train()
    fixed.backfill()
    with create_workspace(tmp_path / "retrained", runs, baseline) as retrained:
        for number in range(-64, -7, 14):
            assert not retrained.catch_up(get_morning_after(get_day(number))).failures

    assert sum(row.kind == "train" for row in read_rows(retrained, schema.job)) == 4
    assert max(get_current_baseline(retrained)) <= last_clean_day
    expected, actual = (
        [row for row in read_rows(portfolio, schema.fault) if row.component == fault.component]
        for portfolio in (fixed, retrained)
    )
    assert expected
    assert [(row.fault, row.first_day, row.last_day) for row in actual] == [
        (row.fault, row.first_day, row.last_day) for row in expected
    ]
    assert [row.magnitude for row in actual] == pytest.approx([row.magnitude for row in expected], rel=0.05)


def test_a_retrained_model_assesses_only_later_days_also_in_a_backfill(tmp_path, database_url):
    settings = {"database_url": database_url, "retrain_days": 5}
    with create_workspace(tmp_path / "site", [HEALTHY_RUN], BASELINE, **settings) as portfolio:
        for number in (6, 11, 15):
            portfolio.catch_up(get_morning_after(get_day(number)))
        nightly_results = read_results(portfolio)
        portfolio.backfill(last=get_day(15))
    first, second = read_rows(portfolio, schema.model_period)
    assert (first.first_day, second.first_day) == (date.min, get_day(12))
    assert second.reference_id == first.model_id
    assert get_model_ids(portfolio) == {first.model_id, second.model_id}
    assert read_results(portfolio) == nightly_results


@pytest.mark.parametrize("job", ["night", "backfill"])
def test_unmapping_a_sensor_refits_the_model_first_and_keeps_the_fault(tmp_path, database_url, job):
    portfolio, fault_id = analyse_biased_run(tmp_path / "site", database_url=database_url)
    record_step(portfolio, fault_id, "assign", assignee="night shift")
    old_model_ids, statuses = get_model_ids(portfolio), read_statuses(portfolio)
    portfolio = edit_config(portfolio, lambda doc: get_table(doc)["points"].pop("duct_static_pressure"))
    outcome = portfolio.catch_up(get_morning_after(get_day(20))) if job == "night" else portfolio.backfill()
    assert not outcome.failures
    assert get_model_ids(portfolio).isdisjoint({None, *old_model_ids})
    assert fault_id in set(portfolio.faults().fault_id)
    assert read_statuses(portfolio) == statuses


def test_days_fail_rather_than_use_a_stale_model_if_refitting_fails(tmp_path, monkeypatch):
    portfolio, fault_id = analyse_biased_run(tmp_path)
    portfolio = edit_config(portfolio, lambda doc: get_table(doc)["points"].pop("duct_static_pressure"))
    with monkeypatch.context() as patch:
        patch.setattr(train, "train_equipment_model", lambda *_: 1 / 0)
        assert list(portfolio.catch_up(get_morning_after(get_day(20))).failures) == ["a/x"]
    assert set(read_statuses(portfolio).values()) == {"failed"}
    assert fault_id in set(portfolio.faults().fault_id)
    assert not portfolio.catch_up(get_morning_after(get_day(20))).failures
    assert "failed" not in read_statuses(portfolio).values()


@pytest.mark.parametrize("is_automatic", [False, True])
def test_ingesting_corrected_columns_gives_the_results_of_a_new_workspace(tmp_path, is_automatic):
    def create(name, *columns):
        def edit(document):
            table = get_table(document)
            table["points"]["mixed_air_temp"]["column"], table["points"]["return_air_temp"]["column"] = (
                columns
            )
            if is_automatic:
                table.pop("baseline", None)

        directory = tmp_path / name
        exists = directory.exists()
        portfolio = (
            Portfolio(directory) if exists else create_workspace(directory, [HEALTHY_RUN], BASELINE, None)
        )
        portfolio = edit_config(portfolio, edit)
        portfolio.ingest(write_export(HEALTHY_RUN, tmp_path))
        assert not portfolio.catch_up(get_morning_after(get_day(17))).failures
        return portfolio

    swapped_model_ids = get_model_ids(create("corrected", "return_air_temp", "mixed_air_temp"))
    corrected = create("corrected", "mixed_air_temp", "return_air_temp")
    assert get_model_ids(corrected).isdisjoint({None, *swapped_model_ids})
    assert "faulty" not in read_statuses(corrected).values()
    new = create("new", "mixed_air_temp", "return_air_temp")
    assert get_model_ids(corrected) == get_model_ids(new)


def test_data_that_arrive_for_a_configured_baseline_are_learnt_the_next_night(tmp_path):
    portfolio = create_workspace(tmp_path, [HEALTHY_RUN], BASELINE, last=get_day(1))
    portfolio.catch_up(get_morning_after(get_day(1)))
    store_trend(portfolio, HEALTHY_RUN, last=get_day(4))
    portfolio.catch_up(get_morning_after(get_day(4)))
    assert get_current_baseline(portfolio) == set(map(get_day, range(5)))
    assert len(get_model_ids(portfolio)) == 1


def test_moving_the_baseline_changes_the_past_only_on_request_and_never_silently(
    tmp_path, database_url, monkeypatch
):
    monkeypatch.setattr(training, "_finetune_on_labels", lambda job: None)  # a repair would start it
    portfolio, fault_id = analyse_biased_run(tmp_path / "site", database_url=database_url)
    record_step(portfolio, fault_id, "repaired", day=get_day(17))
    results = read_results(portfolio)
    portfolio = edit_config(portfolio, set_baseline(9, 16))
    assert f"valid from {get_day(21)}" in portfolio.train().notes[0]
    portfolio.backfill()
    assert read_results(portfolio) | {"evidence": None} == results | {"evidence": None}

    old_model_ids = get_model_ids(portfolio)
    portfolio = edit_config(portfolio, lambda document: get_table(document).update(baseline=[]))
    portfolio.train(valid_from=get_day(0))
    notes = portfolio.backfill().notes
    assert {row.id: row.state for row in read_rows(portfolio, schema.fault)}[fault_id] == "withdrawn"
    assert get_model_ids(portfolio) == {None} != old_model_ids
    assert any(fault_id in note and "withdrawn" in note for note in notes)

    portfolio = edit_config(portfolio, set_baseline(0, 6))
    portfolio.train()
    portfolio.backfill()
    with portfolio.database.read() as connection:
        actions = [event.action for event in follow_up.list_events(connection, fault_id)]
    assert actions == ["restored", "withdrawn", "repaired"]


def test_a_refit_keeps_each_period_on_its_own_baseline(tmp_path):
    portfolio, fault_id = analyse_biased_run(tmp_path)
    portfolio = edit_config(portfolio, set_baseline(9, 16))
    portfolio.train()
    portfolio = edit_config(portfolio, lambda doc: get_table(doc)["points"].pop("duct_static_pressure"))
    portfolio.backfill()
    assert fault_id in set(portfolio.faults().fault_id)
    assert min(get_current_baseline(portfolio)) == get_day(9)
    assert [row.first_day for row in read_rows(portfolio, schema.model_period)] == [date.min, get_day(21)]


@pytest.mark.parametrize("later_job", ["schedule", "retry", "train"])
def test_labelled_faulty_days_never_join_a_baseline(tmp_path, database_url, later_job):
    labels = tmp_path / "labels.csv"
    labelled_days = {get_day(2), get_day(7)}
    rows = (f"a/x,{day},return_air_temp,bias\n" for day in labelled_days)
    labels.write_text("equipment,day,component,fault\n" + "".join(rows))
    settings = {"database_url": database_url, "retrain_days": 5}
    with create_workspace(tmp_path / "site", [HEALTHY_RUN], BASELINE, **settings) as portfolio:
        portfolio.catch_up(get_morning_after(get_day(6)))
        job_id = portfolio.train(labels=labels, last=get_day(17)).job_id
        portfolio.backfill()
        with portfolio.database.write() as connection:
            connection.execute(schema.machine.update().values(trained_at=get_morning_after(get_day(6))))
            if later_job == "retry":
                connection.execute(schema.job.update().filter_by(id=job_id).values(state="failed"))
                queue.retry_job(connection, job_id)
        run_job = {"schedule": lambda: portfolio.catch_up(get_morning_after(get_day(17)))}
        (run_job | {"retry": portfolio.work, "train": portfolio.train})[later_job]()
    assert get_day(8) in get_current_baseline(portfolio)
    assert get_current_baseline(portfolio).isdisjoint(labelled_days)


def test_a_later_label_replaces_an_earlier_one_of_the_same_day(tmp_path):
    portfolio, labels = create_workspace(tmp_path, [HEALTHY_RUN], BASELINE), tmp_path / "labels.csv"
    for row, is_in_baseline in (("return_air_temp,bias", False), (",none", True)):
        labels.write_text(f"equipment,day,component,fault\na/x,{get_day(2)},{row}\n")
        portfolio.train(labels=labels)
        assert (get_day(2) in get_current_baseline(portfolio)) == is_in_baseline
    assert len(read_rows(portfolio, schema.label)) == 1
