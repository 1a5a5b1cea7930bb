"""The classification paper's experiment: faulty against healthy, on the occupied rows of two LBNL files."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, balanced_accuracy_score, precision_recall_fscore_support
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.accuracy.sensors.protocol import get_data_directory
from benchmarks.papers import networks
from portfolio.core.timeseries import BoolArray, FloatArray

# With minute, hour, day and month, these are the 16 inputs of the paper's network.
FEATURES = (
    "Supply Air Temperature",
    "Supply Air Temperature Set Point",
    "Outdoor Air Temperature",
    "Mixed Air Temperature",
    "Return Air Temperature",
    "Supply Air Fan Speed Control Signal",
    "Return Air Fan Speed Control Signal",
    "Outdoor Air Damper Control Signal",
    "Return Air Damper Control Signal",
    "Cooling Coil Valve Control Signal",
    "Heating Coil Valve Control Signal",
    "Supply Air Duct Static Pressure Set Point",
)
FILES = {"mzvav-2-2": "lbnl-2020/MZVAV-2-2.csv", "mzvav-1": "lbnl-2020-mzvav-1/MZVAV-1.csv.gz"}
MAX_EPOCH_COUNT, PATIENCE, BATCH_SIZE = 100, 10, 128
TEST_FRACTION = VALIDATION_FRACTION = 0.15
FOLD_COUNT = 3
NOISE_STD, MISSING_FRACTION = 0.05, 0.1
COLUMNS = ("accuracy", "balanced", "precision", "recall", "F1", "noise", "missing")

type Samples = tuple[FloatArray, BoolArray]  # inputs, and whether each row is faulty
type Predictor = Callable[[FloatArray], BoolArray]
type Trainer = Callable[[Samples, Samples], Predictor]  # from training and validation samples


@dataclass(frozen=True)
class Dataset:
    inputs: FloatArray  # (row, feature)
    is_faulty: BoolArray
    folds: np.ndarray  # rows of one fold are held out together
    fold_name: str


def _build_tree_trainer(model: RandomForestClassifier | HistGradientBoostingClassifier) -> Trainer:
    return lambda training, _: model.fit(*training).predict


def _build_network_trainer(build_network: Callable[[int], torch.nn.Module]) -> Trainer:
    def train_network(training: Samples, validation: Samples) -> Predictor:
        torch.manual_seed(0)
        network, loss = build_network(training[0].shape[1]), torch.nn.BCEWithLogitsLoss()
        networks.fit_network(
            network, loss, training, validation, batch=BATCH_SIZE, epochs=MAX_EPOCH_COUNT, patience=PATIENCE
        )
        return lambda inputs: networks.predict_outputs(network, inputs) > 0

    return train_network


# Each model's trainer, and the accuracy that the paper reports for it on the whole of MZVAV-1.
MODELS: dict[str, tuple[Trainer, float]] = {
    "Gradient boosting": (_build_tree_trainer(HistGradientBoostingClassifier(random_state=0)), 0.79),
    "Random forest": (_build_tree_trainer(RandomForestClassifier(random_state=0)), 0.83),
    "Dense net": (_build_network_trainer(networks.build_dense_network), 0.95),
    "Recurrent net": (_build_network_trainer(networks.build_recurrent_network), 0.91),
    "1D CNN": (_build_network_trainer(networks.build_cnn), 0.892),
    "CNN-LSTM": (_build_network_trainer(networks.build_cnn_lstm), 0.97),
}


def load_dataset(data_directory: Path, name: str) -> Dataset:
    path = data_directory / FILES[name]
    frame = pd.read_csv(path, index_col=0, parse_dates=True)
    frame = frame.rename(columns=lambda column: column.removeprefix("AHU: ").strip())
    frame = frame[frame["Occupancy Mode Indicator"] == 1]
    times = frame.index
    labels = pd.read_csv(path.parent / "labels.csv", parse_dates=["day"])
    faulty_days = labels.day[labels.equipment.str.endswith(name) & (labels.fault != "none")]
    inputs = np.column_stack([frame[list(FEATURES)], times.minute, times.hour, times.day, times.month])
    is_faulty = times.normalize().isin(faulty_days)
    if name == "mzvav-1":
        return Dataset(inputs, is_faulty, np.asarray(times.month > 6), "held-out season")
    # A faulty day has a healthy counterpart with the same weather, and the two must share a fold.
    daily_weather = frame["Outdoor Air Temperature"].groupby(times.normalize()).transform("median")
    return Dataset(inputs, is_faulty, pd.factorize(daily_weather)[0] % FOLD_COUNT, "held-out days")


def split_rows(dataset: Dataset, by_fold: bool) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield training, validation and test rows: one stratified random split, or each fold as the test set."""
    rows, is_faulty = np.arange(len(dataset.folds)), dataset.is_faulty
    if by_fold:
        splits = [
            (rows[dataset.folds != fold], rows[dataset.folds == fold]) for fold in np.unique(dataset.folds)
        ]
    else:
        splits = [train_test_split(rows, test_size=TEST_FRACTION, stratify=is_faulty, random_state=0)]
    for remaining, test in splits:
        training, validation = train_test_split(
            remaining,
            test_size=VALIDATION_FRACTION / (1 - TEST_FRACTION),
            stratify=is_faulty[remaining],
            random_state=0,
        )
        yield training, validation, test


