from itertools import permutations

from portfolio.analysis.site_checks import describe_distinguishing_check
from portfolio.core import points as p
from portfolio.core.findings import FaultRef
from portfolio.equipment.ahu.faults import ACTUATOR_FAULT_TYPES
from portfolio.equipment.components.rules.coil_outage import PLANT_OUTAGES


def test_the_quicker_check_is_given_whichever_cause_comes_first():
    valve, sensor = FaultRef("cooling_valve", "leaking"), FaultRef(p.SUPPLY_AIR_TEMP, "bias")
    check = describe_distinguishing_check(*valve, sensor)
    assert check == describe_distinguishing_check(*sensor, valve)
    assert check.startswith("Hold a calibrated thermometer beside the supply air temperature sensor")
    assert check.endswith("if not, in the cooling valve.")


def test_every_pair_of_causes_has_a_check_that_names_both():
    sensors = (p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP, p.DUCT_STATIC_PRESSURE)
    causes = [
        *ACTUATOR_FAULT_TYPES,
        *(fault_type.ref for fault_type in PLANT_OUTAGES.values()),
        *(FaultRef(name, fault) for name in sensors for fault in ("bias", "drift")),
    ]
    for cause, alternative in permutations(causes, 2):
        check = describe_distinguishing_check(*cause, alternative)
        assert "_" not in check
        assert cause.component.split("_")[0] in check
        assert alternative.component.split("_")[0] in check
