from datetime import date

from benchmarks.accuracy.vav import open_field_workspace, summarize_faults


def test_real_boxes_give_one_fault_for_each_cause(data, dask_client):
    with open_field_workspace(data / "vav", client=dask_client) as portfolio:
        faults = summarize_faults(portfolio.faults())
    assert faults.query("boxes == 'VAV_K'")[["component", "fault"]].values.tolist() == [
        ["air_flow", "setpoint_not_met"]
    ]
    (shortage,) = faults.query("fault == 'shortage'").itertuples()
    assert (shortage.start.date(), shortage.end.date()) == (date(2025, 2, 12), date(2025, 2, 14))
    assert len(shortage.boxes.split()) == 12
    assert sorted(faults.query("component == 'reheat_valve'").boxes) == ["VAV_B", "VAV_I", "VAV_J", "VAV_T"]
