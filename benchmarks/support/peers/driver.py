"""Runs CAMBER or open-fdd on saved frames. `runner.py` starts it in the peers' virtual environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

WARM_UP_ROW_COUNT = 100


def run_camber(frame, options):
    """Return a mask for each Guideline 36 fault condition."""
    from camber.fdd_g36 import G36Thresholds, run_g36_afdd

    options = {**options, "thr": G36Thresholds(**options.get("thr", {}))}
    result = run_g36_afdd(frame, "ahu", **options)
    if result is None or result.masks is None:
        return {}
    return {f"FC{number}": result.masks[f"FC{number}"] for number in range(1, 16)}


def run_camber_rules(frame, options):
    """Return a mask for each built-in air handler rule. A verdict has no times, so it marks its week."""
    from camber.model.entities import missing_inputs
    from camber.model.equipclass import family_matches
    from camber.model.roles import Role
    from camber.rules.applicability import rule_equip_classes
    from camber.rules.builtin import builtin_registry, is_fleet

    frame = frame.rename(columns=Role)
    registry, masks = builtin_registry(), {}
    for rule in map(registry.get, registry.names()):
        classes = rule_equip_classes(rule)
        if (
            is_fleet(rule)
            or any(missing_inputs(rule, frame))
            or (classes and not family_matches("AHU", classes))
        ):
            continue
        masks[rule.name] = pd.Series(False, frame.index)
        for _, week in frame.groupby(frame.index.to_period("W")):
            finding = rule.analyze("ahu", week)
            masks[rule.name][week.index] = finding is not None and finding.severity in ("warn", "fault")
    return masks


def run_open_fdd(frame, options):
    """Return a mask for each rule that reports a fault."""
    from open_fdd.rules import run_all

    frame.attrs.update(equipment_id="ahu", equipment_type="AHU")
    results = run_all(frame, poll_seconds=frame.attrs["step"], **options)
    if errors := [f"{result.rule_id}: {result.notes}" for result in results if result.status == "ERROR"]:
        raise RuntimeError(f"open-fdd failed: {errors}")
    return {result.rule_id: result.confirmed_fault for result in results if result.status == "FAULT"}


def main(peer, request_path, input_path, output_path):
    run_rules = {"camber": run_camber, "camber-rules": run_camber_rules, "open-fdd": run_open_fdd}[peer]
    request = json.loads(Path(request_path).read_text())
    frames, time_indexes, arrays = [], [], np.load(input_path)
    for index, (start, step, columns) in enumerate(request["frames"]):
        values = arrays[str(index)]
        times = pd.to_datetime(start + step * np.arange(len(values)), unit="s")
        # An export has no row where nothing was logged.
        frames.append(pd.DataFrame(values, times, columns).dropna(how="all"))
        frames[-1].attrs["step"] = step
        time_indexes.append(times)
    run_rules(frames[0].head(WARM_UP_ROW_COUNT), request["options"])  # keeps imports out of the timing
    if request["joined"]:
        frames = [pd.concat(frames).sort_index()]
    start_time = time.process_time()
    results = [run_rules(frame, request["options"]) for frame in frames]
    output = {"seconds": time.process_time() - start_time}
    for index, times in enumerate(time_indexes):
        for rule, mask in results[0 if request["joined"] else index].items():
            output[f"{index}/{rule}"] = mask.reindex(times, fill_value=False).to_numpy(bool)
    np.savez(output_path, **output)


if __name__ == "__main__":
    main(*sys.argv[1:])
