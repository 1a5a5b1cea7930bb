"""Drafts of public exports and models, scored against model-labelled maps.

A label is a regular expression for the end of the names that are right for a point. A machine can use a point
if one of its names matches. `pytest -s` prints the scores.
"""

import re
import tomllib
from collections import Counter

import pytest

from portfolio.config.loader import parse_config
from portfolio.ingest.draft import draft_config

AIR_HANDLER_POINTS = (
    "supply_air_temp mixed_air_temp return_air_temp outdoor_air_temp supply_air_temp_setpoint "
    "supply_fan_status supply_fan_speed outdoor_damper_command cooling_valve_command heating_valve_command "
    "duct_static_pressure duct_static_pressure_setpoint supply_air_flow occupied zone_temp"
)
BOX_POINTS = (
    "zone_temp zone_temp_setpoint air_flow air_flow_setpoint damper_command reheat_command "
    "discharge_air_temp occupied zone_temp_heating_setpoint zone_temp_cooling_setpoint"
)


def label_points(points, endings, **other_labels):
    return {
        p: ending for p, ending in zip(points.split(), endings.split(";"), strict=False) if ending
    } | other_labels


def label_air_handler(endings, **other_labels):
    return {"ahu": label_points(AIR_HANDLER_POINTS, endings, **other_labels)}


def label_box(endings):
    return {"vav": label_points(BOX_POINTS, endings)}


HAYSTACK_DEMO = label_air_handler(
    "DischargeTemp;MixedTemp;ReturnTemp;;;Fan;;OutsideDamper;Cool(-1)?;Heat(-1)?;DischargePressure;;;;ZoneTemp"
)
TARGET_LABELS = {
    "fleet/exports vav": label_air_handler(
        "tSa|T_Supply|TAS|SuplAirTemp|DA-T;MixAirTemp|MA-T;tRa|T_Return|RA-T;tOa|T_Outdoor|OutAirTemp|OA-T;"
        "TAS_SP|EffSuplAirTempSp|DAT-SP;SuplFan(Status|Sts)|SF-S;sFan|SuplFanSpd;sOa|OutAirDmprFbk|DPR-O;"
        "sCc|CCVC|ClgPct|CLG-O;sHc|HtgPct|PH-O;SuplAirStaticPres;;;_OCC|OccStatus|OCC-C;RmTemp|ZN-T",
        outdoor_air_humidity="RH_Outdoor|OutAirHum",
        return_air_humidity="RH_Return",
        fan_power="Power",
    )
    # The boxes' inlet temperature covers a few hours, and their occupancy never changes.
    | label_box("RmTemp;EffSp;AirFlow;EffAirflowSp;DmprPos;HtgPct;DschAirTemp"),
    "exports/siemens-report.csv": label_air_handler("SAT;MAT;RAT;OAT03[5-8];;;SVF;MAD;CCV;HCV;SAP;;SACFM"),
    "models/bldg44.ttl": label_air_handler(
        "Supply Air Temp;Mixed Air Temp;Return Air Temp;Outside Air Temp;Supply Air Temp Setpoint;;;;"
        "CCV|Cooling Valve Output;Heating Valve Output;Supply Air Pressure"
    )
    | label_box(
        "Zone Air Temp;Zone Air Temp Setpoint;Supply Air Flow;;Damper Command;"
        "Reheat Valve Command|Heating Valve Output;Supply Air Temp"
    ),
    "models/gtc_brick.ttl": label_air_handler(
        "gtc/supply_temp;;return_fe_temp;outside_temp;;;;;;;supply_.*pressure"
    )
    | label_box("TR0\\d;;;;;;TI01"),
    "models/bravo.json": label_air_handler(
        "Supply Air Temperature;Mixed Air Temperature;Return Air Temperature;;"
        "Supply Air Temperature Setpoint;"
        "Supply Fan Status;Supply Fan VFD Speed;\\d Outside Air Damper Output;Cooling Valve Output;;"
        "Supply Air Static Pressure;Supply Air (Static )?Pressure Setpoint;Supply Air Flow",
        return_air_humidity="Return Air Humidity",
        weather_temp=", IN Temp",
    )
    | label_box(
        "Zone Temperature;Zone (Air Temp|Temperature) Setpoint;(Discharge|Supply) Air Flow;Air Flow Setpoint;"
        "\\d (Air )?Damper (Output|Command);Heating Valve( Output)?;Supply Air Temperature"
    ),
    "models/ghausi-improved.json": label_air_handler(
        "Supply Air Temp;Mixed Air Temp;Return Air Temp;Outside Air Temp;Supply Air Temp Sp;"
        "Supply Air Fan (1[AB] )?Status;Supply Air Fan Speed.*;Mixed Air Output|Outside Air Damper Position;"
        "Cooling Output;Heating (Valve|Output);Supply Air Pressure;Supply Air Pressure Sp;Supply Air Flow;"
        "Occupied Status.*;Average Zone Temp",
        supply_fan_command="Supply Air Fan 1[AB] Command",
    )
    | label_box(
        "Zone Air Temp;Zone Air Temp Sp;Supply Air Flow;Supply Air Flow Sp;Damper Command;Heating Valve;"
        "Supply Air Temp;Day Night Mode|Occ Unocc Sensor;Zone Air Heating Sp.*;Zone Air Cooling Sp.*"
    ),
    **{
        f"models/{name}": HAYSTACK_DEMO
        for name in ("gaithersburg.json", "carytown.json", "carytown.zinc", "carytown.trio")
    },
}
OTHER_LABELS = {
    "exports/niagara-per-point": label_air_handler(
        "DA-T;MA-T;RA-T;OA-T;DAT-SP;SF-S;;DPR-O;CLG-O;PH-O;;;;OCC-C"
    ),
    "exports/niagara-table": label_air_handler("SATMP;;;;;SFCMD"),
    "exports/two-ahus-stacked.csv": label_air_handler(
        "DIS_AIR_TEMP;MIXED_AIR_TEMP;RTRN_AIR_TEMP;;;;SUPPL_FAN_SP;;CHW_VALVE;;DUCT_PRESS_ACTV",
        cooling_valve_feedback="CHW_VALVE_POSIT",
    ),
    "field/ahu7.csv": label_air_handler(
        "SAT ....;MAT.*;RAT.*;OAT.*;SAT Sp.*;SF Sts;SF Spd.*;"
        "OA Damper.*;Clg Vlv.*;Prht Vlv.*;SA Static.*;;;Occupancy",
        supply_fan_command="SF Cmd",
    ),
    "field/pnnl-ahu.csv": label_air_handler(
        "SupplyAirTemp;MixedAir.*;ReturnAir.*;OutdoorAir.*;AirTempStPt;FanStatus;SpeedCommand;DamperSignal;"
        "ValvePosition;;DuctStaticPressure;PressureStPt"
    ),
    "lbnl-2022-sdahu/healthy.csv": label_air_handler(
        "SA_TEMP;MA_TEMP;RA_TEMP;OA_TEMP;SA_TEMPSPT;;SF_CS;OA_DMPR_DM;CHWC_VLV_DM;;;;;SYS_CTL"
    ),
}


