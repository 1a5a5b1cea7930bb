"""A rename edits the names in portfolio.toml, and nothing else."""

import pytest

from portfolio.config.loader import parse_config
from portfolio.config.rename import Rename, rename_in_config

TEMPLATE = """# ahu1 is in the library
[templates.unit]
kind = "generic"
points = { tank = "ahu1" }

[templates.box]
kind = "generic"
fed_by = "ahu1"
points = { tank = "library" }
"""
DIGESTS = """
[[digest]]
name = "library"
to = "$URL"
buildings = ["library", "annex"]  # both

[[digest]]
name = "one"
to = "$URL"
Buildings = "library"
"""
ANNEX = """
[buildings.annex]
timezone = "UTC"
equipment = { ahu1 = { template = "unit" }, box = { template = "box" } }
"""
LAYOUTS = {
    "headers": f"""
[buildings.library]  # the old wing
timezone = "UTC"

# On the roof
[buildings.library.equipment.ahu1]
template = "unit"
{ANNEX}
[buildings."library".equipment.box]
template = "box"

[buildings.library.equipment.'ahu1'.points]
ahu1 = "library"
""",
    "dotted keys": f"""
[buildings.library]  # the old wing
timezone = "UTC"
# On the roof
equipment.ahu1.template = "unit"
equipment.ahu1.sensitivity = 2
equipment.box.template = "box"
{ANNEX}""",
    "inline tables": f"""
[buildings.library]  # the old wing
timezone = "UTC"
[buildings.library.Equipment]
# On the roof
ahu1 = {{ template = "unit" }}
box = {{ template = "unit", FED_BY = "AHU1" }}
{ANNEX}""",
}


@pytest.fixture(params=LAYOUTS)
def text(request):
    return TEMPLATE + LAYOUTS[request.param] + DIGESTS


def list_comments(text):
    return [line.partition("#")[2] for line in text.splitlines() if "#" in line]


def test_a_machine_is_renamed_with_the_machines_that_it_feeds(text):
    new_text = rename_in_config(text, Rename("library/ahu1", 'library/AHU "1".east'))
    config = parse_config(new_text)
    assert {machine.id: machine.fed_by for machine in config.machines} == {
        'library/AHU "1".east': None,
        "library/box": 'AHU "1".east',
        "annex/ahu1": None,
        "annex/box": "ahu1",
    }
    assert config.source_configs['library/AHU "1".east'].exported_as == "ahu1"
    assert list_comments(new_text) == list_comments(text)
    assert "exported_as" not in rename_in_config(new_text, Rename('library/AHU "1".east', "library/ahu1"))


def test_a_building_is_renamed_with_its_digests(text):
    new_text = rename_in_config(text, Rename("library", "archive"))
    assert list(parse_config(new_text).buildings) == ["archive", "annex"]
    assert 'buildings = ["archive", "annex"]  # both' in new_text
    assert 'Buildings = "archive"' in new_text
    assert new_text.replace("archive", "library") == text.replace('buildings."library"', "buildings.library")
