import pytest

from portfolio.config.loader import parse_config
from portfolio.equipment.registry import EQUIPMENT_TYPES
from portfolio.reporting.formatter import Formatter
from portfolio.reporting.titles import format_title

CONFIG = """
[buildings.b]
timezone = "America/Chicago"
[buildings.b.equipment.us]
kind = "ahu"
points.supply_air_temp = { column = "a", units = "degF" }
points.duct_static_pressure = { column = "b", units = "inH2O" }
points.supply_air_flow = { column = "c", units = "cfm" }
[buildings.b.equipment.si]
kind = "ahu"
points.supply_air_temp = { column = "a", units = "degC" }
"""


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("It was 6.1 K warmer than 20.0 °C.", "It was 11.0 °F warmer than 68.0 °F."),
        ("at -40.0 °C, or −5.0 °C", "at -40.0 °F, or 23.0 °F"),
        ("249 Pa and 4.72 m³/s", "1 inH₂O and 10,001 cfm"),
        ("Room 12 Kitchen on 2026-04-06 used 3 Pallets", "Room 12 Kitchen on 2026-04-06 used 3 Pallets"),
    ],
)
def test_sentences_are_converted_to_the_units_of_the_exports(stored, expected):
    formatter = Formatter(parse_config(CONFIG))
    assert formatter.convert_units(stored, "b/us") == expected
    assert formatter.convert_units(stored, "b/si") == stored
    assert Formatter(parse_config(CONFIG + '[web]\nunits = "SI"')).convert_units(stored, "b/us") == stored


@pytest.mark.parametrize(
    ("currency", "expected"), [("€", ("€1,235", "€0.50")), ("kr", ("1,235 kr", "0.50 kr"))]
)
def test_currency_is_placed_by_its_form(currency, expected):
    formatter = Formatter(parse_config(CONFIG + f'[web]\ncurrency = "{currency}"'))
    assert (formatter.format_money(1234.6), formatter.format_money(0.5)) == expected


def test_titles_are_complete_and_different_faults_never_share_one():
    for equipment_type in EQUIPMENT_TYPES.values():
        # One fault may be declared for two components, such as a valve and its staged equivalent.
        fault_by_title = {}
        for ref, fault_type in equipment_type.fault_types.items():
            title = format_title(fault_type, ref)
            assert "{" not in title + format_title(fault_type, ref, 0.5, "0.5 K"), ref
            assert fault_by_title.setdefault(title, ref.fault) == ref.fault, title
