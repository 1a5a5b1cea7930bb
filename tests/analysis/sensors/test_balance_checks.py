from types import SimpleNamespace

import numpy as np

from portfolio.analysis.preprocessing.block_averages import BlockAverages
from portfolio.analysis.sensors.balance_checks import compute_balance_checks
from portfolio.analysis.sensors.relations import Relation
from portfolio.core.points import SUPPLY_AIR_TEMP


def test_relation_gives_a_check_only_for_an_interval_in_which_it_applies():
    starts, is_morning = 600 * np.arange(4), np.array([True, True, False, False])
    blocks = BlockAverages(starts, starts + 600, {}, {}, {})
    relation = Relation(form="control", target=SUPPLY_AIR_TEMP, inputs=())
    residuals = SimpleNamespace(relation=relation, mode=np.zeros(4), measured=is_morning, error=np.ones(4))
    arguments = SUPPLY_AIR_TEMP, blocks, [residuals], np.diag(1.0 * is_morning)[None], np.ones((1, 4))
    assert [check.offset for check in compute_balance_checks(*arguments, 1.0 * is_morning[None])] == [1]
    assert list(compute_balance_checks(*arguments, 1.0 * ~is_morning[None])) == []