def run_experiment(trainer: Trainer, dataset: Dataset, by_fold: bool) -> list[float]:
    """Return the scores in COLUMNS. The last two are accuracies with noise and with missing values."""
    rng, outcomes = np.random.default_rng(0), []
    for training, validation, test in split_rows(dataset, by_fold):
        scaler = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
        inputs = scaler.fit(dataset.inputs[training]).transform(dataset.inputs)
        predict = trainer(*((inputs[rows], dataset.is_faulty[rows]) for rows in (training, validation)))
        clean = inputs[test]
        noisy = clean + rng.normal(0, NOISE_STD, clean.shape)
        incomplete = np.where(rng.random(clean.shape) < MISSING_FRACTION, 0, clean)  # 0 is the mean
        outcomes.append([dataset.is_faulty[test], *map(predict, (clean, noisy, incomplete))])
    expected, predicted, *degraded = np.hstack(outcomes)
    return [
        accuracy_score(expected, predicted),
        balanced_accuracy_score(expected, predicted),
        *precision_recall_fscore_support(expected, predicted, average="binary")[:3],
        *(accuracy_score(expected, values) for values in degraded),
    ]


def drop_leaking_features(dataset: Dataset) -> Dataset:
    """Drop fan speed and the calendar, which reveal most faulty days whatever their fault."""
    columns = [column for column, name in enumerate(FEATURES) if "Fan Speed" not in name]
    return replace(dataset, inputs=dataset.inputs[:, columns])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", nargs="+", choices=FILES, default=FILES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for file in options.files:
        dataset = load_dataset(get_data_directory(), file)
        print(f"{file}: {len(dataset.inputs)} rows, {dataset.is_faulty.mean():.1%} faulty")
        print(f"{'':<35}" + "".join(f"{column:>10}" for column in (*COLUMNS, "paper")))
        for name in options.models:
            trainer, reported = MODELS[name]
            for split, by_fold in (("random rows", False), (dataset.fold_name, True)):
                scores = [*run_experiment(trainer, dataset, by_fold), *([] if by_fold else [reported])]
                print(f"{name:<19}{split:<16}" + "".join(f"{score:>10.3f}" for score in scores), flush=True)
        if "CNN-LSTM" in options.models:
            accuracy, *_ = run_experiment(MODELS["CNN-LSTM"][0], drop_leaking_features(dataset), by_fold=True)
            print(f"CNN-LSTM, {dataset.fold_name}, without fan speed or the calendar: {accuracy:.3f}")


if __name__ == "__main__":
    main()
