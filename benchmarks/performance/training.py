"""Training one air handler on 90 days, beside the sensor paper's recipe, on one core."""

import time
from datetime import date, timedelta

import numpy as np
import torch

from benchmarks.accuracy.sensors.protocol import TEMPERATURES, compute_scored_mask
from benchmarks.papers.sensor_method import Recipe
from benchmarks.support.workspace import create_workspace, raise_on_failure
from portfolio.simulate import Unit, simulate

START_DATE, DAY_COUNT = date(2026, 3, 2), 100


def main() -> None:
    torch.set_num_threads(1)
    [run] = simulate(
        [Unit("site/ahu", weekends=True)], START_DATE - timedelta(1), DAY_COUNT + 1, step=60, seed=1
    )
    days = [run.day(START_DATE + timedelta(n)) for n in range(DAY_COUNT)]
    test_days, train_days = days[5::10], [day for n, day in enumerate(days) if n % 10 != 5]
    with create_workspace({"site/ahu": (run.machine, [run.trend], train_days)}) as portfolio:
        start_time = time.perf_counter()
        raise_on_failure(portfolio.train())
        product_seconds = time.perf_counter() - start_time
        raise_on_failure(portfolio.backfill())
        series = portfolio.series("site/ahu")
    series.index = [int(timestamp.timestamp()) for timestamp in series.time]

    start_time = time.perf_counter()
    recipe = Recipe(run.machine, train_days)
    for point in TEMPERATURES:
        recipe.train(point)
    recipe_seconds = time.perf_counter() - start_time
    print(f"`train` {product_seconds:.1f} s; the recipe's four soft sensors alone {recipe_seconds:.0f} s")
    print(f"  {recipe_seconds / product_seconds:.1f}× (target ≥ 10)")
    print("MAE in K on ten held-out days, where both give a value:")

    times = np.concatenate([day.without_lookback.times for day in test_days])
    scored = np.concatenate([compute_scored_mask(run.machine, day) for day in test_days])
    for point in TEMPERATURES:
        point_series = series[series.point == point].reindex(times)
        paper = np.concatenate([recipe.predict_values(day, point) for day in test_days])
        both = scored & point_series.expected.notna()
        errors = [
            abs(expected - point_series.measured)[both].mean() for expected in (point_series.expected, paper)
        ]
        fraction = both.sum() / scored.sum()
        print(f"  {point:<18}ours {errors[0]:.2f}, the recipe {errors[1]:.2f}, on {fraction:.0%} of samples")


if __name__ == "__main__":
    main()