@pytest.fixture(scope="module")
def drafts():
    return {}


@pytest.fixture
def get_draft(data, drafts):
    def get(paths):
        if paths not in drafts:
            drafts[paths] = draft_config([data / path for path in paths.split()], "Etc/GMT+6")
        return drafts[paths]

    return get


def score_draft(draft, labels_by_family):
    """Return counts, and the wrong guesses that have no mark. A template's mark counts for each machine."""
    counts, unmarked = Counter(machines=len(draft.machines)), []
    counts["checks"] = len({(m.building, doubt) for m in draft.machines for doubt in m.building_doubts})
    for machine in draft.machines:
        entries = [*machine.points.values(), *machine.keys.values()]
        counts["checks"] += len(machine.doubts) + sum(bool(entry.doubts) for entry in entries)
        if machine.kind == "generic":
            continue
        labels = labels_by_family["vav" if machine.kind == "vav" else "ahu"]
        mapped = {
            point: (entry.value.get("file") or entry.value["column"]).split(".csv")[0]
            for point, entry in machine.points.items()
        }
        for point in labels.keys() | mapped.keys():
            pattern = re.compile(f"({labels.get(point, '(?!)')})$")
            is_right = bool(pattern.search(mapped.get(point, "")))
            counts["right"] += is_right
            counts["usable"] += any(map(pattern.search, [*mapped.values(), *machine.unmapped_names]))
            if point in mapped and not is_right:
                counts["wrong"] += 1
                unmarked += [] if machine.points[point].doubts else [(machine.name, point, mapped[point])]
    return counts, unmarked


