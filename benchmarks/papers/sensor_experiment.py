"""The sensor paper's recipe and its three networks, scored on the product's own step protocol."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import groupby

import numpy as np
import torch
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from benchmarks.accuracy.sensors.protocol import (
    TEMPERATURES,
    Case,
    DetectionCounts,
    Split,
    build_rig_split,
    compute_scored_mask,
    generate_ahu_splits,
    generate_cases,
)
from benchmarks.papers.sensor_method import ARCHITECTURES, Recipe
from portfolio.core.points import OUTDOOR_AIR_TEMP
from portfolio.core.timeseries import FloatArray

RECOVERIES = ("one step ahead", "free-running")
# True values and estimates, by method and then by sensor.
Estimates = defaultdict[str, defaultdict[str, list[FloatArray]]]
Recovered = dict[tuple[date, str], tuple[FloatArray, FloatArray]]
Counts = defaultdict[str, DetectionCounts]


def compare_networks(recipe: Recipe, split: Split, point: str, estimates: Estimates) -> None:
    """Ends on the paper's choice, which the recipe then keeps."""
    for architecture in ARCHITECTURES:
        recipe.train(point, architecture)
        for day in split.test:
            pair = np.array([day.without_lookback[point], recipe.predict_values(day, point)])
            estimates[architecture][point].append(pair[:, compute_scored_mask(split.machine, day)])


def forecast_recoveries(
    recipe: Recipe, split: Split, steps: Sequence[Case], estimates: Estimates
) -> Recovered:
    """The forecasts are given the true onset and the true values before it, so the sign has no effect."""
    healthy, recovered = {day.date: day for day in split.test}, {}
    for (day, point), case in {(case.day.date, case.point): case for case in steps}.items():
        recovered[day, point] = recipe.forecast_values(healthy[day], point, int(case.scored.argmax()))
        for method, values in zip(RECOVERIES, recovered[day, point], strict=True):
            estimates[f"Recovery, {method}"][point].append(np.array([case.truth, values])[:, case.scored])
    return recovered


def count_detections(
    recipe: Recipe, split: Split, steps: Sequence[Case], recovered: Recovered, counts_by_name: Counts
) -> None:
    for day in split.test:
        scored, (alarms, named) = compute_scored_mask(split.machine, day), recipe.diagnose_day(day)
        counts_by_name["far"].add(scored, np.any(list(named.values()), axis=0))
        for alarm in alarms.values():
            counts_by_name["own far"].add(scored, alarm)
    for case in steps:
        alarms, named = recipe.diagnose_day(case.day)
        counts_by_name["own fdr"].add(case.scored, alarms[case.point])
        counts_by_name[case.point].add(case.scored, named[case.point])
        for method, values in zip(RECOVERIES, recovered[case.day.date, case.point], strict=True):
            counts_by_name[method].add(case.scored, named[case.point], values - case.truth)


def run_benchmark(splits: Sequence[Split], sensors: Sequence[str], bias: float) -> None:
    """One file. The three networks are compared on its first fold only, to save time."""
    counts_by_tie_rule: dict[bool, Counts] = {
        centred: defaultdict(DetectionCounts) for centred in (False, True)
    }
    estimates: Estimates = defaultdict(lambda: defaultdict(list))
    for split in splits:
        recipe = Recipe(split.machine, split.train)
        for point in sensors:
            if split is splits[0]:
                compare_networks(recipe, split, point, estimates)
            else:
                recipe.train(point)
            recipe.train_forecaster(point)
        steps = [case for case in generate_cases(split, sensors, "step", bias) if case.scored.any()]
        recovered = forecast_recoveries(recipe, split, steps, estimates)
        for centred, counts_by_name in counts_by_tie_rule.items():
            for point in sensors:
                recipe.search_thresholds(point, bias, centred)
            count_detections(recipe, split, steps, recovered, counts_by_name)
    print(f"\n{splits[0].name}, ±{bias:g} K (the paper reports FDR 96.51% at FAR 1.57% on its own rig)")
    for centred, counts_by_name in counts_by_tie_rule.items():
        print("  Ties centred on half the bias" if centred else "  Ties to the narrowest pair, as written")
        _report_diagnosis(sensors, counts_by_name)
    _report_estimates(estimates)


def _report_diagnosis(sensors: Sequence[str], counts_by_name: Counts) -> None:
    fdr = {point: counts_by_name[point].rate for point in sensors}
    overall, indoors = (
        np.mean([*fdr.values()]),
        np.mean([fdr[point] for point in fdr if point != OUTDOOR_AIR_TEMP]),
    )
    print(f"    FAR {counts_by_name['far'].rate:.1%}, FDR {overall:.1%}, without outdoor {indoors:.1%}")
    print("    By sensor:", ", ".join(f"{point} {rate:.0%}" for point, rate in fdr.items()))
    own_far, own_fdr = counts_by_name["own far"].rate, counts_by_name["own fdr"].rate
    print(f"    A sensor's own alarm: FAR {own_far:.1%}, FDR {own_fdr:.1%}")
    print(
        "    Recovery:",
        ", ".join(f"{counts_by_name[method].recovery:.2f} K {method}" for method in RECOVERIES),
    )


def _report_estimates(estimates: Estimates) -> None:
    print(f"  {'Mean over sensors':<28}MAE, K  RMSE, K       R²")
    for method, sensors in estimates.items():
        pairs = [pair[:, np.isfinite(pair[0])] for pair in map(np.hstack, sensors.values())]
        metrics = (mean_absolute_error, root_mean_squared_error, r2_score)
        row = "".join(f"{np.mean([metric(*pair) for pair in pairs]):>9.2f}" for metric in metrics)
        print(f"  {method:<25}{row}", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    rig = build_rig_split()
    run_benchmark([rig], rig.machine.sensors, bias=1.0)
    for _, splits in groupby(generate_ahu_splits(), lambda split: split.name):
        run_benchmark(list(splits), TEMPERATURES, bias=2.0)


if __name__ == "__main__":
    main()
