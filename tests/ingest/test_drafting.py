import json
import tomllib

import pytest

from portfolio.config.loader import load_config, parse_config
from portfolio.core import points as p
from portfolio.core.errors import InputError
from portfolio.ingest.draft import draft_config, init_workspace
from portfolio.ingest.draft.point_names import match_point_name

NAMES = {
    p.SUPPLY_AIR_TEMP: [
        "DA-T",
        "SAT",
        "SupplyAirTemp",
        "Discharge Air Temperature",
        "sa_temp",
        "Sup Air Tmp",
        "SuplAirTemp",
        "DschAirTemp",
        "TAS",
        "DATemp",
    ],
    p.MIXED_AIR_TEMP: ["MA-T", "MixAirTemp", "mixed_air_temperature"],
    p.RETURN_AIR_TEMP: ["RA-T", "Ret Air Temp", "RATemp"],
    p.OUTDOOR_AIR_TEMP: ["OA-T", "OutsideAirTemp", "OSA Temp", "oat"],
    p.SUPPLY_AIR_TEMP_SETPOINT: [
        "DAT-SP",
        "SAT Setpt",
        "DaTempSp",
        "Discharge Air Temp Set Point",
        "SAT_STPT",
    ],
    p.SUPPLY_FAN_STATUS: ["SF-S", "SupFanSts", "Supply Fan Proof", "Fan Status"],
    p.SUPPLY_FAN_SPEED: ["SF-O", "SF VFD Speed", "SaFanSpd"],
    p.OUTDOOR_DAMPER_COMMAND: ["OAD-O", "OA Dmpr Cmd", "Economizer Damper", "EconDmprPos"],
    p.COOLING_VALVE_COMMAND: ["Clg Vlv Cmd", "CLG-O", "CHW Valve", "ChwVlvCmd", "CCV", "ChWVlv"],
    p.HEATING_VALVE_COMMAND: ["HTG-O", "HW Vlv", "Heating Coil Valve", "PH-O"],
    p.DUCT_STATIC_PRESSURE: ["DA-P", "Duct Static", "DSP", "SuplDuctPres", "SA Static Pressure"],
    p.DUCT_STATIC_PRESSURE_SETPOINT: ["DAP-SP", "Duct Static Stpt"],
    p.SUPPLY_AIR_FLOW: ["SA-F", "SAFLOW", "Supply Airflow", "SA CFM"],
    p.OCCUPIED: ["OCC-C", "Occupancy Mode", "OccCmd"],
    None: [
        *(
            "Hot Water Supply Temp",
            "CHWST",
            "RF-S",
            "Return Fan Speed",
            "OA Damper Min Pos",
            "ExhFanStatus",
            "EffRmSp",
            "Supply Air Velocity Pressure",
            "Econ Enable",
            "Humidifier Steam Valve",
            "Supply Air Filter DP",
        ),
        *(
            "Exhaust Air Damper",
            "RA CO2",
            "SAT High Limit",
            "Return Air Damper",
            "OA CFM",
            "Cooling Coil Temp",
        ),
    ],
}


def test_vendor_names_are_matched():
    found = {
        name: [match.point for match in match_point_name(name)] for names in NAMES.values() for name in names
    }
    assert {name: found[name] for name in NAMES[None] if found[name]} == {}
    expected = {name: point for point, names in NAMES.items() if point for name in names}
    assert {name: found[name] for name, point in expected.items() if found[name][:1] != [point]} == {}


def get_columns(drafted):
    config = parse_config(drafted.text)
    return {
        id_: {point: entry.file or entry.column for point, entry in source.sources.items()}
        for id_, source in config.source_configs.items()
    }


def test_guesses_are_marked_and_plain_facts_are_not(harness):
    rows = [f"{t},55,72,60,{n}" for n, t in enumerate(harness.make_times(9))]
    path = harness.write_file(
        ['time,SAT (°F),RAT,Lobby OA Temp (°F),"Odd ""one"""', *rows], "AHU 3 2025-01-14.csv"
    )
    text = draft_config([path], "europe/paris").text
    marked = {line.split()[0] for line in text.splitlines() if "# check" in line}
    assert marked == {p.OUTDOOR_AIR_TEMP}
    assert parse_config(text).source_configs["building/ahu-3"].files == ("AHU 3 *.csv",)
    assert parse_config(text).machines[0].timezone == "Europe/Paris"


def test_a_long_file_is_split_by_machine_and_not_by_point_id(harness):
    points = [(unit, name) for unit in ("East", "West") for name in ("SAT", "RAT", "MAT")]
    rows = [
        f"{t},{n},{unit},{name},60" for t in harness.make_times(3) for n, (unit, name) in enumerate(points)
    ]
    drafted = draft_config([harness.write_file(["time,Point ID,Equipment,Point,Value", *rows])], building="b")
    assert get_columns(drafted) == {
        f"b/{name}": {p.SUPPLY_AIR_TEMP: "SAT", p.MIXED_AIR_TEMP: "MAT", p.RETURN_AIR_TEMP: "RAT"}
        for name in ("east", "west")
    }
    harness.set_config(drafted.text)
    assert harness.ingest_paths(harness.directory / "export.csv").count("9 samples of 3 points") == 2


