import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from portfolio.analysis.interfaces import RuleResult
from portfolio.analysis.rules.evaluation import evaluate_rules, track_rules
from portfolio.core import points as p
from portfolio.equipment.components.points import AHU_POINTS
from portfolio.equipment.components.rules.catalog import OPERATION_RULES
from tests.support.rule_runner import build_context
from tests.support.synthetic_trends import build_ahu, build_day

LEVELS = {"temperature": [-5, 12, 22, 32], "pressure": [0, 150, 400], "flow": [0, 4], "state": [0, 1, 1]}
OFFICE_HOURS = (((7 * 60, 18 * 60),),) * 7


@pytest.mark.filterwarnings("error")
@given(
    seed=st.integers(0, 2**32),
    step=st.sampled_from([60, 300, 900, 3600]),
    unmapped=st.sets(st.sampled_from(sorted(AHU_POINTS.keys() - {p.SUPPLY_FAN_STATUS}))),
    schedule=st.sampled_from([None, OFFICE_HOURS]),
    min_outdoor_air=st.sampled_from([None, 0, 0.3, 1]),
)
def test_any_input_gives_valid_results(seed, step, unmapped, schedule, min_outdoor_air):
    rng = np.random.default_rng(seed)

    def build_column(quantity):
        levels, run_length = [*LEVELS.get(quantity, [0, 0.3, 1]) * 4, np.nan], rng.choice([1, 4, 40, 2000])
        return lambda hour: rng.choice(levels, len(hour))[np.arange(len(hour)) // run_length]

    columns = {name: build_column(spec.quantity) for name, spec in AHU_POINTS.items() if name not in unmapped}
    machine = build_ahu(columns, schedule=schedule, min_outdoor_air=min_outdoor_air, design_air_flow=4)
    day = build_day(columns, step)
    evaluated = evaluate_rules(build_context(machine, day))
    tracked, _ = track_rules(machine, day.date, evaluated, {}, {})
    results = [
        stage[rule.name] for stage in (evaluated, tracked) for rule in OPERATION_RULES if rule.name in stage
    ]
    for result in results:
        assert "nan" not in result.model_dump_json().lower()
        assert RuleResult.model_validate_json(result.model_dump_json()) == result
        for finding in result.findings:
            assert day.start <= finding.start < finding.end <= day.end
            assert all(value is None or value >= 0 for _, value in finding.impact or ())