@pytest.mark.parametrize("labels_by_paths", [TARGET_LABELS, OTHER_LABELS], ids=["portfolios", "single-files"])
def test_usable_points_are_mapped_and_wrong_guesses_are_marked(get_draft, labels_by_paths):
    total, all_unmarked = Counter(), []
    for paths, labels in labels_by_paths.items():
        counts, unmarked = score_draft(get_draft(paths), labels)
        print(paths, dict(counts))
        assert counts["right"] >= counts["usable"] - max(1, 0.05 * counts["usable"]), paths
        total.update(counts)
        all_unmarked += unmarked
    print("total", dict(total))
    assert all_unmarked == []
    assert total["right"] >= 0.95 * total["usable"]
    assert total["checks"] <= total["machines"]


def test_fleet_sites_units_and_kinds_match_the_reference(get_draft, data):
    draft = get_draft("fleet/exports vav")
    config = parse_config(draft.text)
    drafted = {
        (source.files, point.file or point.column): (config.get_machine(machine_id).building, point.units)
        for machine_id, source in config.source_configs.items()
        for point in source.sources.values()
    }
    site_pairs = set()
    for name, building in tomllib.loads((data / "fleet/portfolio.toml").read_text())["buildings"].items():
        for machine in (table for table in building["equipment"].values() if table["kind"] != "generic"):
            files = (machine["files"],) if "files" in machine else ()
            for point in machine["points"].values():
                site, units = drafted[files, point.get("file") or point["column"]]
                assert units == point.get("units") or point.get("role") == "running"
                site_pairs.add((name, site))
    assert len(site_pairs) == len(dict(site_pairs)) == len(config.buildings) == 5
    assert Counter(machine.kind for machine in config.machines) == {
        "ahu": 9,
        "rtu": 3,
        "vav": 24,
        "generic": 1,
    }
    assert {m.fed_by for m in config.machines if re.fullmatch("vav-[a-j]", m.name)} == {"rooftop-2"}


@pytest.mark.parametrize("paths", ["fleet/exports vav", "exports/siemens-report.csv", *OTHER_LABELS])
def test_an_unedited_draft_ingests_its_files(harness, get_draft, data, paths):
    harness.set_config(get_draft(paths).text)
    harness.ingest_paths(*(data / path for path in paths.split()))
    assert all(harness.cubes.list_days(machine) for machine in harness.config.machines)


@pytest.mark.parametrize(
    ("case", "point", "key", "expected"),
    [
        ("commands-in-volts", "outdoor_damper_command", "signal_range", [2, 10]),
        ("reverse-acting-heating-valve", "heating_valve_command", "signal_range", [100, 0]),
        ("reverse-acting-heating-valve", "cooling_valve_command", "units", "percent"),
        ("fan-speed-idle-floor", "supply_fan_speed", "signal_range", [20, 100]),
        ("status-coded-one-two", "supply_fan_status", "states", {"1": 0, "2": 1}),
        ("percent-closed-header", "cooling_valve_command", "units", "percent_closed"),
        ("fraction-declared-percent", "outdoor_damper_command", "units", "fraction"),
        ("init-rooftop-names", "supply_fan_status", "column", "SuplFanStatus"),
        ("init-rooftop-names", "heating_valve_command", "column", "HtgPct"),
        ("init-rooftop-names", "supply_air_temp_setpoint", "column", "SuplAirTempSp"),
    ],
)
def test_signal_scaling_is_drafted(get_draft, case, point, key, expected):
    assert get_draft(f"cases/{case}/exports").machines[0].points[point].value[key] == expected


def test_model_machines_have_display_names_kinds_and_air_handlers(get_draft):
    machines = parse_config(get_draft("models/gaithersburg.json").text).machines
    assert {m.id: m.kind for m in machines if m.building in ("Gaithersburg", "Headquarters")} == {
        "Gaithersburg/RTU-1": "rtu",
        "Gaithersburg/RTU-2": "rtu",
        "Headquarters/AHU-1": "ahu",
    }
    bravo = parse_config(get_draft("models/bravo.json").text)
    assert bravo.get_machine("Bravo/RTU-1").kind == "ahu"  # it has a chilled water coil
    assert bravo.get_machine("Bravo/VAV 1-11").fed_by == "RTU-1"
    machines = parse_config(get_draft("models/bldg44.ttl").text).machines
    assert {machine.fed_by for machine in machines if machine.kind == "vav"} == {"AHU02", "AHU03"}