def test_a_brick_model_gives_the_map(data):
    directory = data / "lbnl-2022-sdahu"
    alone = get_columns(draft_config([directory / "sdahu.ttl"]))["building/AHU"]
    assert (alone[p.COOLING_VALVE_COMMAND], alone[p.DUCT_STATIC_PRESSURE], alone[p.SUPPLY_FAN_STATUS]) == (
        "CHWC_VLV_DM",
        "SA_SP",
        "SF_SPD_DM",
    )
    with_export = get_columns(draft_config([directory / "sdahu.ttl", directory / "healthy.csv"]))[
        "building/AHU"
    ]
    header = (directory / "healthy.csv").read_text().partition("\n")[0]
    assert sorted(with_export.values()) == sorted(header.split(",")[1:])


def test_brick_with_inverse_links_labels_and_units(harness):
    model = """@prefix b: <https://brickschema.org/schema/Brick#> . @prefix : <urn:site#> .
    @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix unit: <http://qudt.org/vocab/unit/> .
    :Hall a b:Building . :R1 a b:Rooftop_Unit . :V a b:VAV . :R1 b:feeds :V .
    :p1 a b:Discharge_Air_Temperature_Sensor ; b:isPointOf :R1 ; rdfs:label "AI 1" ; b:hasUnit unit:DEG_F .
    :p2 a b:Discharge_Air_Temperature_Sensor ; b:isPointOf :V .
    :valve a b:Hot_Water_Valve ; b:isPartOf :R1 ; b:hasPoint :p3 . :p3 a b:Valve_Command .
    :p4 a b:Cooling_Command ; b:isPointOf :R1 ."""
    drafted = draft_config([harness.write_file(model, "site.ttl")])
    assert get_columns(drafted) == {
        "Hall/R1": {p.SUPPLY_AIR_TEMP: "AI 1", p.HEATING_VALVE_COMMAND: "p3", p.COOLING_VALVE_COMMAND: "p4"},
        "Hall/V": {"discharge_air_temp": "p2"},
    }
    assert parse_config(drafted.text).machines[0].points[p.SUPPLY_AIR_TEMP].units == "degF"


@pytest.mark.parametrize("version", [3, 4])
def test_a_haystack_model_gives_the_map(harness, version):
    def build_row(id_, tags, **more):
        ref = (lambda to: f"r:{to} Name") if version == 3 else (lambda to: {"_kind": "ref", "val": to})
        markers = dict.fromkeys(tags.split(), "m:" if version == 3 else {"_kind": "marker"})
        return {"id": ref(id_), "dis": id_, **markers} | {
            k: ref(v) if "Ref" in k else v for k, v in more.items()
        }

    rows = [
        build_row("Hall", "site", tz="Chicago"),
        build_row("A1", "ahu equip hvac", siteRef="Hall"),
        build_row("F", "discharge fan equip", equipRef="A1"),
        build_row("V", "vav equip", equipRef="A1"),
        build_row("x0", "discharge air temp sensor point", equipRef="V", unit="°F"),
        build_row("x1", "discharge air temp sensor point his", equipRef="A1", unit="°F"),
        build_row("x2", "discharge air temp sp point", equipRef="A1", unit="°F"),
        build_row("x3", "cool cmd point", equipRef="A1", unit="%"),
        build_row("x4", "run sensor point", equipRef="F"),
        build_row("x5", "return air humidity sensor point", equipRef="A1"),
        build_row("x6", "discharge air pressure sensor point", equipRef="A1", unit="inH₂O"),
    ]
    drafted = draft_config([harness.write_file(json.dumps({"rows": rows}), "site.json")])
    expected = {
        p.SUPPLY_AIR_TEMP: "x1",
        p.SUPPLY_AIR_TEMP_SETPOINT: "x2",
        p.COOLING_VALVE_COMMAND: "x3",
        p.SUPPLY_FAN_STATUS: "x4",
        p.DUCT_STATIC_PRESSURE: "x6",
        p.RETURN_AIR_HUMIDITY: "x5",
    }
    assert get_columns(drafted) == {"Hall/A1": expected, "Hall/V": {"discharge_air_temp": "x0"}}
    assert parse_config(drafted.text).machines[1].fed_by == "A1"
    assert parse_config(drafted.text).machines[0].timezone == "America/Chicago"


