"""The univariate BiLSTM: forecasts a sensor's next reading from its recent ones."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from portfolio.analysis.sensors.step_detection import FORECAST_HISTORY_LENGTH
from portfolio.core.timeseries import FloatArray
from portfolio_models.runtime import get_training_device, use_fixed_seed

HIDDEN_SIZE = 12
BATCH_SIZE, TRAINING_STEPS = 128, 100
MIN_SCALE = 0.01  # fault scales; avoids division by zero for a constant history
LEARNING_RATE = 2e-2


class ForecastNet(nn.Module):
    """Its input is the history's first differences over their mean size, so it serves every sensor."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, HIDDEN_SIZE, batch_first=True, bidirectional=True)
        self.read = nn.Linear(2 * HIDDEN_SIZE, 1, bias=False)
        nn.init.zeros_(self.read.weight)

    def forward(self, history: Tensor) -> Tensor:
        scale = _compute_scale(history)
        last_states = self.lstm((history.diff() / scale)[..., None])[1][0]
        return history[:, -1:] + scale * self.read(torch.cat(tuple(last_states), dim=-1))

    @torch.inference_mode()
    def forecast(self, history: FloatArray, step_count: int) -> FloatArray:
        """Implement `Forecaster` recursively: each forecast is an input of the next."""
        values = torch.from_numpy(history.astype(np.float32))
        for _ in range(step_count):
            values = torch.cat([values, self(values[:, -FORECAST_HISTORY_LENGTH:])], dim=1)
        return values[:, -step_count:].numpy()


def train_forecast_network(series: Sequence[FloatArray]) -> ForecastNet:
    """Train on `series` of healthy readings, in fault scales. NaN samples are skipped."""
    values = np.concatenate(
        [np.append(s[np.isfinite(s)], [np.nan]) for s in series] + [np.full(FORECAST_HISTORY_LENGTH, np.nan)]
    )
    windows = sliding_window_view(values.astype(np.float32), FORECAST_HISTORY_LENGTH + 1)
    complete_indexes = np.flatnonzero(np.isfinite(windows).all(axis=1))
    device = get_training_device()
    with use_fixed_seed() as random:
        net = ForecastNet().to(device)
        optimizer = torch.optim.Adam(net.parameters(), lr=LEARNING_RATE, fused=True)
        for step in range(TRAINING_STEPS if len(complete_indexes) else 0):
            batch = torch.from_numpy(windows[random.choice(complete_indexes, BATCH_SIZE)]).to(device)
            history, target = batch[:, :-1], batch[:, -1:]
            error = (net(history) - target) / _compute_scale(history)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / TRAINING_STEPS)
            optimizer.zero_grad()
            functional.huber_loss(error, torch.zeros_like(error), delta=0.5).backward()
            optimizer.step()
    return net.cpu().eval()


def _compute_scale(history: Tensor) -> Tensor:
    return history.diff().abs().mean(dim=1, keepdim=True) + MIN_SCALE
