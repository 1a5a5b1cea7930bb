"""The networks of the two papers, as they describe them, and the one loop that trains them all."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from portfolio.core.timeseries import FloatArray

Loss = Callable[[Tensor, Tensor], Tensor]


class SoftSensor(nn.Module):
    """The sensor paper's BiLSTM, optionally behind a convolution and ahead of self-attention.

    The paper gives no widths, so these are the usual ones for so few inputs. Its output ReLU is left out:
    it would forbid any value below the training range.
    """

    def __init__(self, inputs: int, convolution: bool = True, attention: bool = True, width: int = 32):
        super().__init__()
        pooled = nn.Conv1d(inputs, width, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2, stride=1)
        self.convolution = nn.Sequential(*pooled) if convolution else nn.Identity()
        self.lstm = nn.LSTM(width if convolution else inputs, width, batch_first=True, bidirectional=True)
        self.attention = nn.Linear(2 * width, 6 * width, bias=False) if attention else None
        self.output = nn.Linear(2 * width, 1)

    def forward(self, windows: Tensor) -> Tensor:  # batch × time × input
        steps, (ends, _) = self.lstm(self.convolution(windows.mT).mT)
        if self.attention is None:
            return self.output(torch.cat(tuple(ends), 1))[:, 0]
        query, key, value = self.attention(steps).chunk(3, -1)
        weights = torch.softmax(query @ key.mT / query.shape[-1] ** 0.5, -1)
        return self.output((weights @ value).mean(1))[:, 0]


class _LastStep(nn.Module):
    def __init__(self, inputs: int, width: int, layers: int = 1):
        super().__init__()
        self.lstm = nn.LSTM(inputs, width, layers, batch_first=True)

    def forward(self, channels: Tensor) -> Tensor:
        return self.lstm(channels.mT)[0][:, -1]


def _build_convolutions(features: int) -> list[nn.Module]:
    """The classification paper slides its filters along one row's features, not along time."""
    first = nn.Conv1d(1, 64, 3), nn.ReLU(), nn.MaxPool1d(2)
    return [nn.Unflatten(1, (1, features)), *first, nn.Conv1d(64, 128, 3), nn.ReLU(), nn.MaxPool1d(2)]


def _build_head(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, 100), nn.ReLU(), nn.Linear(100, 1), nn.Flatten(0)]


def build_cnn_lstm(features: int) -> nn.Module:
    return nn.Sequential(
        *_build_convolutions(features), nn.Dropout(0.2), _LastStep(128, 50), *_build_head(50)
    )


def build_cnn(features: int) -> nn.Module:
    length = ((features - 2) // 2 - 2) // 2
    return nn.Sequential(
        *_build_convolutions(features), nn.Dropout(0.2), nn.Flatten(), *_build_head(128 * length)
    )


def build_recurrent_network(features: int) -> nn.Module:
    return nn.Sequential(nn.Unflatten(1, (features, 1)), _LastStep(features, 50, layers=2), *_build_head(50))


def build_dense_network(features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), *_build_head(128)
    )


def compute_rmse(predicted: Tensor, true: Tensor) -> Tensor:
    return nn.functional.mse_loss(predicted, true).sqrt()


def fit_network(
    network: nn.Module,
    loss: Loss,
    training: tuple[FloatArray, FloatArray],
    validation: tuple[FloatArray, FloatArray],
    *,
    batch: int,
    epochs: int,
    patience: int,
) -> nn.Module:
    """Adam with early stopping. The network ends with the weights of its best epoch."""
    inputs, targets, validation_inputs, validation_targets = (
        _to_tensor(part) for part in (*training, *validation)
    )
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    best, best_epoch, best_weights = np.inf, 0, network.state_dict()
    for epoch in range(epochs):
        network.train()
        for rows in torch.randperm(len(inputs)).split(batch):
            optimizer.zero_grad()
            loss(network(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            error = float(loss(network.eval()(validation_inputs), validation_targets))
        if error < best:
            best, best_epoch, best_weights = error, epoch, deepcopy(network.state_dict())
        elif epoch - best_epoch >= patience:
            break
    network.load_state_dict(best_weights)
    return network


@torch.no_grad()
def predict_outputs(network: nn.Module, inputs: FloatArray) -> FloatArray:
    return network(_to_tensor(inputs)).numpy()


def _to_tensor(values: FloatArray) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))
