import numpy as np
import pytest

from portfolio.analysis.assessment import assess_days
from portfolio.analysis.tracking.building_update import BuildingState, update_building_faults
from portfolio.config.loader import parse_config
from portfolio.core.errors import InputError
from tests.support.synthetic_trends import TIMEZONE, TUESDAY, build_day

CONFIG = f"""
[buildings.library]
timezone = "{TIMEZONE}"
[buildings.library.equipment.ahu1]
kind = "ahu"
points = {{ supply_air_temp = "SAT", cooling_valve_command = "CCV", supply_fan_status = "Fan" }}
[buildings.library.equipment.box]
kind = "vav"
fed_by = "AHU1"
points = {{ zone_temp = "ZT" }}

[[rules]]
name = "Supply air {{too}} warm"
kind = "ahu"
when = "supply_air_temp > 18"
min_duration = "2h"
"""
# Supply air is warm from 08:00 to 11:00, from 13:00 to 14:00, and from 20:00, when the fan has stopped.
COLUMNS = {
    "supply_air_temp": lambda hour: (
        np.where(((hour >= 8) & (hour < 11)) | ((hour >= 13) & (hour < 14)) | (hour >= 20), 20, 14)
        + 0.2 * np.sin(hour * 5)
    ),
    "cooling_valve_command": 0.5,
    "supply_fan_status": lambda hour: (hour >= 6) & (hour < 20),
}


def run_day(text, state=None):
    building = parse_config(text).get_building("library")
    day = build_day(COLUMNS)
    evidence = {"ahu1": assess_days(building.machines[0], [day], None, None)[0].evidence}
    results, state = update_building_faults(building, TUESDAY, evidence, state or BuildingState())
    findings = [span.finding for span in results["ahu1"].spans]
    hours = [((finding.start - day.start) / 3600, (finding.end - day.start) / 3600) for finding in findings]
    return hours, results["ahu1"], state


@pytest.mark.parametrize(
    ("old", "new", "expected_hours"),
    [
        ("", "", [(8, 11)]),
        ('"2h"', '"30 minutes"', [(8, 11), (13, 14)]),
        ('"2h"', '"2h"\nwhile_running = false', [(8, 11), (20, 24)]),
        ('> 18"', '> 64.4"\nunits = "US"', [(8, 11)]),
        ("> 18", "> 18 and cooling_valve_command > 0.9", []),
    ],
)
def test_a_rule_flags_the_intervals_in_which_its_condition_lasts(old, new, expected_hours):
    assert run_day(CONFIG.replace(old, new))[0] == expected_hours


def test_a_flagged_day_is_faulty_and_names_the_rule():
    _, result, _ = run_day(CONFIG)
    finding = result.spans[0].finding
    assert (result.coverage.status, str(finding.ref)) == ("faulty", "user_rule supply_air_too_warm")
    assert "supply air temperature 20.0 °C" in finding.why
    fault_type = parse_config(CONFIG).machines[0].find_fault_type(finding.ref)
    assert fault_type.title.format() == "Supply air {too} warm"


def test_the_fault_of_a_deleted_rule_closes():
    _, result, state = run_day(CONFIG)
    assert result.open_keys
    for _ in range(7):
        _, result, state = run_day(CONFIG.partition("[[rules]]")[0], state)
    assert result.open_keys == ()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "temp > 18",
            "tmp > 18",
            "no selected machine maps 'supply_air_tmp'; did you mean 'supply_air_temp'",
        ),
        ("> 18", "> 95", 'in °C, so it is never 95; for °F, add units = "us"'),
        ("> 18", "> 18 or cooling_valve_command >= 90", "write 90% as 0.9"),
        ("> 18", "> open('file')", r"rules.0.when: .* is not allowed"),
        ('"2h"', "2", "min_duration: 2 is not a duration"),
        ('"2h"', '"2 days"', "the limit is 12 hours"),
        ('"2h"', '"2h"\nequipment = "libary"', "no equipment 'libary'; did you mean 'library'"),
        ('"2h"', '"2h"\nequipment = "library/box"', "select no machine"),
        ('"2h"', '"2h"\n[[rules]]\nname = "supply air too warm"\nwhen = "zone_temp > 1"', "same name"),
        ('"AHU1"', '"ahu2"', "box.fed_by: the building has no equipment 'ahu2'; did you mean 'ahu1'"),
        ('"AHU1"', '"box"', "box.fed_by: 'box' leads to a cycle"),
        ('"AHU1"', '"ahu1"\nfeatures = ["night_purge"]', "kind 'vav' has no feature 'night_purge'"),
        ('"AHU1"', '"ahu1"\nrules.airflwo.enabled = false', "no rule 'airflwo'; did you mean 'airflow'"),
        (
            '"AHU1"',
            '"ahu1"\nrules.airflow.tolerence = 0.2',
            "unknown key 'tolerence'; did you mean 'tolerance'",
        ),
        (
            '"AHU1"',
            '"ahu1"\nrules.airflow.tolerance = 20',
            "box.rules.airflow.tolerance: 20 should be less than 1",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_key(old, new, message):
    with pytest.raises(InputError, match=message):
        parse_config(CONFIG.replace(old, new))


def test_rule_parameters_merge_over_a_template():
    text = CONFIG.replace('kind = "vav"', 'template = "box"\nrules.zone_temp.min_duration = "1h"')
    text += '[templates.box]\nkind = "vav"\nrules.zone_temp = { tolerance = 3, min_duration = "4h" }'
    box = parse_config(text).get_machine("library/box")
    parameters = box.rule_parameters["zone_temp"]
    assert (box.fed_by, parameters.tolerance, parameters.min_duration, parameters.enabled) == (
        "ahu1",
        3,
        3600,
        True,
    )
