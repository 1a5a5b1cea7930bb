"""The sensor paper's recipe: a network a sensor, searched thresholds, a chain of substitutions, a BiLSTM."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.accuracy.sensors.protocol import compute_scored_mask
from benchmarks.papers import networks
from portfolio.analysis.guideline36 import drop_short_runs
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray

WINDOW = CONSECUTIVE = 5
VALIDATION_FRACTION = 600 / 5582  # of the healthy samples: the last ones, which also stop the training
BATCH_SIZE = 64
EPOCHS, MIN_SAMPLE_PRESENTATIONS = 40, 200_000  # a short history gets more epochs
ARCHITECTURES = {
    "BiLSTM": {"convolution": False, "attention": False},
    "CNN-BiLSTM": {"attention": False},
    "CNN-BiLSTM-attention": {},
}


@dataclass
class Recipe:
    """Everything is fitted to the steady-state samples of `days`.

    The paper's inputs are the other sensors. Here the commands and set points join them, as in the product.
    """

    machine: Equipment
    days: Sequence[DayWindow]
    estimators: dict[str, torch.nn.Module] = field(default_factory=dict)
    forecasters: dict[str, torch.nn.Module] = field(default_factory=dict)
    thresholds: dict[str, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        masks = [compute_scored_mask(self.machine, day) for day in self.days]
        rows = np.vstack(
            [day.without_lookback.values[mask] for day, mask in zip(self.days, masks, strict=True)]
        )
        varies = np.fmax.reduce(rows) > np.fmin.reduce(rows)
        self.points = [name for name, kept in zip(self.days[0].trend.points, varies, strict=True) if kept]
        self.centre, self.scale = np.nanmean(rows[:, varies], 0), np.nanstd(rows[:, varies], 0)
        self.healthy = np.vstack(
            [
                self._build_windows(self._build_table(day), day)[mask]
                for day, mask in zip(self.days, masks, strict=True)
            ]
        )
        self.split_index = round(len(self.healthy) * (1 - VALIDATION_FRACTION))

    def train(self, point: str, architecture: str = "CNN-BiLSTM-attention") -> None:
        """The diagnosis soft sensor: five samples of the other points give this one."""
        column, inputs = self.points.index(point), self._select_inputs(self.healthy, point)
        self.estimators[point] = self._fit_network(inputs, self.healthy[:, -1, column], architecture)

    def train_forecaster(self, point: str) -> None:
        """The accommodation soft sensor: five samples of a sensor give its next."""
        history = self.healthy[:, :, [self.points.index(point)]]
        self.forecasters[point] = self._fit_network(history[:, :-1], history[:, -1, 0], "BiLSTM")

    def search_thresholds(self, point: str, bias: float, centred: bool) -> None:
        """The pair with the best FDR less FAR on an injected bias.

        The paper gives ties to the narrowest pair. Its biases barely clear its residuals; with larger ones
        that leaves a needlessly tight threshold, so `centred` gives ties to the pair nearest half the bias.
        """
        residual = self._compute_residual(self.healthy[self.split_index :], point)
        faulty = np.arange(len(residual)) >= len(residual) // 3

        def score_limits(limits: tuple[float, float]) -> tuple[float, float]:
            detection_rates = [
                _compute_alarm_mask(residual + sign * bias * faulty, limits)[faulty].mean()
                for sign in (1, -1)
            ]
            distance = sum(abs(abs(limit) - centred * bias / 2) for limit in limits)
            return np.mean(detection_rates) - _compute_alarm_mask(residual, limits).mean(), -distance

        grid = np.abs(residual).max() * np.linspace(0.5, 1.5, 11)
        if centred:
            grid = np.append(grid, bias * np.linspace(0.25, 0.75, 5))
        self.thresholds[point] = max(product(-grid, grid), key=score_limits)

    def predict_values(self, day: DayWindow, point: str) -> FloatArray:
        windows, column = self._build_windows(self._build_table(day), day), self.points.index(point)
        return self._unscale(
            networks.predict_outputs(self.estimators[point], self._select_inputs(windows, point)), column
        )

    def diagnose_day(self, day: DayWindow) -> tuple[dict[str, BoolArray], dict[str, BoolArray]]:
        """For each sensor, where its residual is in alarm, and where the chain names it.

        A sensor in alarm is named if, with its estimate substituted, the next sensor's alarm is off.
        """
        table, scored = self._build_table(day), compute_scored_mask(self.machine, day)
        rows = len(table) - len(scored) + np.flatnonzero(scored)

        def detect_alarm(table: FloatArray, point: str) -> tuple[FloatArray, BoolArray]:
            residual = np.zeros(len(scored))
            residual[scored] = self._compute_residual(self._build_windows(table, day)[scored], point)
            return residual[scored], _compute_alarm_mask(residual, self.thresholds[point]) & scored

        order, alarms, named, is_attributed = list(self.thresholds), {}, {}, np.zeros(len(scored), bool)
        for point, following in zip(order, order[1:] + order[:1], strict=True):
            residual, alarms[point] = detect_alarm(table, point)
            column, substituted = self.points.index(point), table.copy()
            substituted[rows, column] += residual / self.scale[column]
            named[point] = alarms[point] & ~detect_alarm(substituted, following)[1] & ~is_attributed
            is_attributed |= named[point]
        return alarms, named

    def forecast_values(self, day: DayWindow, point: str, onset: int) -> tuple[FloatArray, FloatArray]:
        """A healthy day's forecasts from `onset`: each from true values, and each from earlier forecasts."""
        column, network = self.points.index(point), self.forecasters[point]
        history = self._build_windows(self._build_table(day), day)[:, :-1, [column]]
        ahead = networks.predict_outputs(network, history)
        free, window = ahead.copy(), history[onset, :, 0]
        for index in range(onset, np.flatnonzero(compute_scored_mask(self.machine, day))[-1] + 1):
            free[index] = networks.predict_outputs(network, window[None, :, None])[0]
            window = np.append(window[1:], free[index])
        return self._unscale(ahead, column), self._unscale(free, column)

    def _build_table(self, day: DayWindow) -> FloatArray:
        """Standardised, with gaps interpolated."""
        table = (np.column_stack([day.trend[name] for name in self.points]) - self.centre) / self.scale
        indexes = np.arange(len(table))
        for column in table.T:
            is_finite = np.isfinite(column)
            column[:] = np.interp(indexes, indexes[is_finite], column[is_finite]) if is_finite.any() else 0
        return table

    def _build_windows(self, table: FloatArray, day: DayWindow) -> FloatArray:
        """Each sample of the day with the five before it: sample × time × point."""
        return sliding_window_view(table, WINDOW + 1, axis=0).swapaxes(1, 2)[-len(day.without_lookback) :]

    def _select_inputs(self, windows: FloatArray, point: str) -> FloatArray:
        return np.delete(windows[:, 1:], self.points.index(point), axis=2)

    def _compute_residual(self, windows: FloatArray, point: str) -> FloatArray:
        column = self.points.index(point)
        estimate = networks.predict_outputs(self.estimators[point], self._select_inputs(windows, point))
        return (estimate - windows[:, -1, column]) * self.scale[column]

    def _unscale(self, values: FloatArray, column: int) -> FloatArray:
        return values * self.scale[column] + self.centre[column]

    def _fit_network(self, inputs: FloatArray, targets: FloatArray, architecture: str) -> torch.nn.Module:
        torch.manual_seed(0)
        network = networks.SoftSensor(inputs.shape[2], **ARCHITECTURES[architecture])
        epochs = max(EPOCHS, MIN_SAMPLE_PRESENTATIONS // self.split_index)
        parts = [
            (inputs[rows], targets[rows]) for rows in (slice(self.split_index), slice(self.split_index, None))
        ]
        return networks.fit_network(
            network, networks.compute_rmse, *parts, batch=BATCH_SIZE, epochs=epochs, patience=epochs // 4
        )


def _compute_alarm_mask(residual: FloatArray, limits: tuple[float, float]) -> BoolArray:
    return drop_short_runs((residual < limits[0]) | (residual > limits[1]), CONSECUTIVE)
