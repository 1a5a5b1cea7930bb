import pytest

from portfolio.analysis.baseline_selection import DayHistory
from portfolio.analysis.preprocessing.prepared_day import prepare_day
from portfolio.analysis.sensors.audit import audit_calibration
from portfolio.core import points as p
from portfolio.simulate import Fault, Unit, simulate
from portfolio_models.sensors.training import EquipmentModel, retrain_equipment_model, train_equipment_model
from tests.support.sensor_pipeline import (
    MONDAY,
    get_date,
    get_fault_keys,
    get_timestamp,
    inject_sensor_error,
    run_single_equipment,
)

DAY_COUNT = 33
DATES = [get_date(n) for n in range(DAY_COUNT)]


OFFSETS = {p.SUPPLY_AIR_TEMP: 3, p.MIXED_AIR_TEMP: -3, p.RETURN_AIR_TEMP: 4, p.OUTDOOR_AIR_TEMP: 4}
POSITIONS = {
    ("heating_valve", "leaking"): 0.2,
    ("cooling_valve", "stuck"): 0.3,
    ("outdoor_damper", "stuck"): 0.6,
}


@pytest.fixture(scope="module")
def runs():
    """A healthy run under None, and a run with each fault under its component, all from the first day."""
    faults = [Fault(point, "bias", magnitude=offset) for point, offset in OFFSETS.items()]
    faults += [Fault(*ref, magnitude=position) for ref, position in POSITIONS.items()]
    faults_by_component = {None: ()} | {fault.component: (fault,) for fault in faults}
    units = [Unit("site/unit", faults=one, climate=15.0) for one in faults_by_component.values()]
    return dict(zip(faults_by_component, simulate(units, MONDAY, DAY_COUNT, 900), strict=True))


def audit_run(run):
    blocks = [prepare_day(run.machine, run.day(day), {}).blocks for day in DATES]
    return {audit.point: audit for audit in audit_calibration(run.machine, blocks)}


@pytest.mark.parametrize(("point", "offset"), OFFSETS.items())
def test_offset_from_the_first_day_is_corroborated(runs, point, offset):
    audits = audit_run(runs[point])
    assert [name for name, audit in audits.items() if audit.is_corroborated] == [point]
    assert audits[point].offset == pytest.approx(offset, abs=2 * audits[point].std)


@pytest.mark.parametrize("component", [None, *(component for component, _ in POSITIONS)])
def test_healthy_sensors_are_not_blamed_for_mechanical_faults(runs, component):
    assert [audit.is_corroborated for audit in audit_run(runs[component]).values()] == [False] * 4


def test_sensor_without_a_balance_has_a_reason_and_no_offset(runs):
    audit = audit_run(inject_sensor_error(runs[None], p.MIXED_AIR_TEMP, lambda x: float("nan"), 0))[
        p.OUTDOOR_AIR_TEMP
    ]
    assert (audit.offset, audit.std) == (None, None)
    assert audit.note.startswith("No idle-coil, mixing or repeatable fan-off balance")


@pytest.mark.slow
def test_existing_offset_is_a_fault_until_recalibration_and_no_new_one_follows(runs):
    run = inject_sensor_error(
        runs[None], p.MIXED_AIR_TEMP, lambda x: x + 3, 0, get_timestamp(runs[None], 21, 12)
    )
    model = EquipmentModel.from_bytes(
        train_equipment_model(run.machine, DATES[:19], run.day).model.to_bytes()
    )
    score = next(score for score in model.card.sensors if score.point == p.MIXED_AIR_TEMP)
    assert score.calibration_offset == pytest.approx(3, abs=0.7)
    history = DayHistory(analysed=frozenset(DATES), faulty=frozenset(DATES[:22]))
    retrained = retrain_equipment_model(run.machine, DATES, run.day, model, model, history).model or model
    for one in (model, retrained):
        results = run_single_equipment(run, one, *range(14, DAY_COUNT))
        assert [result.faults for result in results[:8]] == [{(p.MIXED_AIR_TEMP, "bias")}] * 8
        assert results[0].findings[0].magnitude == pytest.approx(3, abs=0.7)
        assert not get_fault_keys(results[8:])


@pytest.mark.slow
def test_offset_that_begins_in_the_second_week_is_not_subtracted_from_the_first(runs):
    run = inject_sensor_error(runs[None], p.MIXED_AIR_TEMP, lambda x: x + 3, get_timestamp(runs[None], 9, 0))
    results = run_single_equipment(run, train_equipment_model(run.machine, DATES, run.day).model, 7, 8, 9, 10)
    assert [result.faults for result in results] == [set(), set(), *[{(p.MIXED_AIR_TEMP, "bias")}] * 2]