def test_a_spreadsheet_of_points_shares_templates(harness):
    rows = ["Points list", "", "Site;Equipment;Point;Column;Units;Time zone"]
    for n in range(300):
        rows += [
            f"Hall {n % 3};AHU-{n};Supply air temp;SAT;°F;Asia/Tokyo",
            ";;;Clg Vlv;%",
            ";;Filter drop;DP;Pa",
        ]
    drafted = draft_config([harness.write_file(rows, "points.csv")])
    harness.set_config(drafted.text)
    assert len(tomllib.loads(drafted.text)["templates"]) == 1
    assert (len(harness.config.machines), harness.machine.timezone) == (300, "Asia/Tokyo")
    assert get_columns(drafted)["Hall 1/AHU-1"] == {
        p.SUPPLY_AIR_TEMP: "SAT",
        p.COOLING_VALVE_COMMAND: "Clg Vlv",
        "filter_drop": "DP",
    }
    report = harness.ingest_content(["time,SAT", "2025-01-14 10:00,55"], "ahu1_january.csv")
    assert [line.split(":")[0] for line in report.splitlines() if "sample" in line] == ["Hall 1/AHU-1"]


def test_machines_whose_columns_are_their_own_share_any_file(harness):
    sheet = ["equipment,column,units", *(f"AHU-{n},AHU{n} SAT,degC" for n in (1, 2, 3))]
    harness.set_config(draft_config([harness.write_file(sheet, "points.csv")], building="b").text)
    report = harness.ingest_content(["time,AHU1 SAT,AHU2 SAT", "2025-01-14 10:00,11,12"])
    assert [harness.read_values(name=f"b/AHU-{n}") for n in (1, 2)] == [{"10:00": 11}, {"10:00": 12}]
    assert "nothing for 'b/AHU-3'" in report


def test_init_never_overwrites_a_users_file(harness):
    init_workspace(harness.directory / "new")
    assert load_config(harness.directory / "new").machines == ()
    export = harness.write_file(["time,Tank (°C)", "2025-01-14 10:00,55"])
    init_workspace(harness.directory / "new", [export])
    with pytest.raises(InputError, match="exists"):
        init_workspace(harness.directory / "new", [export])
    assert load_config(harness.directory / "new").machines[0].sensors == ("tank",)


@pytest.mark.parametrize("name", ["a.ttl", "a.json", "a.zinc", "a.trio", "a.csv"])
def test_a_file_that_describes_nothing_is_refused(harness, name):
    with pytest.raises(InputError, match=name):
        draft_config([harness.write_file("{[ nonsense", name)])


def test_brick_subclasses_zones_and_an_invalid_unit(harness):
    model = """@prefix b: <https://brickschema.org/schema/Brick#> . @prefix : <urn:site#> .
    @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix unit: <http://qudt.org/vocab/unit/> .
    :Model7 rdfs:subClassOf :Packaged . :Packaged rdfs:subClassOf b:AHU .
    :Probe rdfs:subClassOf b:Mixed_Air_Temperature_Sensor .
    :A a :Model7 ; b:hasPoint :p1, :p2, :p3 . :p1 a :Probe .
    :p2 a b:Supply_Air_Temperature_Sensor ; b:hasUnit unit:PERCENT .
    :p3 a b:Supply_Air_Temperature_Proportional_Band_Parameter .
    :V a b:Variable_Air_Volume_Box_With_Reheat ; b:isFedBy :A ; b:feeds :Z .
    :Z a b:HVAC_Zone ; b:hasPoint :p4 . :p4 a b:Zone_Air_Temperature_Sensor ."""
    drafted = draft_config([harness.write_file(model, "site.ttl")], building="b")
    assert get_columns(drafted) == {"b/A": {p.MIXED_AIR_TEMP: "p1"}, "b/V": {"zone_temp": "p4"}}
    assert parse_config(drafted.text).get_machine("b/V").fed_by == "A"


def test_a_name_overrules_incomplete_haystack_tags(harness):
    points = [
        ("Humidifier Output", "steam valve cmd", "%"),
        ("Filter DP", "discharge air pressure sp", "inH₂O"),
        ("Return Air Temp", "discharge air temp sensor", "°F"),
        ("Cooling Valve", "cmd", "%"),
    ]
    records = ['id:@a\ndis:"AHU-1"\nahu\nequip'] + [
        "\n".join([f"id:@p{n}", f'dis:"{name}"', f'unit:"{unit}"', "equipRef:@a", "point", *tags.split()])
        for n, (name, tags, unit) in enumerate(points)
    ]
    (machine,) = draft_config([harness.write_file("\n---\n".join(records), "site.trio")]).machines
    is_marked = {point: bool(entry.doubts) for point, entry in machine.points.items()}
    assert is_marked == {p.RETURN_AIR_TEMP: True, p.COOLING_VALVE_COMMAND: False}


def test_an_invalid_row_of_a_points_sheet_is_left_out_and_reported(harness):
    rows = ["equipment,point,column,units", "AHU-1,supply_air_temp,SAT,cfm", "AHU-1,return_air_temp,RAT,degF"]
    drafted = draft_config([harness.write_file(rows, "points.csv")], building="b")
    assert get_columns(drafted) == {"b/AHU-1": {p.RETURN_AIR_TEMP: "RAT"}}
    assert "# check: supply_air_temp is left out" in drafted.text
    assert "does not measure" in str(drafted)
