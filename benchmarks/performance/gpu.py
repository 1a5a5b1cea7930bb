"""Training a fleet on Dask workers, with and without the GPU. It needs one, and says so if there is none."""

import os
import time
from datetime import date, timedelta
from unittest.mock import patch

import torch

from benchmarks.support.workspace import create_workspace, raise_on_failure
from portfolio.simulate import Run, Unit, simulate

START_DATE, DAY_COUNT, MACHINES_PER_WORKER = date(2026, 3, 2), 28, 4
DEVICES = {"CPU": {"PORTFOLIO_TRAINING_DEVICE": "cpu"}, "GPU": {"PORTFOLIO_TRAINING_DEVICE": "cuda"}}


def time_training(runs: list[Run], workers: int) -> str:
    """Time the training of `runs`. One machine per worker is trained first, untimed, as a warm-up."""
    dates = [START_DATE + timedelta(n) for n in range(DAY_COUNT)]
    entries = {run.machine.id: (run.machine, [run.trend], map(run.day, dates)) for run in runs}
    names = list(entries)
    with create_workspace(entries, workers=workers) as portfolio:
        raise_on_failure(portfolio.train(names[:workers]))
        start_time = time.perf_counter()
        raise_on_failure(portfolio.train(names[workers:]))
        seconds, scores = time.perf_counter() - start_time, portfolio.scores(names[workers:])
    return f"{seconds:.1f} s; held-out MAE {scores.mae.mean():.3f}, FDR {scores.fdr.mean():.1%}"


def main() -> None:
    if not torch.cuda.is_available():
        print("There is no GPU here, so nothing was measured")
        return
    cores = len(os.sched_getaffinity(0))
    print(f"{torch.cuda.get_device_name()}, {cores} cores, torch {torch.__version__}")
    for workers in (1, cores):
        units = [Unit(f"site/ahu{n}", weekends=True) for n in range(workers * (MACHINES_PER_WORKER + 1))]
        runs = simulate(units, START_DATE, DAY_COUNT, step=60)
        for device, environment in DEVICES.items():
            with patch.dict(os.environ, environment):
                result = time_training(runs, workers)
            print(
                f"{workers * MACHINES_PER_WORKER} AHUs on {workers} workers, {device}: {result}", flush=True
            )


if __name__ == "__main__":
    main()
